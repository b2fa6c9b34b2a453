"""Features of real examples beside those of generated ones."""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.image.faults import TWO_SCALES
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import Unreadable, as_tensor
from keras_metrics_ext.inputs.faults import BAD_FEATURE
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import Reducer
from keras_metrics_ext.inputs.shapes import as_float, fits


def _padded(x: Tensor, length: int) -> Tensor:
    filler = ops.zeros((length - x.shape[0], *x.shape[1:]), backend.dtype_of(x))
    return ops.concatenate([x, filler], axis=0)


def _vote_on_scales(*sides: Any) -> Tensor | None:
    """Return a vote above 0 if one side has pixels up to 255 and the other only between -1
    and 1.
    """
    try:
        tensors = [ops.reshape(as_tensor(side), (-1,)) for side in sides]
    except Unreadable:  # `features` takes something else, such as text.
        return None
    if any(x.shape[0] == 0 for x in tensors):
        return None
    # NumPy takes bytes as they are, which spares a copy.
    tensors = tensors if backend.is_host else list(map(as_float, tensors))
    ends = [(as_float(ops.min(x, axis=0)), as_float(ops.max(x, axis=0))) for x in tensors]
    are_bytes = [(low >= 0) & (high >= 64) & (high <= 255) for low, high in ends]
    are_small = [(low >= -1.1) & (high <= 1.1) for low, high in ends]
    return as_float((are_bytes[0] & are_small[1]) | (are_bytes[1] & are_small[0])) - 0.5


@dataclasses.dataclass(frozen=True)
class FeatureReader(Reader):
    """Both become `(N, width)`. If one side has fewer rows, `known` flags each side's, `(N, 2)`."""

    field = "generated"

    extract: Callable[[Any], Any] | None

    def take(self, call: Call, earlier: Layout | None) -> Batch:
        sides = call.y_true, call.y_pred
        if self.extract:
            sides = self.extract(call.y_true), self.extract(call.y_pred)
        batch = self.read(Inputs(*sides, call, -1))
        return batch.changed(hints={TWO_SCALES: _vote_on_scales(call.y_true, call.y_pred)})

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        if not (len(true) == len(pred) == 2 and true[1] == pred[1] and pred[1]):
            raise inputs.misfit(
                "Both sides must be (examples, width) features of one width. For images, pass "
                "`features=` a model that ends in such a vector, as after global pooling."
            )
        real, generated = inputs.y_true, inputs.y_pred
        known = None
        if fits(true, pred):
            kept = self.kept(inputs, real)
            reducer, faults = inputs.weigh(1, None if kept is None else ops.any(kept, axis=1))
        elif inputs.sample_weight is not None or inputs.mask is not None:
            raise inputs.misfit("Weights and masks need as many real examples as generated ones.")
        else:
            length = max(real.shape[0], generated.shape[0])
            rows = ops.expand_dims(ops.arange(length, dtype="int32"), 1)
            known = rows < ops.convert_to_tensor([true[0], pred[0]], "int32")
            real, generated = (_padded(x, length) for x in (real, generated))
            reducer = Reducer((length,), None, None)
            faults = {}
        counts = [reducer.count_outside(side) for side in (real, generated)]
        faults[BAD_FEATURE] = sum(as_float(x) for x in (0.0, *counts) if x is not None)
        return Batch(Layout("features", pred[1]), real, generated, reducer, faults, known)


def side_weights(batch: Batch) -> Tensor:
    """Return each row's weight as a real example and as a generated one, as `(N, 2)`."""
    ones = ops.ones_like(batch.y_pred[:, :1])
    return batch.reducer.weighted(ops.concatenate([ones, ones], axis=1), batch.known)
