"""Metrics' names in plain words."""

import re
from collections.abc import Iterable

from keras_metrics_ext.classification.accuracy import TopKAccuracy
from keras_metrics_ext.core import registry
from keras_metrics_ext.core.composite import Composite
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.metric import DataMetric, Metric
from keras_metrics_ext.retrieval.ranking import RankingMetric
from keras_metrics_ext.wrappers.collection import Collection

# Where a class's own name, taken apart, would not do.
_BY_KEY = {
    "bias": "Bias (prediction less target)",
    "box_iou": "Box overlap (IoU)",
    "box_map": "Mean average precision of boxes",
    "brier": "Brier score",
    "c_index": "Concordance (Harrell's C)",
    "dice": "Dice",
    "f1": "F1",
    "fid": "Fréchet distance (FID)",
    "hausdorff": "Hausdorff distance",
    "jaccard": "Overlap (IoU)",
    "kid": "Kernel distance (KID)",
    "mask_map": "Mean average precision of masks",
    "r2": "R²",
    "roc_auc": "ROC AUC",
    "rouge_l": "ROUGE-L",
    "rouge_n": "ROUGE-N",
}
_BY_NAME = {
    "cer": "Character error rate",
    "hd95": "Hausdorff distance, 95th percentile",
    "iou": "Overlap (IoU)",
    "qwk": "Quadratic weighted kappa",
    "wer": "Word error rate",
}
_SIZES = ("small", "medium", "large")
_COCO_PARTS = {
    "ap50": "Average precision at an overlap of 0.5",
    "ap75": "Average precision at an overlap of 0.75",
    **{size: f"Average precision of {size} objects" for size in _SIZES},
    **{f"ar{most}": f"Average recall within the top {most}" for most in (1, 10, 100)},
    **{f"ar_{size}": f"Average recall of {size} objects" for size in _SIZES},
}
_PARTS = {
    "box_map": _COCO_PARTS,
    "mask_map": _COCO_PARTS,
    "pq": {"f1": "F1 of the objects", "iou": "Overlap of the matched objects"},
}
_WRAPPED = {
    "best": "{}, at its best threshold",
    "catalog": "{}, among all items",
    "neighbors": "{}, among neighbours",
    "per_example": "{}, mean over examples",
    "per_query": "{}, mean over queries",
}


def _of_class(metric: Metric) -> str:
    words = re.findall(r"[A-Z\d]+(?![a-z])|[A-Z][a-z]+", type(metric).__name__)
    first, *others = words or [metric.name]
    return " ".join([first, *(word if word.isupper() else word.lower() for word in others)])


def plain_name(metric: Metric) -> str:
    """A name that the user gave stays as it is."""
    member = getattr(metric, "metric", None)
    if isinstance(metric, Composite) and not isinstance(metric, DataMetric) and member:
        if not isinstance(member, Metric):
            return metric.name
        unwrapped = copy_of(member, name=member.name.removeprefix(f"{metric.key}_"))
        is_default = metric.name in (member.name, f"{metric.key}_{member.name}")
        return (
            _WRAPPED.get(metric.key, "{}").format(plain_name(unwrapped))
            if is_default
            else metric.name
        )
    if metric.name in _BY_NAME:
        return _BY_NAME[metric.name]
    if metric.name != metric.default_name() or metric.key not in registry.classes:
        return metric.name
    name = _BY_KEY.get(metric.key) or _of_class(metric).removesuffix(" at K")
    if isinstance(metric, TopKAccuracy):
        return f"Top-{metric.k} accuracy"
    if isinstance(metric, RankingMetric) and metric.k is not None:
        name += " at k" if isinstance(metric.k, tuple) else f" at {metric.k}"
    average = getattr(metric, "average", None)
    return f"{name}, {average} average" if average in ("macro", "micro", "weighted") else name


def plain_names(metrics: Iterable[Metric], keys: Iterable[str]) -> dict[str, str]:
    """For each of these metrics' keys."""
    names: dict[str, str] = {}
    for metric in metrics:
        members = metric.members if isinstance(metric, Collection) else ()
        names |= plain_names(members, [m.name for m in members]) or {
            metric.name: plain_name(metric)
        }
    found = {}
    for key in keys:
        whole, slash, part = (key, "", "") if key in names else key.partition("/")
        usual = names.get(whole, whole) + (f": {part}" if slash else "")
        found[key] = _PARTS.get(whole, {}).get(part, usual)
    return found


def in_a_sentence(name: str) -> str:
    """With no capital, unless it starts with a person's name or an abbreviation."""
    is_kept = re.match(
        r"Brier|Cohen|Dice|Fréchet|Hamming|Hausdorff|Kendall|Matthews|Pearson|Spearman", name
    )
    return name[0].lower() + name[1:] if re.match("[A-Z][a-z]", name) and not is_kept else name
