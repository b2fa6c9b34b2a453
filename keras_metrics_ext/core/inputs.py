"""One call's `y_true`, `y_pred`, weights and mask, as float32 tensors."""

from typing import Any

import keras
import numpy as np

from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.faults import Fault, Faults
from keras_metrics_ext.core.types import FLOAT_MAX, Shape, Tensor
from keras_metrics_ext.core.weighing import Weighing, both


def fits(first: Shape, second: Shape) -> bool:
    """Whether two static shapes can be the same at run time."""
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def fits_column(shape: Shape, leading: Shape) -> bool:
    """Whether `shape` holds one value per position, with or without a trailing axis of 1."""
    return fits(shape, leading) or fits(shape, (*leading, 1))


def without_unit_axis(shape: Shape) -> Shape:
    return shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape


class _Unreadable(Exception):
    pass


def _as_tensor(value: Any, role: str) -> Tensor:
    ragged = (
        f"`{role}` is ragged. Pad its rows to one length, and pass the filler as `ignore_class=`."
    )
    text = (
        f"`{role}` holds strings or other objects. Encode it as numbers first, for example with "
        "`keras.layers.StringLookup`, and pass the names as `class_names=`."
    )
    if isinstance(value, keras.Variable):
        value = backend.read(value)
    if backend.is_ragged(value):
        raise _Unreadable(ragged)
    if not ops.is_tensor(value):
        try:
            value = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        except ValueError:
            raise _Unreadable(ragged) from None
        items = value.ravel().tolist() if value.dtype == object else []
        if any(np.ndim(item) for item in items):
            raise _Unreadable(ragged)
        if value.dtype.kind in "SUMmc" or not all(hasattr(item, "__float__") for item in items):
            raise _Unreadable(text)
        value = ops.convert_to_tensor(value.astype("float32"))
    elif "string" in str(value.dtype):
        raise _Unreadable(text)
    if backend.has_unknown_rank(value):
        raise _Unreadable(f"`{role}` has no static shape. Set it with `tf.ensure_shape`.")
    return backend.to_float(value)


def _shape_text(value: Any) -> str:
    if backend.has_unknown_rank(value):
        return "unknown"
    return str(tuple(value.shape if hasattr(value, "shape") else np.array(value, object).shape))


class Inputs:
    """What a metric was called with."""

    def __init__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        # A cast drops the mask, so it is read first.
        self.mask = backend.mask_of(y_pred)
        self.predictions_are_integers = "int" in str(getattr(y_pred, "dtype", "")).lower()
        try:
            self.y_true = _at_least_1d(_as_tensor(y_true, "y_true"))
            self.y_pred = _at_least_1d(_as_tensor(y_pred, "y_pred"))
            self.sample_weight = (
                None if sample_weight is None else _as_tensor(sample_weight, "sample_weight")
            )
        except _Unreadable as problem:
            raise ValueError(
                f"{problem} Received: y_true.shape={_shape_text(y_true)}, "
                f"y_pred.shape={_shape_text(y_pred)}"
            ) from None
        self.true_shape: Shape = tuple(self.y_true.shape)
        self.pred_shape: Shape = tuple(self.y_pred.shape)

    def misfit(self, fix: str) -> ValueError:
        return ValueError(
            f"{fix} Received: y_true.shape={self.true_shape}, y_pred.shape={self.pred_shape}"
        )

    @property
    def masks_last_axis(self) -> bool:
        """Whether the mask has a value for each entry of `y_pred`, not one for each row."""
        return self.mask is not None and len(self.mask.shape) == len(self.pred_shape) > 1

    def entry_mask(self, rank: int) -> Tensor | None:
        """The mask as (positions, entries), if it reaches past the first `rank` axes."""
        if self.mask is None or len(without_unit_axis(tuple(self.mask.shape))) <= rank:
            return None
        return ops.reshape(ops.cast(self.mask, "bool"), (-1, ops.shape(self.y_pred)[rank]))

    def weigh(self, rank: int, keep: Tensor | None = None) -> tuple[Weighing, Faults]:
        """Combine mask, weights and `keep` over the first `rank` axes of `y_pred`, flattened."""
        leading = tuple(ops.shape(self.y_pred)[:rank])
        if self.mask is not None and self.entry_mask(rank) is None:
            keep = both(keep, self._spread(ops.cast(self.mask, "bool"), leading, "mask"))
        if self.sample_weight is None:
            return Weighing(leading, keep, None), {}
        weights = self._spread(self.sample_weight, leading, "sample_weight")
        faults: Faults = {Fault.WEIGHT: backend.count_outside(weights, 0.0, FLOAT_MAX, keep)}
        live = both(keep, weights > 0)
        return Weighing(leading, live, ops.where(live, weights, 0.0)), faults

    def _spread(self, values: Tensor, leading: tuple[Any, ...], role: str) -> Tensor:
        """One value per position. Axes line up from the left: the first is always the sample."""
        shape, wanted = tuple(values.shape), self.pred_shape[: len(leading)]
        if len(shape) > len(wanted) and shape[-1] == 1:
            values, shape = ops.squeeze(values, -1), shape[:-1]
        if len(shape) > len(wanted) or not all(
            size == 1 or fits((size,), (other,)) for size, other in zip(shape, wanted, strict=False)
        ):
            raise self.misfit(
                f"`{role}` must be a scalar, one value per sample or one per position {wanted}, "
                f"but its shape is {shape}. Leave single entries out with `ignore_class=`."
            )
        for _ in range(len(wanted) - len(shape)):
            values = ops.expand_dims(values, -1)
        return ops.reshape(ops.broadcast_to(values, leading), (-1,))


def _at_least_1d(x: Tensor) -> Tensor:
    return x if len(x.shape) else ops.reshape(x, (1,))
