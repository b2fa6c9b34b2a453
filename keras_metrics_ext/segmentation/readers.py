"""Maps in which each object has an id of its own."""

import dataclasses

from keras_metrics_ext.backend import ops
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.ids import checked_ids
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import fits_column, without_unit_axis
from keras_metrics_ext.segmentation.faults import BAD_INSTANCE


@dataclasses.dataclass(frozen=True)
class InstanceReader(Reader):
    """Both become int32 maps, in which what is left out is background. An image is a position."""

    field = "instances"

    def read(self, inputs: Inputs) -> Batch:
        shape = without_unit_axis(inputs.pred_shape)
        if len(shape) not in (3, 4) or not fits_column(inputs.true_shape, shape):
            raise inputs.misfit(
                "Both must be maps of instance ids of one shape: (images, height, width), with a "
                "depth before the height for volumes."
            )
        labels = ops.reshape(inputs.y_true, (-1,))
        pixels, faults = inputs.weigh(len(shape), self.kept(inputs, labels))
        maps = []
        strays = []
        for given in (inputs.raw_true, inputs.raw_pred):
            ids, is_astray = checked_ids(ops.reshape(given, (-1,)), 2**31 - 128)
            strays.append(pixels.count(is_astray))
            ids = ids if pixels.live is None else ops.where(pixels.live, ids, 0)
            maps.append(ops.reshape(ids, pixels.shape))
        faults[BAD_INSTANCE] = strays[0] + strays[1]
        return Batch(Layout("instances", 1), maps[0], maps[1], pixels.of_examples(), faults)
