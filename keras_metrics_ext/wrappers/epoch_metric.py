"""Any function of the whole epoch's labels and predictions."""

import dataclasses
import functools
import json
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from keras_metrics_ext.backend.types import NAN, Direction, Tensor
from keras_metrics_ext.core import references
from keras_metrics_ext.core.arguments import (
    ABOUT_IGNORE_CLASS,
    CALLABLE,
    DIRECTION,
    IGNORE_CLASS,
    argument,
    refusal,
)
from keras_metrics_ext.core.formats import FORMAT, FORMAT_KEY, migrated
from keras_metrics_ext.core.notices import explain_nan
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.row_metric import ABOUT_MAX_SAMPLES, MAX_SAMPLES, RowMetric
from keras_metrics_ext.core.types import IgnoreClass
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.rows import RowReader
from keras_metrics_ext.intervals.cases import in_a_mean, of_two_sides
from keras_metrics_ext.intervals.methods import CheckedBootstrap, Method
from keras_metrics_ext.state.kept_rows import KeptRows, RowStatistic, given_weights
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.wrappers.users_code import one_number

# More distinct whole numbers than this are taken for a quantity.
_MOST_CLASSES = 20


@dataclasses.dataclass(frozen=True)
class _FlatteningReader(RowReader):
    def read(self, inputs: Inputs) -> Batch:
        batch = super().read(inputs)
        if len(inputs.pred_shape) > 3 or len(batch.reducer.shape) > 2:
            batch.ambiguity = (
                "flattens images into pixels before it calls its function. For a function of one "
                "image, use `PerExample`."
            )
        return batch


def _narrowed(x: np.ndarray) -> np.ndarray:
    x = x[:, 0] if x.shape[1] == 1 else x
    narrow = x.astype("float32", order="C")
    return narrow if np.array_equal(narrow, x, equal_nan=True) else x.astype("float64", order="C")


@saveable
class EpochMetric(RowMetric):
    """Runs `fn(y_true, y_pred, **fn_kwargs)` once on all rows of the epoch.

    `fn` gets NumPy arrays, with leading axes flattened into rows, padding removed and a trailing
    axis of 1 dropped, and `sample_weight=` if there are weights. The arrays are float32, or float64
    where float32 would change a value. It returns one number. In a model's steps, and so in the
    progress bar until the epoch ends, the value is NaN.

    >>> float(EpochMetric(lambda y_true, y_pred: (y_pred - y_true).max())([1, 2], [2, 5]))
    3.0
    """

    key = "epoch_metric"
    _undefined_when = "its function returned that"

    _: KW_ONLY
    ignore_class: IgnoreClass = argument(IGNORE_CLASS, ABOUT_IGNORE_CLASS, default=None)
    max_samples: int | None = argument(MAX_SAMPLES, ABOUT_MAX_SAMPLES, default=None)
    fn: Callable[..., Any] = argument(CALLABLE, "From scikit-learn, SciPy, NumPy or `keras.ops`.")
    direction: Direction = argument(
        DIRECTION, '"max" if higher is better, "min" if lower is.', default=None
    )

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str | None = None,
        direction: Direction = None,
        max_samples: int | None = None,
        *,
        ignore_class: IgnoreClass = None,
        dtype: str | None = None,
        **fn_kwargs: Any,
    ) -> None:
        if isinstance(fn, functools.partial) and not fn.args:
            fn_kwargs = fn.keywords | fn_kwargs
            fn = fn.func
        self.__dict__.update(name=name, dtype=dtype)
        self.fn = fn
        self.fn_kwargs = fn_kwargs
        self.direction = direction
        self.max_samples = max_samples
        self.ignore_class = ignore_class
        self.__post_init__()

    def default_name(self) -> str:
        return getattr(self.fn, "__name__", self.key).strip("<>")

    def declare(self) -> tuple[Statistic, ...]:
        return (RowStatistic(_FlatteningReader(self.ignore_class, True), self.max_samples),)

    def formula(self, kept: KeptRows) -> Tensor:
        return self.on_rows(kept.rows, functools.partial(self._call, kept.layout.resampled))

    def _method(self, layout: Layout) -> Method:
        return CheckedBootstrap()

    def _cases(self, *views: Any) -> np.ndarray:
        """If the targets are classes, the function may hang on a rare one."""
        rows = views[0].rows
        targets = rows.values[0]
        classes = np.unique(targets)
        if targets.shape[1] > 1 or not 1 < len(classes) <= _MOST_CLASSES or any(classes % 1):
            return super()._cases(*views)
        totals = rows.totals(lambda y, _, weights: np.abs(weights) * (y == classes), len(classes))
        if len(classes) == 2:
            return of_two_sides(totals[..., :1], totals[..., 1:])
        return in_a_mean(totals)

    def _call(
        self, is_resample: bool, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray
    ) -> float:
        weighted = {} if (given := given_weights(weights)) is None else {"sample_weight": given}
        try:
            return one_number(
                self.fn, _narrowed(y_true), _narrowed(y_pred), **weighted, **self.fn_kwargs
            )
        except Exception as error:  # A monitor must not cost a run.
            if not is_resample:  # One that lacks a class, say, is skipped.
                message = (
                    f"NaN in `{self.name}`: its function failed. {type(error).__name__}: {error}"
                )
                explain_nan(self, message, message)
            return NAN

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self.fn_kwargs

    def get_config(self) -> dict[str, Any]:
        own = {
            name: value for name, value in self.arguments().items() if name not in self.fn_kwargs
        }
        try:
            fn_kwargs = json.loads(json.dumps(self.fn_kwargs, default=lambda x: x.tolist()))
        except (AttributeError, TypeError):
            allowed = "numbers, strings, lists and dicts for the model to be saved"
            raise refusal("fn_kwargs", allowed, self.fn_kwargs) from None
        return own | {
            "fn": references.reference_to(self.fn),
            "fn_kwargs": fn_kwargs,
            FORMAT_KEY: FORMAT,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        own = {
            name: value
            for name, value in migrated(config).items()
            if name not in ("fn", "fn_kwargs")
        }
        return cls(references.resolve(config["fn"]), **own, **config["fn_kwargs"])
