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
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.batch import Layout


class _PooledOverLabels(Averaged):
    """Several labels are pooled, as in Keras."""

    def resolve(self, layout: Layout) -> tuple[str | None, tuple[int, ...] | None]:
        return ("micro", None) if layout.kind == "multilabel" else super().resolve(layout)


class _Precision(_PooledOverLabels, Precision):
    pass


class _Recall(_PooledOverLabels, Recall):
    pass


class _F1Score(_PooledOverLabels, F1Score):
    pass


class _ROCAUC(_PooledOverLabels, ROCAUC):
    pass


class _Accuracy(Accuracy):
    def formula(self, counts: Counts) -> Tensor:
        if not isinstance(counts, MultilabelCounts):
            return super().formula(counts)
        return over_classes(counts.tp + counts.tn) / over_classes(counts.total)


IN_PLACE_OF_KERAS: dict[str, type[Metric]] = {
    "accuracy": _Accuracy,
    "acc": _Accuracy,
    "precision": _Precision,
    "recall": _Recall,
    "f1_score": _F1Score,
    "auc": _ROCAUC,
}
