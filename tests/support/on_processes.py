"""One of two torch or JAX processes on the loopback address. It prints what it found."""

import json
import os
import sys
import warnings
from unittest import mock

import keras
import numpy as np

from tests.support.on_devices import LABELS, SCORES, make_metrics

# Shares of unequal sizes, and one that is empty.
CUTS = {"unequal": 30, "empty": 0}


def start(rank, port):
    if keras.backend.backend() == "torch":
        import torch

        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        torch.distributed.init_process_group(
            "gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2
        )
        return
    import jax

    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    keras.utils.set_random_seed(0)
    keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))


def _values(metrics):
    results = (metric.result() for metric in metrics)
    return [float(next(iter(x.values())) if isinstance(x, dict) else x) for x in results]


def _loader(rank, count):
    import torch

    rows = torch.utils.data.TensorDataset(*(torch.tensor(x[:count]) for x in (SCORES, LABELS)))
    sampler = torch.utils.data.DistributedSampler(rows, 2, rank, shuffle=False)
    return torch.utils.data.DataLoader(rows, 10, sampler=sampler)


def run(rank, port, folder):
    rank = int(rank)
    start(rank, port)
    import keras_metrics_ext as kme
    from tests.support.helpers import echo_model

    warnings.filterwarnings("error", module="keras_metrics_ext")
    own = SCORES[rank::2], LABELS[rank::2]
    sets = {"same": (SCORES, LABELS)}
    for name, cut in CUTS.items():
        rows = slice(cut, None) if rank else slice(cut)
        sets[name] = SCORES[rows], LABELS[rows]
    metrics = [*make_metrics(), kme.TruePositives()]
    model = echo_model((1,), metrics)
    callbacks = [kme.Evaluator(metrics, sets), kme.TensorBoardPlots(f"{folder}/{rank}")]
    if rank == 0:
        callbacks.append(kme.Evaluator([kme.Recall(name="alone")], (SCORES, LABELS)))
    logs = {
        k: x[-1] for k, x in model.fit(*own, 17, verbose=0, callbacks=callbacks).history.items()
    }
    found = {"logs": logs}
    if rank == 0:  # None of this may wait for the other.
        found["alone"] = kme.predictions(model, (SCORES, LABELS), verbose=0).evaluate("f1")["f1"]
    found["summed at each step"] = sum(len(metric.variables) for metric in metrics)
    found["objects"] = _values(metrics)
    found["support"] = kme.classification_report(metrics[0]).to_dict()["macro avg"]["support"]
    found["joined"] = {
        name: kme.predictions(model, data, verbose=0, across_processes=True).y_true.tolist()
        for name, data in sets.items()
    }

    def stop_one(epoch, logs):
        model.stop_training = rank == 1 and logs["step"] == 7

    stopper = keras.callbacks.LambdaCallback(on_epoch_end=stop_one)
    inside = kme.Evaluator(
        [kme.F1Score(name="inside")], own, every_steps=1, at_start=True, callbacks=[stopper]
    )
    model.fit(*own, 17, 5, verbose=0, callbacks=[inside])
    found["inside"] = inside.history
    if keras.backend.backend() == "torch":
        if rank == 0:
            with mock.patch("keras_metrics_ext.models.joining._SECONDS_IF_INFERRED", 0.1):
                try:
                    kme.predictions(model, _loader(rank, 101), verbose=0)
                except TimeoutError as error:
                    found["timeout"] = str(error)
            lone = kme.predictions(model, _loader(rank, 101), verbose=0, across_processes=False)
            found["own rows"] = len(lone)
        sys.modules["torch"].distributed.barrier()
        found["sampled"] = np.ravel(
            kme.predictions(model, _loader(rank, 101), verbose=0).y_pred
        ).tolist()
    print(json.dumps(found))


if __name__ == "__main__":
    run(*sys.argv[1:])
