"""What a reviewer would want to see of each task."""

from collections.abc import Mapping, Sequence

from keras_metrics_ext.classification.f_scores import Dice, Jaccard
from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.image.windows import RADIUS
from keras_metrics_ext.inputs.pieces import sample_of
from keras_metrics_ext.reporting.review import Review
from keras_metrics_ext.reporting.tasks import CLASS_TASKS
from keras_metrics_ext.text.strings import texts_in
from keras_metrics_ext.wrappers.collection import Collection
from keras_metrics_ext.wrappers.per_example import PerExample

# With more classes than this, a mean of areas says little and takes long.
MANY_CLASSES = 100

WORDS = {
    "binary": "two classes",
    "multiclass": "one of several classes",
    "multilabel": "several labels each",
    "masks": "segmentation masks",
    "instances": "instance masks",
    "boxes": "detected boxes",
    "sequences": "generated sequences",
    "tags": "tagged sequences",
    "retrieval": "retrieval from a catalog",
    "forecast": "forecasts",
    "survival": "survival times",
    "generated": "generated examples",
    "other": "by the metrics given",
}
_METRICS: dict[str, tuple[MetricLike, ...]] = {
    "binary": (
        *("roc_auc", "average_precision", "f1", "precision", "recall", "mcc"),
        *("brier", "log_loss"),
    ),
    "multiclass": ("accuracy", "macro_f1", "mcc", "macro_roc_auc", "log_loss"),
    "multilabel": (
        *("macro_average_precision", "macro_roc_auc", "micro_f1", "macro_f1"),
        "hamming_loss",
    ),
    "regression": ("mae", "rmse", "r2", "bias", "spearman"),
    "forecast": ("mae", "rmse", "bias"),
    "quantiles": ("crps",),
    "survival": ("c_index",),
    "boxes": ("box_map",),
    "ranking": ("ndcg", "mrr", "mean_ap", "recall_at_k"),
}


def _for_masks(review: Review) -> Sequence[MetricLike]:
    count = review.class_count
    # The background would flatter every model.
    labels = range(1, count) if review.shared["task"] == "multiclass" and count > 2 else None
    return PerExample(Dice(labels=labels)), Jaccard(labels=labels, name="iou"), "hd95"


def _for_sequences(review: Review) -> Sequence[MetricLike]:
    references = texts_in(review.y_true, "y_true")
    if references and any(len(item) > 1 for item in references.items):
        return "bleu", "rouge_l"
    return "wer" if references or "detokenize" in review.shared else "error_rate", "bleu", "rouge_l"


def default_metrics(review: Review) -> Sequence[MetricLike]:
    """The first is the one that the conclusion rests on."""
    if review.task in CLASS_TASKS and not review.has_scores:
        return "accuracy", "macro_f1", "mcc"
    if review.task == "multiclass" and review.class_count > MANY_CLASSES:
        return "accuracy", "top_k_accuracy", "macro_f1", "mcc", "log_loss"
    if review.task == "masks":
        return _for_masks(review)
    if review.task == "sequences":
        return _for_sequences(review)
    if review.task == "instances":
        return ("mask_map" if isinstance(review.y_true, Mapping) else "pq",)
    if review.task == "images":
        has_windows = min(sample_of(review.y_true, "y_true").shape[1:3]) > 2 * RADIUS
        return ("psnr", "ssim") if has_windows else ("psnr",)
    return _METRICS[review.task]


def metrics_for_examples(review: Review, chosen: Sequence[Metric]) -> list[Metric]:
    """To find the worst examples by, in the order of trying."""
    usual = {"regression": ["mae"], "forecast": ["mae"], "masks": ["dice"]}.get(review.task, [])
    if review.task in CLASS_TASKS:
        return [own_copy("log_loss" if review.has_scores else "hamming_loss", **review.shared)]
    own = [metric for metric in chosen if metric.direction and not isinstance(metric, Collection)]
    return [*own, *(own_copy(metric, **review.shared) for metric in usual)]
