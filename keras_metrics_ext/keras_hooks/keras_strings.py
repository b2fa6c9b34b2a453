"""Scores "accuracy", "precision" and Keras's other common strings in Keras's place.

Keras's own metric runs beside ours, so that a string keeps its number on input that we refuse.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host, ops
from keras_metrics_ext.classification import keras_strings as for_classes
from keras_metrics_ext.core.arguments import FLAG, Rule, argument
from keras_metrics_ext.core.composite import MEMBER, Composite
from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.inputs.batch import ANY_WIDTH, NO_STATIC_WIDTH, Batch, Layout, Reader
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import InvalidInput
from keras_metrics_ext.inputs.shapes import fits, fits_column, without_unit_axis
from keras_metrics_ext.keras_hooks.losses import convention_of_loss, is_custom
from keras_metrics_ext.regression.errors import MeanAbsoluteError, MeanSquaredError
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView
from keras_metrics_ext.wrappers.foreign import ForeignStatistic
from keras_metrics_ext.wrappers.input_wrapper import InputWrapper
from keras_metrics_ext.wrappers.prepared import Transformed

# By Keras's string in lower case and without underscores, which covers its class names too.
_OF_CLASSES: dict[str, type[Metric]] = {
    "accuracy": for_classes.KerasAccuracy,
    "acc": for_classes.KerasAccuracy,
    "precision": for_classes.KerasPrecision,
    "recall": for_classes.KerasRecall,
    "f1score": for_classes.KerasF1Score,
    "auc": for_classes.KerasAUC,
}
_OF_NUMBERS: dict[str, type[Metric]] = {
    "mae": MeanAbsoluteError,
    "meanabsoluteerror": MeanAbsoluteError,
    "mse": MeanSquaredError,
    "meansquarederror": MeanSquaredError,
}
_OPTIONS = ("from_logits", "task", "ignore_class", "axis")
_UNFIT = InvalidInput("input that Keras's own metric cannot take", "", is_counted=False)


def _plain(string: str) -> str:
    return string.lower().replace("_", "")


def is_shared(string: str) -> bool:
    """Return whether we may score this string in Keras's place, given that Keras knows it."""
    return _plain(string) in _OF_CLASSES or _plain(string) in _OF_NUMBERS


def _keras_can_take(metric: Any, call: Call) -> bool:
    """Check the shapes, since a mismatch in a TensorFlow graph would fail only when it runs."""
    tensors = call.y_true, call.y_pred
    if not all(keras.ops.is_tensor(x) or isinstance(x, np.ndarray) for x in tensors):
        return False
    if any(isinstance(x, np.ndarray) and x.dtype.kind not in "fiub" for x in tensors):
        return False
    if any(device.is_ragged(x) or device.has_unknown_rank(x) for x in tensors):
        return False
    true, pred = (tuple(x.shape) for x in tensors)
    if len(without_unit_axis(tuple(getattr(call.sample_weight, "shape", ())))) > max(
        len(pred) - 1, 1
    ):
        return False
    if isinstance(metric, keras.metrics.SparseCategoricalAccuracy):
        return fits_column(true, pred[:-1])
    if isinstance(metric, keras.metrics.F1Score):
        return len(pred) == 2 and fits(true, pred) and None not in (true[1], pred[1])
    return fits(without_unit_axis(true), without_unit_axis(pred))


@dataclasses.dataclass(frozen=True)
class _KerasOwn(ForeignStatistic):
    """Feeds Keras's metric the calls that it can take, and counts the others as a fault."""

    def read(self, call: Call, earlier: Layout | None) -> Batch:
        if not _keras_can_take(self.metric, call):
            return super().read(call, earlier).changed(y_pred=None, faults={_UNFIT: 1.0})
        if call.sample_weight is not None and len(call.y_pred.shape) > 2:
            with on_host(False):  # Keras would line the weights up with the wrong axis.
                weights = ops.cast(device.to_tensor(call.sample_weight), "float32")
                leading = tuple(ops.shape(device.to_tensor(call.y_pred))[:-1])
                own = tuple(ops.shape(weights))[: len(leading)]
                weights = ops.reshape(weights, (*own, *[1] * (len(leading) - len(own))))
                call = call.changed(sample_weight=ops.broadcast_to(weights, leading))
        return super().read(call, earlier)


class InPlaceOfKeras(Composite):
    """Logs our metric, or Keras's own if ours refuses the epoch's input."""

    key = "in_place_of_keras"

    metric: Argument[MetricLike, Metric] = argument(MEMBER, "Ours.")
    keras_own: Any = argument(Rule("a Keras metric", lambda metric: metric), "Keras's.")
    is_beside_f1: bool = argument(FLAG, 'Whether to warn of a macro "f1".', default=False)

    def check(self) -> None:
        self.direction = self.metric.direction

    def default_name(self) -> str:
        return self.metric.name

    def declare(self) -> tuple[Statistic, ...]:
        own = _KerasOwn(Reader(None), f"{self.name} {id(self.keras_own)}", self.keras_own)
        return (*self.metric._statistics, own)

    def _members(self) -> tuple[Metric, ...]:
        return (self.metric,)

    def _refusals(self, state_view: StateView) -> list[str]:
        """List why ours has no final value, if Keras's metric has one."""
        found = [item for s in self.metric._statistics for item in state_view.refusals(s).items()]
        if not found or _UNFIT in state_view.findings(self._statistics[-1]):
            return []
        return [finding.describe(count) for finding, count in found]

    def _metrics_to_warn_of(self, state_view: StateView) -> list[Any]:
        return [] if self._refusals(state_view) else super()._metrics_to_warn_of(state_view)

    def _results(self, state_view: StateView) -> list[Result]:
        (result,) = self.metric._results(state_view)
        first, keras_own = self._statistics[0], self._statistics[-1]
        if (snapshot := state_view.snapshot(first)) is None:
            return [result]
        if not state_view.is_final:
            nan = state_view.nan_if_faulty(first)
            # Keras's value may be a vector.
            if nan is None or isinstance(self.keras_own, keras.metrics.F1Score):
                return [result]
            value = ops.cast(state_view.view(keras_own).result, backend.float_dtype)
            unfit = state_view.nan_if_faulty(keras_own)
            value = value if unfit is None else value + unfit
            return [result._replace(value=ops.where(nan == nan, result.value, value))]
        if refusals := self._refusals(state_view):
            _warn_of_fallback(self, refusals[0])
            return [result._replace(value=state_view.view(keras_own).result)]
        if self.is_beside_f1 and snapshot.layout.kind == "multilabel":
            message = (
                f'On multi-label data "{self.name}" is micro-averaged, as in Keras, and "f1" is '
                'macro-averaged. To compare them, use "micro_f1", or "macro_precision" and '
                '"macro_recall".'
            )
            warn_once(self, "averages", message, UserWarning)
        return [result]


def _warn_of_fallback(metric: Metric, cause: str) -> None:
    message = (
        f"`{metric.name}` has the value of Keras's own metric, which may not be scikit-learn's, "
        f"because ours cannot read the input: {cause} Such arguments go to a metric object, not "
        "to a string."
    )
    warn_once(metric, "Keras's own", message, UserWarning)


def _readers_of(metric: Any) -> Iterator[Reader]:
    """Find the readers that get the output itself, and nothing that a wrapper made of it."""
    if isinstance(metric, Metric) and not isinstance(metric, Transformed | InputWrapper):
        for member in metric._members():
            yield from _readers_of(member)
        if not metric._members():
            yield metric._statistics[0].reader


def _options_among(readers: Sequence[Reader]) -> dict[str, Any]:
    """Collect each option that some of our metrics were given, unless two of them disagree."""
    given = {
        name: {getattr(reader, name, None) for reader in readers} - {None} for name in _OPTIONS
    }
    return {name: values.pop() for name, values in given.items() if len(values) == 1}


def _why_unreadable(metric: Metric, call: Call) -> str | None:
    reader = metric._statistics[0].reader
    reasons = []
    for reading in (call, call.fallen_back):
        try:
            layout = reader.batch_of(reading, None).layout
        except ValueError as error:
            reasons.append(str(error))
            continue
        if layout.width != ANY_WIDTH or getattr(metric, "pools_classes", False):
            return None
    return reasons[0] if reasons else NO_STATIC_WIDTH


def ours_for(string: str, **options: Any) -> Metric:
    """Make the metric of ours that a shared string means."""
    if _plain(string) in _OF_NUMBERS:
        pooled: Any = {"multioutput": "pooled"}
        return _OF_NUMBERS[_plain(string)](name=string, **pooled)
    return _OF_CLASSES[_plain(string)](name=string, **options)


def in_place_of(
    made: Sequence[Any], beside: Sequence[Any], loss: Any, call: Call, has_f1: bool
) -> Iterator[Any]:
    """Give what to score for each of the metrics that Keras has `made` of shared strings.

    Args:
        made: Keras's metrics, each named as its string.
        beside: All metrics of the same output.
        loss: That output's.
        call: The first batch.
        has_f1: Whether the string "f1" is among the metrics.
    """
    readers = [r for metric in beside for r in _readers_of(metric) if r.field == "classes"]
    options = _options_among(readers) if is_custom(loss) else {}
    for keras_own in made:
        ours = ours_for(keras_own.name, **options)
        warns = has_f1 and _plain(keras_own.name) in ("precision", "recall")
        has_f1 = has_f1 and not warns
        if (reason := _why_unreadable(ours, call)) is None:
            yield InPlaceOfKeras(ours, keras_own, warns)
            continue
        _warn_of_fallback(ours, f"{reason}.")
        yield keras_own


def in_compile(made: Sequence[Any], beside: Sequence[Any], loss: Any, call: Call) -> dict[int, Any]:
    """Choose which strings of one output we score. Return their metrics, by the id of Keras's."""
    fields = {reader.field for metric in beside for reader in _readers_of(metric)}
    said = convention_of_loss(loss)
    has_classes = "classes" in fields or (said.are_exclusive, said.ignore_class) != (None, None)
    taken = [
        metric
        for metric in made
        if (_plain(metric.name) in _OF_CLASSES and has_classes)
        or (_plain(metric.name) in _OF_NUMBERS and "regression" in fields)
    ]
    taken = [metric for metric in taken if not isinstance(metric, Metric)]
    has_f1 = any(metric.name == "f1" for metric in made)
    return dict(zip(map(id, taken), in_place_of(taken, beside, loss, call, has_f1), strict=True))


def keras_metric_for(string: str, call: Call) -> Any:
    """Make the metric that `compile` would. For "accuracy", Keras chooses by the shapes."""
    from keras.src.trainers.compile_utils import get_metric

    return get_metric(string, call.y_true, call.y_pred)
