"""What Keras's own strings mean beside our metrics, so that a row of History agrees with itself."""

from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.accuracy import Accuracy
from keras_metrics_ext.classification.areas import ROCAUC
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.f_scores import F1Score, Precision, Recall
from keras_metrics_ext.classification.statistics.counts import (
    Counts,
    MultilabelCounts,
    over_classes,
)
from keras_metrics_ext.core import registry
from keras_metrics_ext.inputs.batch import Layout


class _PooledOverLabels(Averaged):
    """Micro-averages multi-label data, as Keras does."""

    def resolve(self, layout: Layout) -> tuple[str | None, tuple[int, ...] | None]:
        return ("micro", None) if layout.kind == "multilabel" else super().resolve(layout)


class KerasPrecision(_PooledOverLabels, Precision):
    """Precision as the string "precision" means it in `compile`."""


class KerasRecall(_PooledOverLabels, Recall):
    """Recall as the string "recall" means it in `compile`."""


@registry.saveable
class KerasF1Score(_PooledOverLabels, F1Score):
    """F1 as the string "f1_score" means it."""


@registry.saveable
class KerasAUC(_PooledOverLabels, ROCAUC):
    """ROC AUC as the string "auc" means it."""


@registry.saveable
class KerasAccuracy(Accuracy):
    """Accuracy as the string "acc" means it: each label of a multi-label row counts alone."""

    def formula(self, counts: Counts) -> Tensor:
        if not isinstance(counts, MultilabelCounts):
            return super().formula(counts)
        return over_classes(counts.tp + counts.tn) / over_classes(counts.total)


registry.offer_keras_spelling(KerasAccuracy, "acc")
registry.offer_keras_spelling(KerasAUC, "auc")
registry.offer_keras_spelling(KerasF1Score, "f1_score")
