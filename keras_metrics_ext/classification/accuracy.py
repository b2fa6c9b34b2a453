"""How often the model is right."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.counting import (
    DecisionMetric,
    OverallMetric,
    common_part,
    with_all_classes,
)
from keras_metrics_ext.classification.readers.scores import OrderReader, true_class_scores
from keras_metrics_ext.classification.statistics.counts import (
    Counts,
    MultilabelCounts,
    over_classes,
)
from keras_metrics_ext.classification.statistics.matrix import MatrixStatistic, check_matrix_size
from keras_metrics_ext.core.arguments import (
    FLAG,
    NAMES,
    argument,
    checked,
    integer,
    one_of,
    refusal,
)
from keras_metrics_ext.core.functions import final_views
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import RowSumStatistic, Sums, Terms
from keras_metrics_ext.core.types import (
    Names,
)
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import as_float, flattened, mean_of_defined
from keras_metrics_ext.intervals.estimates import SIGNED_UNIT_RANGE, UNIT_RANGE
from keras_metrics_ext.intervals.methods import ClopperPearson, JackknifeOfCounts, Method
from keras_metrics_ext.state.statistic import Statistic


class Accuracy(DecisionMetric):
    """The share of samples that are right; a multi-label sample needs all its labels right.

    Formula: right / all.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Accuracy()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.714
    """

    key = "accuracy"
    pools_classes = True
    _unit = "row"
    _limits = UNIT_RANGE

    def _method(self, layout: Layout) -> Method:
        return ClopperPearson()

    def formula(self, counts: Counts) -> Tensor:
        if isinstance(counts, MultilabelCounts):
            return counts.right_rows / (counts.right_rows + counts.wrong_rows)
        if counts.layout.kind == "binary":
            return ((counts.tp + counts.tn) / counts.total)[..., 0]
        return over_classes(counts.tp) / over_classes(counts.support)


class TopKAccuracy(DataMetric):
    """The share of samples whose class is among the `k` highest scores.

    Of equal scores, the higher class id ranks first, as in scikit-learn.

    Formula: the mean of [rank of the true class <= k].

    >>> y_true, y_pred = [0, 1, 2], [[0.5, 0.3, 0.2], [0.6, 0.3, 0.1], [0.6, 0.3, 0.1]]
    >>> metric = TopKAccuracy(k=2)
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667
    """

    key = "top_k_accuracy"
    _unit = "row"
    _limits = UNIT_RANGE
    _shapes = "`y_pred` is `(..., classes)`, and `y_true` class ids as `(...)` or one-hot rows."

    k: int = argument(integer(1), "How many of the highest scores count.", default=5)
    from_logits: bool | None = argument(
        FLAG, "Has no effect: only the order matters.", default=None
    )

    def declare(self) -> tuple[Statistic, ...]:
        reader = reader_for(self, OrderReader, None, None, False)
        return (RowSumStatistic.of(self, reader, self._hits),)

    def _method(self, layout: Layout) -> Method:
        return ClopperPearson()

    def _hits(self, batch: Batch) -> Terms:
        scores = batch.y_pred
        own = true_class_scores(batch, batch.y_pred)
        later = ops.arange(ops.shape(scores)[1], dtype="int32") > ops.expand_dims(batch.y_true, 1)
        ahead = backend.count((scores > own) | ((scores == own) & later), 1)
        return Terms([ops.expand_dims(as_float(ahead < self.k), 1)])

    def formula(self, sums: Sums) -> Tensor:
        return sums.mean[..., 0]


class BalancedAccuracy(OverallMetric):
    """The mean recall of the classes that occur in the labels.

    Formula: the mean over classes of tp / (tp + fn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = BalancedAccuracy()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.708

    References:
        Brodersen et al. (2010), The balanced accuracy and its posterior distribution.
    """

    key = "balanced_accuracy"

    _: KW_ONLY
    adjusted: bool = argument(FLAG, "Whether to rescale so that guessing gets 0.", default=False)

    def check(self) -> None:
        super().check()
        self._limits = SIGNED_UNIT_RANGE if self.adjusted else UNIT_RANGE

    def _mean(self, recalls: Tensor) -> Tensor:
        if not self.adjusted:
            return mean_of_defined(recalls)
        chance = 1.0 / over_classes(as_float(recalls == recalls))
        return (mean_of_defined(recalls) - chance) / (1.0 - chance)

    def score(self, counts: Counts) -> Tensor:
        return self._mean(ops.stack([counts.recall, counts.specificity], axis=-1))

    def overall(self, counts: Counts) -> Tensor:
        return self._mean(with_all_classes(counts.recall, counts.layout))

    def _method(self, layout: Layout) -> Method:
        if self.adjusted or self.class_average(layout) != "whole":
            return super()._method(layout)
        return JackknifeOfCounts(
            self._limits, nudged=self._nudged, common=self._common_recalls, decided=self._decided
        )

    def _common_recalls(self, counts: Counts) -> np.ndarray:
        return common_part(with_all_classes(counts.recall, counts.layout), counts.support)


class HammingLoss(OverallMetric):
    """The share of labels that are wrong.

    Formula: (fp + fn) / (tp + fp + fn + tn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = HammingLoss()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.286
    """

    key = "hamming_loss"
    _unit = "row"
    direction = "min"
    default_average = "micro"

    def score(self, counts: Counts) -> Tensor:
        return (counts.fp + counts.fn) / counts.total

    def overall(self, counts: Counts) -> Tensor:
        return over_classes(counts.fn) / over_classes(counts.support)

    @property
    def pools_classes(self) -> bool:
        return not self.picks_classes

    def _is_of_rows(self, layout: Layout) -> bool:
        return layout.kind != "multilabel" and not self.picks_classes

    def _method(self, layout: Layout) -> Method:
        return ClopperPearson() if self._is_of_rows(layout) else super()._method(layout)

    def _cases_by_class(self, counts: Counts) -> np.ndarray:
        return counts.total

    def _cases(self, *views: Any) -> np.ndarray:
        if self._is_of_rows(views[0].layout):
            return self._statistics[0].cases(views[0])
        return super()._cases(*views)


class ConfusionMatrix(DecisionMetric):
    """Keeps the full matrix, for at most 2,048 classes, and logs accuracy.

    Formula: the sum of the diagonal / the sum of all cells.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = ConfusionMatrix()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.714
    >>> metric.matrix().tolist()
    [[3.0, 1.0], [1.0, 2.0]]
    """

    key = "confusion_matrix"

    unlike_its_namesake = (
        "`confusion_matrix` gives the accuracy, as a metric's value is one number. For the matrix, "
        "call `update_state(y_true, y_pred)` on a `ConfusionMatrix()`, and then its `matrix()`."
    )
    _limits = UNIT_RANGE

    _: KW_ONLY
    class_names: Names = argument(
        NAMES, "A name for each class, for tables and plots.", default=None
    )

    def check(self) -> None:
        super().check()
        check_matrix_size(self.num_classes or len(self.class_names or ()))

    def declare(self) -> tuple[Statistic, ...]:
        return (MatrixStatistic(self.reader()),)

    def _method(self, layout: Layout) -> Method:
        return ClopperPearson()

    def formula(self, matrix: Tensor) -> Tensor:
        count = matrix.shape[-1]
        if self.class_names and len(self.class_names) != count:
            raise refusal("class_names", f"one name for each of {count} classes", self.class_names)
        right = flattened(matrix)[..., :: count + 1]
        return over_classes(right) / over_classes(over_classes(matrix))

    def matrix(self, normalize: str | None = None) -> np.ndarray:
        """Return the weight of each true class (row) and predicted class (column) so far.

        Args:
            normalize: "true", "pred" or "all" gives shares of each row, each column or the whole.
        """
        matrix = final_views(self)[0]
        if checked("normalize", one_of("true", "pred", "all", None), normalize) is None:
            return matrix
        wholes = matrix.sum({"true": 1, "pred": 0}.get(normalize or ""), keepdims=True)
        return np.divide(matrix, wholes, out=np.zeros_like(matrix), where=wholes > 0)


accuracy = register(Accuracy)
top_k_accuracy = register(TopKAccuracy)
balanced_accuracy = register(BalancedAccuracy)
hamming_loss = register(HammingLoss)
confusion_matrix = register(ConfusionMatrix)
