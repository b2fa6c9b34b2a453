"""Any function of the whole epoch's labels and predictions."""

import functools
import json
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from keras_metrics_ext.compose import references
from keras_metrics_ext.core.arguments import CALLABLE, DIRECTION, argument, refusal
from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.readers.values import RowReader
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import NAN, Direction, Tensor
from keras_metrics_ext.metrics.order import RowMetric
from keras_metrics_ext.statistics.rows import KeptRows, RowStatistic


@saveable
class EpochMetric(RowMetric):
    """Runs `fn(y_true, y_pred, **fn_kwargs)` once on all rows of the epoch.

    `fn` gets float32 NumPy arrays, with padding removed and a trailing axis of 1 dropped, and
    `sample_weight=` if there are weights. It returns one number. Inside a step, and so in the
    progress bar until the epoch ends, the value is NaN.
    """

    key = "epoch_metric"

    _: KW_ONLY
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
        ignore_class: int | None = None,
        dtype: str | None = None,
        **fn_kwargs: Any,
    ) -> None:
        if isinstance(fn, functools.partial) and not fn.args:
            fn_kwargs = fn.keywords | fn_kwargs
            fn = fn.func
        self.__dict__.update(name=name, dtype=dtype)
        self.fn, self.fn_kwargs, self.direction = fn, fn_kwargs, direction
        self.max_samples, self.ignore_class = max_samples, ignore_class
        self.__post_init__()

    def default_name(self) -> str:
        return getattr(self.fn, "__name__", self.key).strip("<>")

    def declare(self) -> tuple[Statistic, ...]:
        return (RowStatistic(RowReader(self.ignore_class), self.max_samples),)

    def formula(self, kept: KeptRows) -> Tensor:
        return self.on_rows(kept, self._call)

    def _call(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None) -> float:
        arrays = (np.ascontiguousarray(x[:, 0] if x.shape[1] == 1 else x) for x in (y_true, y_pred))
        weighted = {} if weights is None else {"sample_weight": weights.copy()}
        try:
            value = self.fn(*arrays, **weighted, **self.fn_kwargs)
            value = getattr(value, "statistic", value)  # SciPy adds a p-value.
            value = backend.to_numpy(value) if ops.is_tensor(value) else np.asarray(value)
            if value.size != 1 or value.dtype == object:
                raise ValueError(f"it must return one number. Received: {value!r:.80}")
            return float(value.item())
        except Exception as error:  # A monitor must not cost a run.
            message = f"NaN in `{self.name}`: its function failed. {type(error).__name__}: {error}"
            self.warn_once(message, message)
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
        return own | {"fn": references.reference_to(self.fn), "fn_kwargs": fn_kwargs}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        own = {name: value for name, value in config.items() if name not in ("fn", "fn_kwargs")}
        return cls(references.resolve(config["fn"]), **own, **config["fn_kwargs"])
