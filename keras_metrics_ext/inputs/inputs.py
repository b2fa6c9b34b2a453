"""One call's `y_true`, `y_pred`, weights and mask, as tensors with their channels last."""

from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, Shape, Tensor
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import (
    FOR_NUMBERS,
    HIDDEN,
    HoldsText,
    Unreadable,
    as_tensor,
    shape_text,
    without_hidden,
)
from keras_metrics_ext.inputs.faults import BAD_WEIGHT, Faults
from keras_metrics_ext.inputs.reducer import Reducer, both
from keras_metrics_ext.inputs.shapes import as_float, fits, without_unit_axis


def channel_axis(axis: int | None, shape: Shape) -> int:
    rank = len(shape)
    if axis is None:
        is_first = rank >= 4 and keras.config.image_data_format() == "channels_first"
        return 1 if is_first else rank - 1
    if axis != -1 and not 0 < (axis + rank if axis < 0 else axis) < rank:
        raise ValueError(
            "`axis` must be an axis of `y_pred` other than the first, which counts samples. "
            f"Received: axis={axis}, y_pred.shape={shape}"
        )
    return axis % rank


class Inputs:
    """`y_true` and `y_pred` are float32, or float64 if they came so."""

    # Whether earlier batches of this rank had no class axis.
    was_flat = False
    # After `weigh`, flags for the positions that nothing but the loss's weights left out.
    padding: Tensor | None = None

    def __init__(
        self,
        y_true: Any,
        y_pred: Any,
        call: Call,
        axis: int | None,
        for_text: str = FOR_NUMBERS,
    ) -> None:
        """Hold `y_true` and `y_pred`, which are the call's own or a reader's version of them."""
        self.convention = call.convention
        sample_weight = call.sample_weight
        self._hides = np.ma.is_masked(y_true) or np.ma.is_masked(y_pred)
        if self._hides:
            y_true, y_pred = without_hidden(y_true, y_pred)
        if np.ma.is_masked(sample_weight):
            sample_weight = sample_weight.filled(0)
        given = {"y_true": y_true, "y_pred": y_pred, "sample_weight": sample_weight}
        given |= {"mask": call.mask, "the loss's weights": call.loss_weights}
        tensors: list[Tensor] = []
        for role, value in given.items():
            try:
                is_absent = value is None and role not in ("y_true", "y_pred")
                tensors.append(None if is_absent else as_tensor(value))
            except Unreadable as fault:
                advice = FOR_NUMBERS if role == "sample_weight" else for_text
                cause = f"{fault} {advice}" if isinstance(fault, HoldsText) else fault
                raise ValueError(
                    f"`{role}` {cause} Received: y_true.shape={shape_text(y_true)}, "
                    f"y_pred.shape={shape_text(y_pred)}"
                ) from None
        tensors[:2] = map(_at_least_1d, tensors[:2])
        if not call.differentiable:
            tensors[:3] = (x if x is None else ops.stop_gradient(x) for x in tensors[:3])
        self._given_shapes = [tuple(x.shape) for x in tensors[:2]]
        rank = len(self._given_shapes[1])
        axis = channel_axis(axis, self._given_shapes[1])
        self.is_moved = axis != rank - 1
        if self.is_moved:
            tensors = [
                x if x is None or len(x.shape) != rank else ops.moveaxis(x, axis, -1)
                for x in tensors
            ]
        # These keep their own dtypes, in which ids are exact.
        self.raw_true, self.raw_pred, weights, self.mask, loss_weights = tensors
        # Flags for what the loss weighs at all, where the metric gets no weights of its own.
        self.unpadded = None if loss_weights is None else ops.cast(loss_weights, "bool")
        self.y_true = backend.to_float(self.raw_true)
        self.y_pred = backend.to_float(self.raw_pred)
        self.sample_weight = None if weights is None else as_float(weights)
        self.true_shape: Shape = tuple(self.y_true.shape)
        self.pred_shape: Shape = tuple(self.y_pred.shape)

    @property
    def predictions_are_integers(self) -> bool:
        return "int" in backend.dtype_of(self.raw_pred)

    def present(self, y_true: Tensor) -> Tensor | None:
        """Return flags for the labels that no masked array hid, or None if none were hidden."""
        return y_true != HIDDEN if self._hides else None

    def misfit(self, fix: str) -> ValueError:
        true, pred = self._given_shapes
        return ValueError(f"{fix} Received: y_true.shape={true}, y_pred.shape={pred}")

    @property
    def masks_last_axis(self) -> bool:
        """Return whether the mask has a value for each entry of `y_pred`, not one for each row."""
        return self.mask is not None and len(self.mask.shape) == len(self.pred_shape) > 1

    def entry_mask(self, rank: int) -> Tensor | None:
        """Return the mask as (positions, entries), if it reaches past the first `rank` axes."""
        if self.mask is None or len(without_unit_axis(tuple(self.mask.shape))) <= rank:
            return None
        return ops.reshape(ops.cast(self.mask, "bool"), (-1, ops.shape(self.y_pred)[rank]))

    def known_entries(self, rank: int) -> Tensor | None:
        """Return `entry_mask`, without the entries that the loss gives a weight of 0."""
        known = self.entry_mask(rank)
        shape = () if self.unpadded is None else without_unit_axis(tuple(self.unpadded.shape))
        if len(shape) != rank + 1 or not fits(shape, self.pred_shape[: rank + 1]):
            return known
        return both(known, ops.reshape(self.unpadded, (-1, ops.shape(self.y_pred)[rank])))

    def _unpadded_positions(self, leading: tuple[Any, ...]) -> Tensor | None:
        """Flag the positions whose loss weight is not 0.

        Weights of a shape that does not fit are unused.
        """
        flags = self.unpadded
        rank = len(leading)
        if flags is None or not _lines_up(tuple(flags.shape), self.pred_shape[:rank]):
            return None
        if len(flags.shape) > rank:
            flags = ops.any(flags, axis=tuple(range(rank, len(flags.shape))))
        return self._spread(flags, leading, "sample_weight")

    def weigh_entries(self, rank: int, known: Tensor | None) -> tuple[Reducer, Tensor, Faults]:
        """`weigh`, where single entries of a row may be unknown or have weights of their own."""
        weights = self.sample_weight
        if weights is None or len(without_unit_axis(tuple(weights.shape))) <= rank:
            reducer, faults = self.weigh(rank, None if known is None else ops.any(known, axis=1))
            return reducer, known, faults
        leading = tuple(ops.shape(self.y_pred)[:rank])
        columns = self.pred_shape[rank]
        weights = self._spread(weights, tuple(ops.shape(self.y_pred)), "sample_weight")
        weights = ops.reshape(weights, (-1, columns))
        unmasked = self._unmasked(leading)
        known = both(known, None if unmasked is None else ops.expand_dims(unmasked, 1))
        faults = {BAD_WEIGHT: backend.count_outside(weights, 0.0, FLOAT_MAX, known)}
        known = both(known, weights > 0)
        reducer = Reducer(leading, ops.any(known, axis=1), ops.where(known, weights, 0.0))
        return reducer, known, faults

    def _unmasked(self, leading: tuple[Any, ...]) -> Tensor | None:
        if self.mask is None or self.entry_mask(len(leading)) is not None:
            return None
        return self._spread(ops.cast(self.mask, "bool"), leading, "mask")

    def weigh(self, rank: int, keep: Tensor | None = None) -> tuple[Reducer, Faults]:
        """Combine mask, weights and `keep` over the first `rank` axes of `y_pred`, flattened."""
        leading = tuple(ops.shape(self.y_pred)[:rank])
        keep = both(keep, self._unmasked(leading))
        if (unpadded := self._unpadded_positions(leading)) is not None:
            self.padding = both(keep, ~unpadded)
            keep = both(keep, unpadded)
        if self.sample_weight is None:
            return Reducer(leading, keep, None), {}
        weights = self._spread(self.sample_weight, leading, "sample_weight")
        faults: Faults = {BAD_WEIGHT: backend.count_outside(weights, 0.0, FLOAT_MAX, keep)}
        live = both(keep, weights > 0)
        return Reducer(leading, live, ops.where(live, weights, 0.0)), faults

    def _spread(self, values: Tensor, leading: tuple[Any, ...], role: str) -> Tensor:
        """Broadcast to one value per position.

        Axes line up from the left, starting with the sample.
        """
        shape = tuple(values.shape)
        wanted = self.pred_shape[: len(leading)]
        if len(shape) > len(wanted) and shape[-1] == 1:
            values = ops.squeeze(values, -1)
            shape = shape[:-1]
        if len(shape) > len(wanted) or not _lines_up(shape, wanted):
            raise self.misfit(
                f"`{role}` must be a scalar, one value per sample or one per position {wanted}, "
                f"but its shape is {shape}. Leave single entries out with `ignore_class=`."
            )
        for _ in range(len(wanted) - len(shape)):
            values = ops.expand_dims(values, -1)
        return ops.reshape(ops.broadcast_to(values, leading), (-1,))


def _lines_up(shape: Shape, wanted: Shape) -> bool:
    """Return whether the first axes of `shape` can be broadcast to those of `wanted`."""
    pairs = zip(shape, wanted, strict=False)
    return all(size == 1 or fits((size,), (other,)) for size, other in pairs)


def _at_least_1d(x: Tensor) -> Tensor:
    return x if len(x.shape) else ops.reshape(x, (1,))
