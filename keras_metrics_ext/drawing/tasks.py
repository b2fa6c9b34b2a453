"""The interface through which each field's page.py adds to the report and the plots."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from keras_metrics_ext.backend.types import Shape
from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.drawing.pictures import Picture
from keras_metrics_ext.inputs.annotated import Uneven, annotated, notes_of
from keras_metrics_ext.inputs.conventions import ignored_labels
from keras_metrics_ext.inputs.inputs import channel_axis
from keras_metrics_ext.inputs.pieces import sample_of
from keras_metrics_ext.inputs.shapes import without_unit_axis
from keras_metrics_ext.wrappers.collection import Collection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# An axis this long may be a side of an image.
SIDE = 8


def are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "iub" or bool((values == values.round()).all())


@dataclasses.dataclass
class Sample:
    """Labels and one model's predictions, to tell their task by."""

    given_true: Any
    given_pred: Any
    options: Mapping[str, Any]

    @functools.cached_property
    def y_true(self) -> np.ndarray:
        return sample_of(self.given_true, "y_true")

    @functools.cached_property
    def y_pred(self) -> np.ndarray:
        return sample_of(self.given_pred, "predictions")

    @property
    def shapes(self) -> tuple[Shape, Shape]:
        return without_unit_axis(self.y_true.shape), without_unit_axis(self.y_pred.shape)

    @functools.cached_property
    def known(self) -> np.ndarray:
        """Return the labels that are neither padding nor missing."""
        labels = self.y_true
        if isinstance(self.given_true, Uneven):  # `y_true` has only the examples of one length.
            batches = self.given_true.batches
            labels = np.concatenate([sample_of(batch, "y_true").ravel() for batch in batches])
        ignored = ignored_labels(self.options.get("ignore_class"))
        return labels[~np.isin(labels, ignored) & (labels == labels)]

    @functools.cached_property
    def are_flags(self) -> bool:
        return bool(np.isin(self.known, (0, 1)).all())

    @property
    def are_integers(self) -> bool:
        return self.y_true.dtype.kind in "iu" and self.y_pred.dtype.kind in "iu"

    @property
    def is_map(self) -> bool:
        return self.y_pred.ndim > 2 and min(self.y_pred.shape[1:3]) >= SIDE

    @property
    def are_alike_numbers(self) -> bool:
        """Return whether labels and predictions both hold several numbers per example, not just 0
        and 1.
        """
        true, pred = self.shapes
        return true == pred and len(pred) > 1 and not self.are_flags


class Baseline(NamedTuple):
    """A constant prediction, which a model should beat."""

    # What it always predicts, such as "the mean".
    words: str
    # Gives the predictions for a metric, which may take logits where another takes probabilities.
    predictions_for: Callable[[Metric], Any]


def constant_like(y_pred: Any, row: np.ndarray, axis: int | None = None) -> Any:
    """Repeat one row of predictions in the shape of `y_pred`, with its mask and its notes."""
    if isinstance(y_pred, Uneven):
        return Uneven([constant_like(batch, row, axis) for batch in y_pred.batches])
    after = y_pred.ndim - 1 - channel_axis(axis, y_pred.shape) % y_pred.ndim if row.size > 1 else 0
    values = np.broadcast_to(row.reshape(-1, *[1] * after), y_pred.shape)
    return annotated(values, **notes_of(y_pred)._asdict())


class PageTask:
    """The report's sections for one task. A subclass defines the parts that it has."""

    name: ClassVar[str]
    # It completes the summary's sentence "The task is ...".
    words: ClassVar[str] = ""
    # The public task that it is a form of, if any.
    shown_as: ClassVar[str | None] = None
    # Tasks are asked whether they `recognize` the data from the lowest `turn` up.
    turn: ClassVar[int] = 50
    # The readers' `field` that it makes more particular, if any.
    refines: ClassVar[str | None] = None
    # Whether its labels may be words or named columns.
    takes_names: ClassVar[bool] = False
    # The default metrics. The conclusion rests on the first.
    usual_metrics: ClassVar[tuple[str, ...]] = ()
    # To find the worst examples by, if none of the page's metrics has a value for one.
    metrics_of_one: ClassVar[tuple[str, ...]] = ()
    # What to know of the pictures of examples; None if it draws none.
    caption: ClassVar[str | None] = None
    # Whether the spread of the examples' own values deserves a picture.
    shows_spread: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS[cls.name] = cls()

    def recognizes_raw(self, y_true: Any, y_pred: Any) -> bool:
        """Return whether data that is not an array of numbers belongs to this task."""
        return False

    def recognizes(self, sample: Sample) -> bool:
        return False

    def fits(self, sample: Sample) -> bool:
        """Return whether this is the right task, among those that refine the metrics' field."""
        return self.recognizes(sample)

    def settle(self, review: Any) -> None:
        """Add to the review's shared options what metrics need to read this data."""
        review.shared.pop("task", None)

    def metrics(self, review: Any) -> Sequence[MetricLike]:
        return self.usual_metrics

    def example_metrics(self, review: Any, chosen: Sequence[Metric]) -> list[Metric]:
        """List the metrics to try, in order, for finding the worst examples."""
        own = [m for m in chosen if m.direction and not isinstance(m, Collection)]
        return [*own, *(own_copy(name, **review.shared) for name in self.metrics_of_one)]

    def remarks(self, review: Any) -> Iterator[str]:
        """Yield further sentences for the page's summary."""
        return iter(())

    def baseline(self, review: Any) -> Baseline | None:
        """Return the best constant prediction, if the task has one."""
        return None

    def group_counts(self, review: Any, ids: np.ndarray) -> dict[str, list[int]]:
        """Return what to count in each group, beside its examples."""
        return {}

    def qualify(self, review: Any, metric: Metric) -> tuple[bool, str]:
        """Return whether the metric is a trade-off, and the condition that a verdict on it depends
        on.
        """
        return False, ""

    def sections(self, review: Any, metrics: list[Metric]) -> Iterator[str]:
        """Yield the task's own plots and tables."""
        return iter(())

    def without_padding(self, review: Any, truth: Any, guess: Any) -> tuple[Any, Any]:
        """Remove the padding from one example's labels and prediction. Only the labels show it."""
        return truth, guess

    def describe(self, review: Any, example: Any, model: str | None) -> str | None:
        """Describe one example's labels, or a model's prediction, if that fits in a table cell."""
        return None

    def picture(self, review: Any, label: str, given: Any, sides: list[Any]) -> "Figure | None":
        """Draw one example with its input, for a task that needs more than panels side by side."""
        return None

    def draw(self, review: Any, panels: Sequence[Any], sides: list[Any]) -> None:
        """Draw one example, with its labels in the first panel and each model's prediction in the
        next.
        """
        raise NotImplementedError


TASKS: dict[str, PageTask] = {}


def field_of(metrics: Iterable[Metric]) -> str | None:
    """Return the most specific field among the metrics', or None if all are transformed."""
    general = {task.refines for task in TASKS.values()}
    metrics = (each for metric in metrics for each in getattr(metric, "members", [metric]))
    fields = [field for metric in metrics if (field := metric._field())]
    return min(fields, key=lambda field: field in general, default=None)


def first_leaf_of(metrics: Iterable[Metric], field: str) -> Any:
    """Return the first metric of this field that reads the data untransformed."""
    plain = (each for metric in metrics for each in getattr(metric, "members", [metric]))
    return next((m for m in plain if not m._members() and m._field() == field), None)


@functools.singledispatch
def pictures_of(metric: Metric) -> dict[str, Callable[[], Picture]]:
    """Return a function for each kind of picture of a metric's state, the default one first."""
    return {}
