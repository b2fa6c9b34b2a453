"""Several training runs of one recipe."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any


class Runs:
    """The predictions of several training runs of one recipe, to compare as one model.

    An interval then covers the variation between training runs as well as the sampling error.

    >>> runs = Runs([[0.2, 0.9, 0.4], [0.2, 0.9, 0.7]])
    >>> Predictions([0, 1, 1], runs).evaluate("recall")
    {'recall': 0.75}

    Args:
        predictions: The predictions of two or more runs, of the same examples in the same order.
    """

    def __init__(self, predictions: Iterable[Any]) -> None:
        if isinstance(predictions, Mapping):
            predictions = predictions.values()
        self.predictions = tuple(predictions)
        if len(self.predictions) < 2:
            raise ValueError(
                "`Runs` needs two or more runs to see how they vary. Pass one model's predictions "
                f"as they are. Received: {len(self.predictions)}"
            )
        if any(isinstance(run, numbers.Number) for run in self.predictions):
            raise ValueError(
                "`Runs` takes a list of runs, each with a prediction for each example. Received: "
                "a list of numbers"
            )

    def __repr__(self) -> str:
        return f"<Runs of {len(self.predictions)} models>"


def runs_of(y_pred: Any) -> tuple[Any, ...]:
    """Return each training run's predictions. A single model counts as one run."""
    return y_pred.predictions if isinstance(y_pred, Runs) else (y_pred,)
