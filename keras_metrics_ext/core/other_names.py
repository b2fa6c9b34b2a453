"""Other libraries' names for our metrics and arguments, where the spelling is not similar."""

import difflib
import re

_METRICS = {
    ("auc", "auroc", "aucroc", "rocauc"): '`ROCAUC()`, or "roc_auc"',
    ("prauc", "aucpr", "auprc", "ap"): '`AveragePrecision()`, or "average_precision"',
    ("f1score", "fscore", "fmeasure"): '`F1Score()`, or "f1"',
    ("f2", "f2score"): "`FBetaScore(beta=2)`",
    ("f05", "f05score"): "`FBetaScore(beta=0.5)`",
    ("cohenkappa", "cohenskappa"): '`CohenKappa()`, or "kappa"',
    ("matthews", "matthewscorrcoef", "matthewscorrelationcoefficient"): (
        '`MatthewsCorrelation()`, or "mcc"'
    ),
    ("sensitivity", "tpr"): '`Recall()`, or "recall"',
    ("meaniou", "miou", "onehotmeaniou"): '`Jaccard(average="macro")`, or "macro_iou"',
    ("iou", "binaryiou", "onehotiou", "jaccardindex"): '`Jaccard()`, or "iou"',
    ("map",): '"mean_ap" for rankings, or "box_map" for detections',
    ("rsquared", "rsquare"): '`R2Score()`, or "r2"',
    ("perclassaccuracy", "classaccuracy", "classwiseaccuracy", "meanclassaccuracy"): (
        '`Recall(average=None)` for each class, or "balanced_accuracy" for their mean'
    ),
    ("binaryaccuracy", "categoricalaccuracy", "sparsecategoricalaccuracy"): "`Accuracy()`",
    ("topkcategoricalaccuracy", "sparsetopkcategoricalaccuracy"): "`TopKAccuracy(k)`",
    ("sensitivityatspecificity",): "`RecallAtFPR(1 - specificity)`",
}
_BY_NAME = {name: ours for names, ours in _METRICS.items() for name in names}
# For each argument of another library: our argument that replaces it, and the advice.
_ARGUMENTS = {
    "ignore_index": ("ignore_class", "`ignore_class=`"),
    "mask_token_id": ("ignore_class", "`ignore_class=`"),
    "multi_label": ("task", '`task="multilabel"`'),
    "multilabel": ("task", '`task="multilabel"`'),
    "num_labels": ("task", '`task="multilabel"`, which reads the number of labels from the shape'),
    "top_k": ("k", "`k=`"),
    "pos_label": ("class_id", "`class_id=`"),
    "target_class_ids": ("labels", "`labels=`"),
    "num_thresholds": ("num_bins", "`num_bins=`, or nothing for the exact value"),
    "weightage": ("weights", "`weights=`"),
    "class_aggregation": ("multioutput", "`multioutput=`"),
    "greater_is_better": ("direction", '`direction="max"` or `"min"`'),
}
_AS_ANOTHER_METRIC = {
    "top_k": "`TopKAccuracy(k=)`, `PrecisionAtK(k=)` or `RecallAtK(k=)`",
    "curve": '`AveragePrecision()` in place of `curve="PR"`',
}


def our_metric_for(name: str) -> str | None:
    """Name our metric for another library's class or string, in any spelling."""
    return _BY_NAME.get(re.sub(r"[^a-z0-9]", "", name.lower().removeprefix("neg_")))


def our_argument_for(name: str, known: list[str]) -> str | None:
    """Name what takes the place of another library's argument, given the arguments we do take."""
    ours, advice = _ARGUMENTS.get(name, (None, None))
    return advice if ours in known else _AS_ANOTHER_METRIC.get(name)


def missing_attribute(name: str, public_names: list[str]) -> AttributeError:
    """Make the error for a name that the package does not have."""
    nearest = [f"`{each}`" for each in difflib.get_close_matches(name, public_names, 1)]
    lead = our_metric_for(name) or next(iter(nearest), None)
    advice = f" Did you mean {lead}?" if lead else ""
    return AttributeError(f"module 'keras_metrics_ext' has no attribute {name!r}.{advice}")
