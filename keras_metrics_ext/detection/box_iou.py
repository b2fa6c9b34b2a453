"""How well single objects are outlined, with no scores to rank them by."""

from typing import Literal

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.arguments import argument, one_of
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.detection.box_readers import BOX_FORMATS, BoxPairReader
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.shapes import share
from keras_metrics_ext.intervals.estimates import UNIT_RANGE
from keras_metrics_ext.state.statistic import Statistic


class BoxIoU(DataMetric):
    """The mean intersection over union of one true and one predicted box for each example.

    A predicted box whose corners are the wrong way round is empty.

    >>> y_true, y_pred = [[0, 0, 4, 4]], [[0, 0, 4, 3]]
    >>> metric = BoxIoU()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.75
    """

    key = "box_iou"
    _limits = UNIT_RANGE
    _is_smooth = True
    _unit = "row"
    _shapes = "Both are `(examples, 4)`."

    box_format: Literal["xyxy", "yxyx", "xywh", "center_xywh"] = argument(
        one_of(*BOX_FORMATS), "What a box's four numbers are.", default="xyxy"
    )

    def _terms(self, batch: Batch) -> Terms:
        def area(sides: Tensor) -> Tensor:
            sides = ops.maximum(sides, 0.0)
            return sides[:, :1] * sides[:, 1:]

        true = batch.y_true
        found = batch.y_pred
        ends = ops.minimum(true[:, :2] + true[:, 2:], found[:, :2] + found[:, 2:])
        shared = area(ends - ops.maximum(true[:, :2], found[:, :2]))
        return Terms([share(shared, area(true[:, 2:]) + area(found[:, 2:]) - shared)])

    def declare(self) -> tuple[Statistic, ...]:
        reader = reader_for(self, BoxPairReader, self.box_format)
        return (SumStatistic.of(self, reader, self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        return sums.mean[..., 0]


box_iou = register(BoxIoU)
