"""One of two TensorFlow workers on the loopback address. It prints what it found."""

import json
import os
import sys


def run(rank, *ports):
    rank = int(rank)
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    import keras_metrics_ext as kme
    from keras_metrics_ext.backend.processes import is_first_process
    from tests.support.helpers import echo_model
    from tests.support.on_devices import LABELS, SCORES

    rows = slice(30, None) if rank else slice(30)
    own = SCORES[rows], LABELS[rows]
    model = echo_model((1,))
    # Keras's `fit` fails under this strategy, so the callback is driven as a custom loop would.
    evaluator = kme.Evaluator(["f1", "roc_auc"], own)
    evaluator.set_model(model)
    evaluator.on_train_begin()
    strategy.reduce("sum", strategy.run(lambda: tf.ones(())), None)
    evaluator.on_epoch_end(0, logs := {})
    joined = kme.predictions(model, own, verbose=0, across_processes=True)
    print(json.dumps({"logs": logs, "rows": len(joined), "is first": is_first_process()}))


if __name__ == "__main__":
    run(*sys.argv[1:])
