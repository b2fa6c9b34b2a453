"""Batches of images or volumes."""

import dataclasses

from keras_metrics_ext.backend import ops
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import Fault
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import as_float, fits, without_unit_axis


@dataclasses.dataclass(frozen=True)
class ImageReader(Reader):
    """Both become `(pixels, channels)`, from 0 to 1."""

    max_value: float

    def read(self, inputs: Inputs) -> Batch:
        shape = inputs.pred_shape if len(inputs.pred_shape) > 3 else (*inputs.pred_shape, 1)
        if len(shape) not in (4, 5) or not fits(
            without_unit_axis(inputs.true_shape), without_unit_axis(shape)
        ):
            raise inputs.misfit("Both must be a batch of images or volumes, of one shape.")
        channels = ops.shape(inputs.y_pred)[-1] if len(inputs.pred_shape) > 3 else 1
        y_true, y_pred = (ops.reshape(x, (-1, channels)) for x in (inputs.y_true, inputs.y_pred))
        known = self.kept(inputs, y_true)
        weighing, faults = inputs.weigh(
            len(shape) - 1, None if known is None else ops.all(known, axis=1)
        )
        counts = [weighing.count_outside(x, 0.0, self.max_value) for x in (y_true, y_pred)]
        counts = [count for count in counts if count is not None]
        faults[Fault.PIXEL] = sum(map(as_float, counts)) if counts else None
        return Batch(Layout("images", 1), y_true, y_pred, weighing, faults)
