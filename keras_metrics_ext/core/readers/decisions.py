"""Labels beside the classes that the model chose."""

import dataclasses

import numpy as np

from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.faults import Fault
from keras_metrics_ext.core.inputs import Inputs, fits_column
from keras_metrics_ext.core.readers.classes import (
    ClassReader,
    Form,
    Holds,
    class_ids,
    with_predictions,
)
from keras_metrics_ext.core.readers.scores import checked_scores
from keras_metrics_ext.core.statistic import Batch, Layout
from keras_metrics_ext.core.types import INF


def cut_points(thresholds: object, from_logits: bool) -> np.ndarray:
    """Thresholds, which are probabilities, on the scale of `y_pred`."""
    points = np.asarray(thresholds, "float64")
    if from_logits:
        with np.errstate(divide="ignore"):
            points = np.log(points / (1 - points))
    return points.astype("float32")


@dataclasses.dataclass(frozen=True)
class DecisionReader(ClassReader):
    """`y_pred` becomes what `y_true` is: ids for a multi-class layout, else flags."""

    threshold: float | tuple[float, ...] | None = None

    @property
    def thresholded(self) -> bool:
        return self.threshold is not None

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        count, outside = form.layout.width, batch.weighing.count_outside
        if form.holds is Holds.CLASS_ID:
            values = batch.y_pred[:, 0]
            # An ordinal head may overshoot its scale; an integer out of range is a mistake.
            ids = class_ids(ops.round(ops.clip(values, 0.0, count - 1.0)), count)
            if inputs.predictions_are_integers:
                return with_predictions(
                    batch, ids, {Fault.PREDICTED_CLASS: outside(values, 0, count - 1)}
                )
            return with_predictions(batch, ids, {Fault.PREDICTION: outside(values)})
        if form.layout.kind == "multiclass":
            ids, witness = backend.row_choices(batch.y_pred)
            faults = {Fault.PREDICTION: outside(witness, -INF, INF)}
            return with_predictions(batch, ops.clip(ids, 0, count - 1), faults)
        scores, faults = checked_scores(batch, form, self.from_logits)
        return with_predictions(batch, backend.exceeds(scores, self._cut(inputs, count)), faults)

    def _cut(self, inputs: Inputs, count: int) -> object:
        points = cut_points(0.5 if self.threshold is None else self.threshold, self.from_logits)
        if points.ndim == 0:
            return float(points)
        if len(points) != count:
            raise inputs.misfit(
                f"`threshold` must be one number, or one for each of {count} label(s), but it has "
                f"{len(points)}. To compare thresholds, use one metric for each."
            )
        return ops.convert_to_tensor(points)


@dataclasses.dataclass(frozen=True)
class SequenceReader(DecisionReader):
    """Decisions at the positions of sequences, where the second axis is never classes."""

    def form(self, inputs: Inputs) -> Form:
        if len(inputs.pred_shape) > 2:
            return super().form(inputs)
        if len(inputs.pred_shape) == 2 and fits_column(inputs.true_shape, inputs.pred_shape):
            if self.task in ("binary", "multilabel") or self.thresholded:
                return Form(Layout("binary", 1), 2, Holds.SCORE)
            if self.num_classes:
                return Form(Layout("multiclass", self.num_classes), 2, Holds.CLASS_ID)
        raise inputs.misfit(
            "`y_pred` must be (sequences, positions, classes), or (sequences, positions) with "
            '`num_classes=` for class ids or `task="binary"` for scores.'
        )
