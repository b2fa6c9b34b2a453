"""From one value per class to the value that is logged, as scikit-learn averages."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import FLOAT_MAX, INF, NAN, Tensor
from keras_metrics_ext.classification.statistics.counts import Counts
from keras_metrics_ext.core.arguments import (
    FLAG,
    NAMES,
    argument,
    integer,
    list_of,
    one_of,
    refusal,
)
from keras_metrics_ext.core.examples import ClassValues, HasClasses
from keras_metrics_ext.core.keys import Parts, in_columns
from keras_metrics_ext.core.metric import DataMetric
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.types import Argument, Average, Names, Task
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import as_float, mean_of_defined
from keras_metrics_ext.intervals.cases import in_a_mean, of_two_sides


class PerClass(Protocol):
    """A view that keeps classes along its last axis."""

    layout: Layout

    def select(self, classes: tuple[int, ...] | None) -> Self:
        """Select some classes, or all.

        A binary layout stores only the positive class, but has two.
        """

    def pooled(self) -> Self: ...

    @property
    def support(self) -> Tensor: ...

    @property
    def present(self) -> Tensor: ...


View = TypeVar("View", bound=PerClass)


class ClassMetric(DataMetric):
    """A metric on class labels."""

    _shapes = (
        "`y_pred` is `(..., 1)` for one sigmoid output, or `(..., classes)`. `y_true` is labels as "
        "`(...)`, or one-hot or multi-hot rows shaped like `y_pred`."
    )

    _: KW_ONLY
    task: Task | None = argument(
        one_of("binary", "multiclass", "multilabel"),
        '"binary", "multiclass" or "multilabel", if the shapes are ambiguous.',
        default=None,
    )
    num_classes: int | None = argument(
        integer(1, 2**24), "Needed only if `y_pred` holds class ids.", default=None
    )
    from_logits: bool | None = argument(
        FLAG, "Whether `y_pred` holds logits; by default as the model's loss says.", default=None
    )

    def check(self) -> None:
        super().check()
        if self.task == "binary" and (self.num_classes or 2) > 2:
            raise refusal("num_classes", 'at most 2 with task="binary"', self.num_classes)


class Averaged(HasClasses, DataMetric):
    """A metric with a value for each class."""

    # The averages that prefix the key.
    averages: ClassVar[tuple[str, ...]] = ("macro", "micro", "weighted")
    # What "auto" means where there is no positive class.
    default_average: ClassVar[str] = "macro"

    _: KW_ONLY
    average: Average = argument(
        one_of("auto", "binary", "macro", "micro", "weighted", "samples", None),
        "How the classes' values are combined, as in scikit-learn.\n"
        '"auto": the positive class if there are two classes, and otherwise the usual form of this '
        'metric, which for most is "macro".\n'
        '"binary": only the positive class, which is class 1.\n'
        '"macro": the plain mean over classes, in which a rare class counts as much as any.\n'
        '"micro": one value, from the pooled counts or scores of all classes.\n'
        '"weighted": the mean over classes, weighted by their numbers of true examples.\n'
        '"samples": for multi-label data, the mean of a value for each example.\n'
        "None: a value for each class, logged as `key/class`.",
        default="auto",
    )
    class_id: int | None = argument(integer(0), "Score this class alone.", default=None)
    labels: Argument[Iterable[int] | None, tuple[int, ...] | None] = argument(
        list_of(integer(0), "a list of distinct class ids", distinct=True),
        "Score these class ids alone.",
        default=None,
    )
    class_names: Names = argument(
        NAMES, "A name for each class, for keys, tables and plots.", default=None
    )

    def check(self) -> None:
        super().check()
        if self.average not in ("auto", "binary", None, *self.averages):
            allowed = f'"auto", "binary", None or one of {self.averages} for {type(self).__name__}'
            raise refusal("average", allowed, self.average)
        if self.class_id is not None and (self.labels or self.average not in ("auto", "binary")):
            raise refusal("class_id", "None when `labels` or `average` is given", self.class_id)
        if self.labels and self.average == "binary":
            raise refusal("labels", 'None with average="binary"; use `class_id`', self.labels)
        if num_classes := getattr(self, "num_classes", None):
            is_multilabel = getattr(self, "task", None) == "multilabel"
            self.check_classes(num_classes if is_multilabel else max(num_classes, 2))

    def check_classes(self, count: int) -> None:
        """Refuse ids and names that do not fit `count` classes."""
        if self.class_id is not None and self.class_id >= count:
            raise refusal("class_id", f"below the number of classes, {count}", self.class_id)
        if self.labels and max(self.labels) >= count:
            raise refusal("labels", f"below the number of classes, {count}", self.labels)
        if self.class_names and len(self.class_names) not in (count, len(self.labels or ())):
            raise refusal("class_names", f"one name for each of {count} classes", self.class_names)

    def check_samples(self, batch: Batch) -> None:
        """Refuse average="samples" unless each position is a multi-label sample."""
        is_map = len(batch.reducer.shape) > 1 and batch.layout.width == 1
        if batch.layout.kind != "multilabel" or is_map:
            raise ValueError(
                'average="samples" scores each row of labels, so it needs task="multilabel" and '
                "rows that are not pixels. For a mean over images or sentences, use "
                f"`PerExample({type(self).__name__}())`. Received: average='samples' on "
                f"{batch.layout}"
            )
        self.check_classes(batch.layout.width)
        if len(batch.reducer.shape) > 2:
            message = f"`{self.name}` is a mean over pixels. For one over images, use `PerExample`."
            warn_once(self, "pixels", message, UserWarning)
        if batch.reducer.weights is not None and len(batch.reducer.weights.shape) > 1:
            raise refusal(
                "average", "another than 'samples' with a weight for each entry", "samples"
            )

    def default_name(self) -> str:
        return f"{self.average}_{self.key}" if self.average in self.averages else self.key

    def _depends_on_class_order(self, count: int) -> bool:
        if self.class_id is not None or self.labels or getattr(self, "weights", None):
            return True
        return count <= 2 and self.average in ("auto", "binary") and not self.is_symmetric

    @property
    def is_symmetric(self) -> bool:
        """Return whether the value stays the same when two classes are swapped."""
        return False

    @property
    def has_parts(self) -> bool:
        return self.average is None

    @property
    def _unit(self) -> Any:  # type: ignore[override]
        return "row" if self.average == "samples" else "rows"

    @property
    def picks_classes(self) -> bool:
        return self.average != "auto" or self.class_id is not None or self.labels is not None

    def names_of(self, count: int) -> dict[int, str]:
        """Return the name of each class in `labels`, or of all `count`."""
        ids = self.labels or range(count)
        if self.class_names is None:
            return {i: str(i) for i in ids}
        if len(self.class_names) == count:
            return {i: self.class_names[i] for i in ids}
        return dict(zip(ids, self.class_names, strict=True))

    def resolve(self, layout: Layout) -> tuple[str | None, tuple[int, ...] | None]:
        """Return the average to use, and the classes to use it on (None for all)."""
        self.check_classes(layout.num_classes)
        has_positive_class = layout.num_classes == 2 and layout.kind in ("binary", "multiclass")
        if self.class_id is not None:
            return "binary", (self.class_id,)
        if self.average == "binary" and not has_positive_class:
            raise refusal(
                "average", f"another than 'binary' for {layout}; use `class_id`", "binary"
            )
        if self.average == "binary" or (not self.picks_classes and has_positive_class):
            return "binary", (1,)
        return self.default_average if self.average == "auto" else self.average, self.labels

    def takes_mean(self, layout: Layout) -> bool:
        """Return whether the value is a mean of the classes' values."""
        return self.resolve(layout)[0] in ("macro", "weighted")

    def part_names(self, layout: Layout, count: int) -> list[str]:
        return list(self.names_of(layout.num_classes if self.labels else count).values())

    def values_of_classes(
        self, layout: Layout, view: View, score: Callable[[View], Tensor]
    ) -> ClassValues:
        average, classes = self.resolve(layout)
        view = view.select(classes)
        view = view.pooled() if average == "micro" else view
        return ClassValues(score(view), view.support, view.present)

    def averaged(
        self, view: View, score: Callable[[View], Tensor], if_none: float = NAN
    ) -> Tensor | Parts:
        layout = view.layout
        average, classes = self.resolve(layout)
        view = view.select(classes)
        if average in ("binary", "micro"):
            return score(view.pooled() if average == "micro" else view)[..., 0]
        values = score(view)
        if average is None:
            return Parts(list(self.names_of(layout.num_classes).values()), values)
        if average == "macro" and (classes or layout.kind == "multilabel"):
            return mean_of_defined(values)
        # scikit-learn knows only the classes that occur, and weighs them alike if none is true.
        weights = as_float(view.present)
        # Otherwise a class with one row would seem to move the mean by dropping out of it.
        if layout.left_out:
            weights = np.broadcast_to(weights[:1], weights.shape)
        if average == "weighted":
            support = view.support
            weights = ops.where(ops.sum(support, axis=-1, keepdims=True) > 0, support, weights)
        return mean_of_defined(values, weights, if_none)

    def _cases_by_class(self, counts: Counts) -> np.ndarray:
        """Return the weight of the cases that each class's value depends on."""
        return of_two_sides(counts.support, counts.fp + counts.tn)

    def _averaged_cases(self, counts: Counts) -> np.ndarray:
        average, classes = self.resolve(counts.layout)
        counts = counts.select(classes)
        cases = self._cases_by_class(counts.pooled() if average == "micro" else counts)
        if average == "macro":
            return in_a_mean(cases)
        return cases.sum(axis=-1, keepdims=True) if average == "weighted" else cases

    def _nudged(self, weight: float, counts: Counts) -> np.ndarray:
        """Return the values with one more case in each cell, for the rarest and the commonest
        class.
        """
        choices = [np.ones(counts.tp.shape)] * 2
        if counts.layout.kind != "binary" and not self.has_parts:
            ids = np.arange(counts.layout.width)
            is_scored = np.isin(ids, self.resolve(counts.layout)[1] or ids)
            sizes = (np.where(counts.present, sign * counts.support, FLOAT_MAX) for sign in (1, -1))
            choices = [ids == np.where(is_scored, x, INF).argmin(axis=-1)[..., None] for x in sizes]
        return np.concatenate([in_columns(self._value(counts.nudged(weight * x))) for x in choices])

    def blank(self) -> Tensor | Parts:
        value = getattr(self, "zero_division", NAN)
        if not self.has_parts:
            return ops.full((), value, "float32")
        count = getattr(self, "num_classes", None) or len(self.class_names or ())
        if self.labels and count <= max(self.labels):
            count = -1  # Unknown: the names, if any, go with `labels`.
        names = list(self.names_of(count).values())
        return Parts(names, ops.full((len(names),), value, "float32"))
