"""What a step would do on an accelerator, found without one. A module for each framework.

Each has `stalls(metric, y_true, y_pred, x)`: the kinds of waiting and of slow work in an update
and its result.
"""

import types

from keras_metrics_ext.state.step import Step, within

HOST, BRANCH, FLOAT64 = "host transfer", "data-dependent branch", "float64 product"


def run_step(metric, y_true, y_pred, x):
    """As in a model's step. A loss is only called."""
    step = Step(types.SimpleNamespace(metrics=[metric]), False, x=x, packed={})
    step.if_loss_is_nan = set()
    with within(step):
        return metric(y_true, y_pred)
