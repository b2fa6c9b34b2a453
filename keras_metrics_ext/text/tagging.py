"""Metrics on whole entities and whole sequences."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Any, cast

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.counting import DecisionMetric, with_zero_division
from keras_metrics_ext.classification.statistics.counts import Counts, mistakes
from keras_metrics_ext.core.arguments import FLAG, NAMES, argument, zero_division_argument
from keras_metrics_ext.core.examples import ClassValues
from keras_metrics_ext.core.keys import Parts
from keras_metrics_ext.core.metric import reader_for
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import RowSumStatistic, Sums, Terms
from keras_metrics_ext.core.types import Argument
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.intervals.estimates import UNIT_RANGE
from keras_metrics_ext.intervals.methods import ClopperPearson, JackknifeOfCounts, Method
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.text.spans import SpanStatistic, parse_tags
from keras_metrics_ext.text.tag_reader import SequenceReader

_SHAPES = (
    "`y_true` is `(sequences, positions)` class ids, and `y_pred` ids too, or scores as "
    "`(sequences, positions, classes)`."
)


class EntityMetric(Averaged):
    """A formula of entity counts. The classes are the entity types, in alphabetical order."""

    default_average = "micro"
    _limits = UNIT_RANGE
    _shapes = _SHAPES

    tags: Argument[Iterable[str], tuple[str, ...]] = argument(
        NAMES,
        'The IOB2, BIOES or BMES tag of each class id, such as ["O", "B-PER", "I-PER"].',
        default=None,
    )
    _: KW_ONLY
    zero_division: float = zero_division_argument(default=0.0)
    strict: bool = argument(
        FLAG,
        "Whether only well-formed spans are entities, as in seqeval's strict mode.",
        default=False,
    )

    def check(self) -> None:
        if self.tags is None:
            raise ValueError(
                f"`{self.key}` needs the tag of each class id. Compile with "
                f'`{type(self).__name__}(["O", "B-PER", "I-PER", ...])`, or call the function '
                "with `tags=`. Received: tags=None"
            )
        super().check()
        types = parse_tags(self.tags, cast(Any, self.ignore_class)).types
        self.class_names = self.class_names or types
        self.check_classes(len(types))

    def score(self, counts: Counts) -> Tensor:
        raise NotImplementedError

    def declare(self) -> tuple[Statistic, ...]:
        reader = reader_for(self, SequenceReader, "multiclass", len(self.tags), False)
        return (SpanStatistic(reader, self.tags, self.strict),)

    def formula(self, counts: Counts) -> Tensor | Parts:
        return self.averaged(counts, self.defined_score, self.zero_division)

    def class_average(self, layout: Layout) -> str | None:
        return self.resolve(Layout("entities", len(self.class_names or ())))[0]

    def class_values(self, layout: Layout, *views: Any) -> ClassValues:
        return self.values_of_classes(views[0].layout, views[0], self.defined_score)

    def _method(self, layout: Layout) -> Method:
        return JackknifeOfCounts(self._limits, " with an entity", nudged=self._nudged)

    def _cases_by_class(self, counts: Counts) -> np.ndarray:
        return counts.support + counts.fp

    def _cases(self, *views: Any) -> np.ndarray:
        return self._averaged_cases(views[0])

    def defined_score(self, c: Counts) -> Tensor:
        return with_zero_division(
            self.score(c),
            self.zero_division,
            c.layout,
            lambda: c.support == 0,
            self.takes_mean(c.layout),
        )


class EntityF1(EntityMetric):
    """F1 on entities, as the CoNLL scorer counts: type, start and end must all be right.

    Formula: 2 tp / (2 tp + fp + fn), counted in entities.

    >>> y_true, y_pred = [[1, 2, 0], [1, 0, 0]], np.eye(3)[[[1, 2, 0], [1, 0, 1]]]
    >>> metric = EntityF1(tags=["O", "B-X", "I-X"])
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.8

    References:
        Tjong Kim Sang and De Meulder (2003), Introduction to the CoNLL-2003 shared task.
    """

    key = "entity_f1"

    def score(self, counts: Counts) -> Tensor:
        return counts.overlap(0.5, 0.5)


class EntityPrecision(EntityMetric):
    """The share of predicted entities that are exactly right, as the CoNLL scorer counts.

    Formula: tp / (tp + fp), counted in entities.

    >>> y_true, y_pred = [[1, 2, 0], [1, 0, 0]], np.eye(3)[[[1, 2, 0], [1, 0, 1]]]
    >>> metric = EntityPrecision(tags=["O", "B-X", "I-X"])
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667
    """

    key = "entity_precision"

    def score(self, counts: Counts) -> Tensor:
        return counts.precision


class EntityRecall(EntityMetric):
    """The share of true entities that are found exactly, as the CoNLL scorer counts.

    Formula: tp / (tp + fn), counted in entities.

    >>> y_true, y_pred = [[1, 2, 0], [1, 0, 0]], np.eye(3)[[[1, 2, 0], [1, 0, 1]]]
    >>> metric = EntityRecall(tags=["O", "B-X", "I-X"])
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    1.0
    """

    key = "entity_recall"

    def score(self, counts: Counts) -> Tensor:
        return counts.recall


class SequenceAccuracy(DecisionMetric):
    """The share of sequences that are right at every unpadded position.

    With weights for each position, a sequence's weight is that of its heaviest position.

    >>> y_true, y_pred = [[1, 2, 0], [1, 0, 0]], np.eye(3)[[[1, 2, 0], [1, 0, 1]]]
    >>> metric = SequenceAccuracy()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.5
    """

    key = "sequence_accuracy"
    _limits = UNIT_RANGE
    _unit = "example"
    _shapes = _SHAPES

    def _method(self, layout: Layout) -> Method:
        return ClopperPearson(by_example=True)

    def _terms(self, batch: Batch) -> Terms:
        reducer = batch.reducer
        wrong = ops.any(reducer.by_example(both(mistakes(batch), reducer.live)), axis=1)
        return Terms([ops.expand_dims(as_float(~wrong), 1)], reducer=reducer.of_examples())

    def declare(self) -> tuple[Statistic, ...]:
        return (RowSumStatistic.of(self, self.reader(SequenceReader), self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        return sums.mean[..., 0]


entity_f1 = register(EntityF1)
entity_precision = register(EntityPrecision)
entity_recall = register(EntityRecall)
sequence_accuracy = register(SequenceAccuracy)
