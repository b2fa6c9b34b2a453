"""What a step would do on an accelerator, found without one. A module for each framework.

Each has `stalls(metric, y_true, y_pred, x)`: the kinds of waiting and of slow work in an update
and its result.
"""

from keras_metrics_ext.state.step import within
from tests.support.stock_step import StockStep

HOST, BRANCH, FLOAT64 = "host transfer", "data-dependent branch", "float64 product"


def run_step(metric, y_true, y_pred, x):
    """As in a model's step. A loss is only called."""
    with within(StockStep(False, x)) as step:
        return metric(y_true, y_pred), step.rows
