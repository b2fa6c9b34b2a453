"""Labels beside the model's scores."""

import dataclasses

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, INF, Tensor
from keras_metrics_ext.classification.faults import (
    LOOK_LIKE_PROBABILITIES,
    NOT_DISTRIBUTION,
    NOT_PROBABILITY,
)
from keras_metrics_ext.classification.readers.classes import (
    BINARY,
    ClassReader,
    Form,
    Holds,
    sums_to_one,
    with_predictions,
)
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.faults import BAD_PREDICTION, VETO, Faults, Hints
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import as_float, fits

# Four steps of float32 above 1, and one step of the half-precision types.
_SLACK = {"float32": 2.0**-21, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def _rounding_slack(inputs: Inputs) -> float:
    """Return how far rounding alone may push a probability, such as a mixture's, past 0 or 1."""
    return _SLACK.get(backend.dtype_of(inputs.raw_pred), _SLACK["float32"])


def _scale_hints(batch: Batch, inputs: Inputs, from_logits: bool | None) -> Hints:
    """Check `from_logits` against the last activation, for a metric whose value depends on it."""
    convention = inputs.convention
    if from_logits and convention.ends_in:
        raise ValueError(
            f"The model ends in a {convention.ends_in}, so its outputs are probabilities. Leave "
            "`from_logits` out. Received: from_logits=True"
        )
    if from_logits is not None or not convention.may_be_probabilities:
        return {}
    slack = _rounding_slack(inputs)
    outside = batch.reducer.count_outside(batch.y_pred, -slack, 1.0 + slack, batch.known)
    values = as_float(batch.reducer.count(ops.ones_like(batch.y_pred, "bool"), batch.known))
    return {
        LOOK_LIKE_PROBABILITIES: values - (0.0 if outside is None else VETO * as_float(outside > 0))
    }


def checked_scores(
    batch: Batch, form: Form, inputs: Inputs, from_logits: bool | None, scale_matters: bool = True
) -> Batch:
    """Check the scores, and keep one for each stored class, as a probability or a logit."""
    if scale_matters:
        batch = batch.changed(hints=batch.hints | _scale_hints(batch, inputs, from_logits))
    scores = batch.y_pred
    link = batch.layout.link
    outside = batch.reducer.count_outside
    two_units = form.layout == BINARY and form.holds is Holds.ROW
    if link is None:
        slack = _rounding_slack(inputs)
        faults: Faults = {NOT_PROBABILITY: outside(scores, -slack, 1.0 + slack, batch.known)}
        return with_predictions(batch, scores[:, 1:] if two_units else scores, faults)
    if two_units:
        scores = scores[:, 1:] if link == "sigmoid" else scores[:, 1:] - scores[:, :1]
        batch = batch.changed(layout=batch.layout.changed(link=link.replace("softmax", "sigmoid")))
    elif link == "softmax":
        # A softmax needs a finite maximum in each row.
        return with_predictions(batch, scores, {BAD_PREDICTION: outside(backend.row_max(scores))})
    elif link == "sigmoid" and inputs.convention.are_exclusive and scores.shape[1] != 1:
        # Each of a softmax's classes is scored as a label of its own.
        scores = log_odds(scores, batch.layout.changed(link="softmax"))
    faults = {BAD_PREDICTION: outside(scores, -INF, INF, batch.known)}
    return with_predictions(batch, scores, faults)


@dataclasses.dataclass(frozen=True)
class ScoreReader(ClassReader):
    """`y_pred` becomes `(N, K)` probabilities, or logits if the layout has a link."""

    def form(self, inputs: Inputs) -> Form:
        form = super().form(inputs)
        if form.holds is Holds.CLASS_ID:
            raise inputs.misfit("This metric needs a score for each class, not class ids.")
        return form

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        return checked_scores(batch, form, inputs, self.from_logits)


@dataclasses.dataclass(frozen=True)
class AnyScaleReader(ScoreReader):
    """Scores of which only the order matters, so that a label's own may be on any scale.

    Rows of classes must still be probabilities or logits: a softmax changes their order.
    """

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        if form.holds is Holds.ROW and form.layout.kind != "multilabel":
            is_softmax = form.layout.num_classes > 2 and form.layout.link in (None, "softmax")
            return checked_scores(batch, form, inputs, self.from_logits, is_softmax)
        if batch.layout.are_logits:
            return checked_scores(batch, form, inputs, self.from_logits, False)
        bad = batch.reducer.count_outside(batch.y_pred, -INF, INF, batch.known)
        return with_predictions(batch, batch.y_pred, {BAD_PREDICTION: bad})


@dataclasses.dataclass(frozen=True)
class ProbabilityReader(ScoreReader):
    """Scores whose size matters and not only their order, so that each row must sum to 1."""

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        link = batch.layout.link
        if link == "margin":
            raise ValueError(
                "This metric needs probabilities, and a hinge loss trains margins. Score decisions "
                'or order, as "f1" and "roc_auc" do, or pass `from_logits=True` to take the '
                "margins for logits."
            )
        checked = super().predictions(batch, form, inputs)
        if form.holds is Holds.ROW and form.layout.kind != "multilabel" and link != "softmax":
            rows = probabilities(batch)
            # Rows with NaN or a logit in them have been counted.
            is_in_range = (backend.row_max(rows) <= 1) & (ops.min(rows, axis=1) >= 0)
            checked.faults[NOT_DISTRIBUTION] = batch.reducer.count(is_in_range & ~sums_to_one(rows))
            if link and form.layout.kind == "multiclass":
                return checked.changed(y_pred=rows, layout=batch.layout.changed(link=None))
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


def probabilities(batch: Batch) -> Tensor:
    if not batch.layout.are_logits:
        return batch.y_pred
    logits = as_float(batch.y_pred)
    return ops.softmax(logits, axis=1) if batch.layout.link == "softmax" else ops.sigmoid(logits)


def log_odds(scores: Tensor, layout: Layout) -> Tensor:
    """Compute each class's one-vs-rest log odds, which do not saturate as a float32 probability
    does.
    """
    scores = as_float(scores)
    if not layout.are_logits:
        return ops.log(ops.maximum(scores, 0.0) / ops.maximum(1.0 - scores, 0.0))
    if layout.link != "softmax":
        return scores
    shifted = ops.maximum(scores - ops.max(scores, axis=1, keepdims=True), -FLOAT_MAX)
    odds = ops.exp(shifted)
    is_top = shifted == 0
    # What is left beside the top class is summed afresh: subtracting would cancel.
    below = ops.sum(ops.where(is_top, 0.0, odds), axis=1, keepdims=True)
    tops = ops.sum(as_float(is_top), axis=1, keepdims=True)
    return shifted - ops.log(below + (tops - odds))


def targets(batch: Batch) -> Tensor:
    """Return the labels as `(N, K)` flags."""
    if batch.layout.kind != "multiclass":
        return batch.y_true
    return ops.expand_dims(batch.y_true, 1) == ops.arange(ops.shape(batch.y_pred)[1], dtype="int32")


def soft_targets(batch: Batch) -> Tensor:
    """Return the labels as `(N, K)` probabilities."""
    return as_float(targets(batch)) if batch.soft_labels is None else batch.soft_labels


def true_class_scores(batch: Batch, scores: Tensor) -> Tensor:
    """Return the entry of each multi-class row that belongs to its label, as `(N, 1)`."""
    return ops.take_along_axis(scores, ops.expand_dims(batch.y_true, 1), axis=1)
