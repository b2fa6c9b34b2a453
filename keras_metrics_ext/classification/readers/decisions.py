"""Labels beside the classes that the model chose."""

import dataclasses

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import INF, Tensor
from keras_metrics_ext.classification.faults import BAD_PREDICTED_CLASS
from keras_metrics_ext.classification.readers.classes import (
    BINARY,
    ClassReader,
    Form,
    Holds,
    class_count,
    with_predictions,
)
from keras_metrics_ext.classification.readers.scores import checked_scores
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.faults import BAD_PREDICTION
from keras_metrics_ext.inputs.ids import class_ids
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import both


def cut_points(thresholds: object, are_logits: bool, dtype: str) -> np.ndarray:
    """Convert thresholds from probabilities to the scale and the dtype of `y_pred`."""
    points = np.asarray(thresholds, "float64")
    if are_logits:
        with np.errstate(divide="ignore"):
            points = np.log(points / (1 - points))
    return points.astype(dtype)


@dataclasses.dataclass(frozen=True)
class DecisionReader(ClassReader):
    """`y_pred` becomes what `y_true` is: ids for a multi-class layout, else flags."""

    threshold: float | tuple[float, ...] | None = None

    @property
    def thresholded(self) -> bool:
        return self.threshold is not None

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        count = form.layout.width or class_count(form, batch.y_pred)
        outside = batch.reducer.count_outside
        if form.holds is Holds.CLASS_ID:
            values = batch.y_pred[:, 0]
            # An ordinal head may overshoot its scale; an integer out of range is a mistake.
            ids = class_ids(ops.round(ops.clip(values, 0.0, count - 1.0)), count)
            if inputs.predictions_are_integers:
                return with_predictions(
                    batch, ids, {BAD_PREDICTED_CLASS: outside(values, 0, count - 1)}
                )
            return with_predictions(batch, ids, {BAD_PREDICTION: outside(values)})
        if form.layout.kind == "multiclass":
            ids, witness = backend.row_choices(batch.y_pred)
            faults = {BAD_PREDICTION: outside(witness, -INF, INF)}
            return with_predictions(batch, ops.clip(ids, 0, count - 1), faults)
        is_arg_max = form.holds is Holds.ROW and form.layout == BINARY and self.threshold is None
        batch = checked_scores(batch, form, inputs, self.from_logits, not is_arg_max)
        return batch.changed(y_pred=backend.exceeds(batch.y_pred, self._cut(inputs, batch.layout)))

    def _cut(self, inputs: Inputs, layout: Layout) -> object:
        count = layout.width
        threshold = 0.5 if self.threshold is None else self.threshold
        # A margin has no probability, so a threshold for it is a margin too.
        is_margin = layout.link == "margin" and self.threshold is not None
        dtype = backend.dtype_of(inputs.y_pred)
        points = cut_points(threshold, layout.are_logits and not is_margin, dtype)
        if points.ndim == 0:
            return float(points)
        if len(points) != count:
            raise inputs.misfit(
                f"`threshold` must be one number, or one for each of {count} label(s), but it has "
                f"{len(points)}. To compare thresholds, use one metric for each."
            )
        return backend.to_tensor(points)


def places_among(labels: tuple[int, ...], count: int) -> Tensor:
    """Return the index in `labels` of each of `count` class ids, or -1."""
    places = np.full(max(count, max(labels) + 1), -1, "int32")
    places[list(labels)] = range(len(labels))
    return ops.convert_to_tensor(places)


@dataclasses.dataclass(frozen=True)
class SubsetReader(DecisionReader):
    """Leaves out multi-class positions whose true or predicted class is not among `labels`."""

    labels: tuple[int, ...] = ()

    def read(self, inputs: Inputs) -> Batch:
        batch = super().read(inputs)
        if batch.layout.kind != "multiclass":
            return batch
        places = places_among(self.labels, batch.layout.width)
        reducer = batch.reducer
        is_among = (ops.take(places, batch.y_true) >= 0) & (ops.take(places, batch.y_pred) >= 0)
        live = both(reducer.live, is_among)
        numbered = reducer.live_examples()
        return batch.changed(reducer=reducer.changed(live=live, numbered=numbered))
