"""Batches of images or volumes."""

import dataclasses

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import FLOAT_MAX, INF, Tensor
from keras_metrics_ext.image.faults import BAD_PIXEL, DARK_IMAGES, OTHER_SCALE, UPPER_HALF
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import BAD_PREDICTION, VETO, Hints
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import Reducer
from keras_metrics_ext.inputs.shapes import as_float, fits, without_unit_axis

# Resizing and noise take true pixels out of their range, but not by this much of it.
_SLACK = 0.5
_MOST_CHANNELS = 4


@dataclasses.dataclass(frozen=True)
class ImageReader(Reader):
    """Both become `(pixels, channels)`. Predictions may overshoot the range by any amount."""

    field = "images"

    low: float
    high: float

    def read(self, inputs: Inputs) -> Batch:
        shape = inputs.pred_shape if len(inputs.pred_shape) > 3 else (*inputs.pred_shape, 1)
        if len(shape) not in (4, 5) or not fits(
            without_unit_axis(inputs.true_shape), without_unit_axis(shape)
        ):
            raise inputs.misfit("Both must be a batch of images or volumes, of one shape.")
        channels = ops.shape(inputs.y_pred)[-1] if len(inputs.pred_shape) > 3 else 1
        y_true, y_pred = (ops.reshape(x, (-1, channels)) for x in (inputs.y_true, inputs.y_pred))
        known = self.kept(inputs, y_true)
        reducer, faults = inputs.weigh(
            len(shape) - 1, None if known is None else ops.all(known, axis=1)
        )
        slack = _SLACK * (self.high - self.low)
        faults[BAD_PIXEL] = reducer.count_outside(y_true, self.low - slack, self.high + slack)
        faults[BAD_PREDICTION] = reducer.count_outside(y_pred)
        batch = Batch(Layout("images", 1), y_true, y_pred, reducer, faults)
        batch.hints = self._hints(reducer, y_true, y_pred)
        if len(inputs.pred_shape) == 3 and (inputs.pred_shape[2] or INF) <= _MOST_CHANNELS:
            raise inputs.misfit(
                "If this is one image, give both sides a batch axis, as in `y_pred[None]`. If it "
                "is a batch of narrow grey ones, give them a trailing axis of 1."
            )
        return batch

    def _hints(self, reducer: Reducer, y_true: Tensor, y_pred: Tensor) -> Hints:
        def largest(x: Tensor) -> Tensor:
            counted = reducer.counted(x)
            x = x if counted is None else ops.where(counted, x, -FLOAT_MAX)
            return ops.max(ops.reshape(ops.stop_gradient(x), (-1,)), axis=0, initial=-FLOAT_MAX)

        span = self.high - self.low
        top = largest(y_true)
        has_pixels = as_float(top > -FLOAT_MAX)
        is_lit = top > self.low + span / 100
        hints = {
            DARK_IMAGES: as_float(top > self.low) - VETO * as_float(is_lit),
            OTHER_SCALE: as_float(largest(y_pred) > self.high + 50 * span) - 0.9 * has_pixels,
        }
        if self.low < 0:
            hints[UPPER_HALF] = has_pixels - VETO * as_float(largest(-y_true) > 0)
        return hints
