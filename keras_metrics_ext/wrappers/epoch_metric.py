"""Any function of the whole epoch's labels and predictions."""

import dataclasses
import functools
import json
import re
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
from keras_metrics_ext.core.strings import meaning_of
from keras_metrics_ext.core.types import IgnoreClass
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.rows import RowReader
from keras_metrics_ext.intervals.cases import in_a_mean, of_two_sides
from keras_metrics_ext.intervals.methods import CheckedBootstrap, Method
from keras_metrics_ext.state.kept_rows import KeptRows, RowStatistic, given_weights
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.wrappers.users_code import failure_message, one_number

# Targets with more distinct integers than this are treated as numbers, not as classes.
_MOST_CLASSES = 20
# Our strings for scikit-learn's functions, where the names differ.
_SPELLED_OUT = {
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_percentage_error": "mape",
    "cohen_kappa": "kappa",
    "brier_score_loss": "brier",
}


@dataclasses.dataclass(frozen=True)
class _FlatteningReader(RowReader):
    def read(self, inputs: Inputs) -> Batch:
        batch = super().read(inputs)
        if len(inputs.pred_shape) > 3 or len(batch.reducer.shape) > 2:
            batch.ambiguity = (
                "flattens images into pixels before it calls its function. Use `from_function` for "
                "a function that was written for Keras, or `PerExample` for one of a single image."
            )
        return batch


def narrowed(x: np.ndarray) -> np.ndarray:
    x = x[:, 0] if x.shape[1] == 1 else x
    narrow = x.astype("float32", order="C")
    return narrow if np.array_equal(narrow, x, equal_nan=True) else x.astype("float64", order="C")


@saveable
class EpochMetric(RowMetric):
    """Runs `fn(y_true, y_pred, **fn_kwargs)` once on all rows of the epoch.

    `fn` gets NumPy arrays, with leading axes flattened into rows, padding removed and a trailing
    axis of 1 dropped, and `sample_weight=` if there are weights. The arrays are float32, or float64
    where float32 would change a value. It returns one number. In a model's steps, and so in the
    progress bar until the epoch ends, the value is NaN. For a function that was written for Keras,
    and so expects all the axes, use `from_function`.

    >>> float(EpochMetric(lambda y_true, y_pred: (y_pred - y_true).max())([1, 2], [2, 5]))
    3.0
    """

    key = "epoch_metric"
    _undefined_when = "its function returned that"

    _: KW_ONLY
    ignore_class: IgnoreClass = argument(IGNORE_CLASS, ABOUT_IGNORE_CLASS, default=None)
    max_samples: int | None = argument(MAX_SAMPLES, ABOUT_MAX_SAMPLES, default=None)
    fn: Callable[..., Any] = argument(
        CALLABLE, "A function of two NumPy arrays that returns one number."
    )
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
        def function(y_true: np.ndarray, y_pred: np.ndarray, **kwargs: Any) -> Any:
            return self.fn(narrowed(y_true), narrowed(y_pred), **kwargs)

        return self.on_rows(kept.rows, functools.partial(self._call, function, kept.layout))

    def _streaming_alternative(self) -> str | None:
        name = re.sub(r"_(score|coef\w*|metric|m)$|^(get|my|custom|neg)_", "", self.name.lower())
        function, _ = meaning_of(_SPELLED_OUT.get(name, name)) or (None, None)
        metric = function and function.metric_class
        is_streaming = metric and (
            "num_bins" in metric.__dataclass_fields__
            or "max_samples" not in metric.__dataclass_fields__
        )
        return _SPELLED_OUT.get(name, name) if is_streaming else None

    def _method(self, layout: Layout) -> Method:
        return CheckedBootstrap()

    def _cases(self, *views: Any) -> np.ndarray:
        """Count the cases. If the targets are classes, the function may depend on a rare one."""
        rows = views[0].rows
        targets = rows.values[0]
        classes = np.unique(targets)
        if targets.shape[1] > 1 or not 1 < len(classes) <= _MOST_CLASSES or any(classes % 1):
            return super()._cases(*views)
        totals = rows.totals(lambda y, _, w, *rest: np.abs(w) * (y == classes), len(classes))
        if len(classes) == 2:
            return of_two_sides(totals[..., :1], totals[..., 1:])
        return in_a_mean(totals)

    def _call(self, function: Callable[..., Any], layout: Layout, *blocks: np.ndarray) -> float:
        y_true, y_pred, weights = blocks
        weighted = {} if (given := given_weights(weights)) is None else {"sample_weight": given}
        try:
            return one_number(function, y_true, y_pred, **weighted, **self.fn_kwargs)
        except Exception as error:  # A failing metric must not end the training.
            if not layout.resampled:  # A resample that fails, as for lack of a class, is skipped.
                message = failure_message(self.name, error)
                explain_nan(self, message, message)
            return NAN

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self.fn_kwargs

    def get_config(self) -> dict[str, Any]:
        own = {
            name: value for name, value in self.arguments().items() if name not in self.fn_kwargs
        }
        return self._config_with(references.reference_to(self.fn), own)

    def _config_with(self, fn: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
        config = arguments | {"fn": fn, "fn_kwargs": self.fn_kwargs, FORMAT_KEY: FORMAT}
        try:
            return json.loads(json.dumps(config, default=lambda x: x.tolist()))
        except (AttributeError, TypeError):
            allowed = "numbers, strings, lists and dicts for the model to be saved"
            raise refusal("fn_kwargs", allowed, self.fn_kwargs or fn) from None

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        own = {
            name: value
            for name, value in migrated(config).items()
            if name not in ("fn", "fn_kwargs")
        }
        return cls(references.resolve(config["fn"]), **own, **config["fn_kwargs"])
