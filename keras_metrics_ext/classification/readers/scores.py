"""Labels beside the model's scores."""

import dataclasses

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, INF, Tensor
from keras_metrics_ext.classification.faults import NOT_DISTRIBUTION, NOT_PROBABILITY
from keras_metrics_ext.classification.readers.classes import (
    BINARY,
    ClassReader,
    Form,
    Holds,
    sums_to_one,
    with_predictions,
)
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.faults import BAD_PREDICTION, Faults
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import as_float, fits


def checked_scores(batch: Batch, form: Form, from_logits: bool) -> tuple[Tensor, Faults]:
    """One score per stored class, as it came (probability or logit), and the bad ones."""
    scores = batch.y_pred
    outside = batch.reducer.count_outside
    two_units = form.layout == BINARY and form.holds is Holds.ROW
    if not from_logits:
        faults: Faults = {NOT_PROBABILITY: outside(scores, 0.0, 1.0, batch.known)}
        return (scores[:, 1:] if two_units else scores), faults
    if two_units:
        scores = scores[:, 1:] - scores[:, :1]
    if form.layout.kind == "multiclass":
        # A softmax needs a finite maximum in each row.
        return scores, {BAD_PREDICTION: outside(backend.row_max(scores))}
    return scores, {BAD_PREDICTION: outside(scores, -INF, INF, batch.known)}


@dataclasses.dataclass(frozen=True)
class ScoreReader(ClassReader):
    """`y_pred` becomes `(N, K)` probabilities, or logits with `from_logits`."""

    def form(self, inputs: Inputs) -> Form:
        form = super().form(inputs)
        if form.holds is Holds.CLASS_ID:
            raise inputs.misfit("This metric needs a score for each class, not class ids.")
        return form

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        return with_predictions(batch, *checked_scores(batch, form, self.from_logits))


@dataclasses.dataclass(frozen=True)
class AnyScaleReader(ScoreReader):
    """Scores of which only the order matters, so that a label's own may be on any scale.

    Rows of classes must still be probabilities or logits: a softmax changes their order.
    """

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        if form.holds is Holds.ROW and form.layout.kind != "multilabel":
            return super().predictions(batch, form, inputs)
        bad = batch.reducer.count_outside(batch.y_pred, -INF, INF, batch.known)
        return with_predictions(batch, batch.y_pred, {BAD_PREDICTION: bad})


@dataclasses.dataclass(frozen=True)
class ProbabilityReader(ScoreReader):
    """Scores whose size matters and not only their order, so that each row must sum to 1."""

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        checked = super().predictions(batch, form, inputs)
        if form.holds is Holds.ROW and form.layout.kind != "multilabel" and not self.from_logits:
            # Rows with NaN or a logit in them have been counted.
            is_in_range = (backend.row_max(batch.y_pred) <= 1) & (
                ops.min(batch.y_pred, axis=1) >= 0
            )
            astray = is_in_range & ~sums_to_one(batch.y_pred)
            checked.faults[NOT_DISTRIBUTION] = batch.reducer.count(astray)
        return checked


@dataclasses.dataclass(frozen=True)
class RiskReader(ProbabilityReader):
    """The probability of one event, from one output or from two."""

    def form(self, inputs: Inputs) -> Form:
        form = super().form(inputs)
        if form.layout.num_classes != 2 or form.layout.kind == "multilabel":
            raise inputs.misfit("This metric needs the probability of one event in each row.")
        return form if form.holds is Holds.SCORE else form._replace(layout=BINARY)


@dataclasses.dataclass(frozen=True)
class OrderReader(ScoreReader):
    """Multi-class scores of which only the order in a row matters, so any scale will do."""

    def form(self, inputs: Inputs) -> Form:
        form = super().form(inputs)
        if form.layout.kind != "multiclass":
            raise inputs.misfit("This metric needs one output per class; try `Accuracy`.")
        return form

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        bad = batch.reducer.count_outside(backend.row_max(batch.y_pred), -INF, INF)
        return with_predictions(batch, batch.y_pred, {BAD_PREDICTION: bad})


@dataclasses.dataclass(frozen=True)
class CutReader(ScoreReader):
    """Scores that a threshold will be applied to."""

    @property
    def thresholded(self) -> bool:
        return True

    def form(self, inputs: Inputs) -> Form:
        form = super().form(inputs)
        if (
            self.task is None
            and form.holds is Holds.ROW
            and fits(inputs.true_shape, inputs.pred_shape)
        ):
            raise inputs.misfit(
                'Give the metric `task="multilabel"`, or `task="binary"` for a two-unit softmax.'
            )
        return form


def probabilities(batch: Batch, from_logits: bool) -> Tensor:
    if not from_logits:
        return batch.y_pred
    logits = as_float(batch.y_pred)
    return ops.softmax(logits, axis=1) if batch.layout.kind == "multiclass" else ops.sigmoid(logits)


def log_odds(scores: Tensor, layout: Layout, from_logits: bool) -> Tensor:
    """Each class against the rest, without the saturation of a float32 probability."""
    scores = as_float(scores)
    if not from_logits:
        return ops.log(scores / (1.0 - scores))
    if layout.kind != "multiclass":
        return scores
    shifted = ops.maximum(scores - ops.max(scores, axis=1, keepdims=True), -FLOAT_MAX)
    odds = ops.exp(shifted)
    is_top = shifted == 0
    # What is left beside the top class is summed afresh: subtracting would cancel.
    below = ops.sum(ops.where(is_top, 0.0, odds), axis=1, keepdims=True)
    tops = ops.sum(as_float(is_top), axis=1, keepdims=True)
    return shifted - ops.log(below + (tops - odds))


def targets(batch: Batch) -> Tensor:
    """The labels as `(N, K)` flags."""
    if batch.layout.kind != "multiclass":
        return batch.y_true
    return ops.expand_dims(batch.y_true, 1) == ops.arange(batch.layout.width, dtype="int32")


def soft_targets(batch: Batch) -> Tensor:
    """The labels as `(N, K)` probabilities."""
    return as_float(targets(batch)) if batch.soft_labels is None else batch.soft_labels


def true_class_scores(batch: Batch, scores: Tensor) -> Tensor:
    """The entry of each multi-class row that belongs to its label, as `(N, 1)`."""
    return ops.take_along_axis(scores, ops.expand_dims(batch.y_true, 1), axis=1)
