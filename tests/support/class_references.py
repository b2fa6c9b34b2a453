"""Independent values for the classification metrics: scikit-learn, SciPy or float64 NumPy.

Each reference takes `(y_true, y_pred, weights, **options)` as the metric does.
"""

import numpy as np
from scipy import optimize, stats
from sklearn import calibration
from sklearn import metrics as sk


def decisions(y_true, y_pred, task=None, threshold=None, num_classes=None):
    if num_classes:
        return y_true, np.clip(np.round(y_pred[:, 0]), 0, num_classes - 1).astype(int)
    if y_pred.shape[-1] == 1:
        return y_true, (y_pred[:, 0] > (threshold or 0.5)).astype(int)
    if task == "multilabel" or threshold is not None:
        return y_true, (y_pred > np.asarray(threshold or 0.5)).astype(int)
    return y_true, y_pred.argmax(-1)


def _on_decisions(function):
    def reference(
        y_true, y_pred, weights, /, task=None, threshold=None, num_classes=None, **options
    ):
        true, chosen = decisions(y_true, y_pred, task, threshold, num_classes)
        return function(true, chosen, sample_weight=weights, **options)

    return reference


def _default_average(y_true, many="macro"):
    return "binary" if y_true.ndim == 1 and y_true.max() < 2 else many


def averaged(function, **fixed):
    def on_labels(true, chosen, class_id=None, **options):
        if class_id is not None:
            options |= {"labels": [class_id], "average": "macro"}
        defaults = {"average": _default_average(true), "zero_division": 0}
        return function(true, chosen, **(defaults | fixed | options))

    return _on_decisions(on_labels)


def of_cells(formula, many="macro"):
    def on_labels(true, chosen, sample_weight, average="auto", **options):
        tn, fp, fn, tp = (
            sk.multilabel_confusion_matrix(true, chosen, sample_weight=sample_weight)
            .reshape(-1, 4)
            .T.astype("float64")
        )
        average = _default_average(true, many) if average == "auto" else average
        if average == "micro":
            return formula(tp.sum(), fp.sum(), fn.sum(), tn.sum(), **options)
        values = formula(tp, fp, fn, tn, **options)
        if average in ("binary", None):
            return values[1] if average else values
        return np.average(values, weights=tp + fn if average == "weighted" else None)

    return _on_decisions(on_labels)


def overall(function):
    """scikit-learn's multi-class function, or its binary one for each label or class."""

    def on_labels(true, chosen, average="auto", **options):
        if true.ndim == 1 and average == "auto":
            return function(true, chosen, **options)
        if true.ndim == 1:
            true, chosen = (np.eye(true.max() + 1)[x] for x in (true, chosen))
        values = [function(a, b, **options) for a, b in zip(true.T, chosen.T, strict=True)]
        return np.array(values) if average is None else np.mean(values)

    return _on_decisions(on_labels)


def _likelihood_ratio(index):
    return overall(lambda *labels, **options: sk.class_likelihood_ratios(*labels, **options)[index])


def of_scores(function):
    """A binary function of scores, for each class against the rest."""

    def reference(
        y_true,
        y_pred,
        weights,
        task=None,
        average="auto",
        num_bins=None,
        max_samples=None,
        **options,
    ):
        weights = np.ones(len(y_true)) if weights is None else weights.astype("float64")
        if options.get("multi_class") == "ovo":  # scikit-learn takes no weights here.
            assert (weights % 1 == 0).all()
            pair = (np.repeat(x, weights.astype(int), axis=0) for x in (y_true, y_pred))
            return function(*pair, average=average, **options)
        if average == "samples":
            is_defined = y_true.any(1) & (~y_true.all(1) | (function is sk.average_precision_score))
            values = [
                function(*row) for row in zip(y_true[is_defined], y_pred[is_defined], strict=True)
            ]
            return np.average(values, weights=weights[is_defined])
        if y_pred.shape[1] <= 2 and average == "auto":
            return function(y_true, y_pred[:, -1], sample_weight=weights, **options)
        y_pred = np.hstack([1 - y_pred, y_pred]) if y_pred.shape[1] == 1 else y_pred
        flags = y_true if task == "multilabel" else np.eye(y_pred.shape[1], dtype=int)[y_true]
        if average == "micro":
            repeated = np.repeat(weights, flags.shape[1])
            return function(flags.ravel(), y_pred.ravel(), sample_weight=repeated, **options)
        values = [
            function(a, b, sample_weight=weights, **options)
            for a, b in zip(flags.T, y_pred.T, strict=True)
        ]
        if average is None:
            return np.array(values)
        return np.average(values, weights=weights @ flags if average == "weighted" else None)

    return reference


def _eer(y_true, scores, sample_weight):
    fpr, tpr, _ = sk.roc_curve(y_true, scores, sample_weight=sample_weight)
    along = np.arange(len(fpr))
    crossing = optimize.brentq(lambda at: np.interp(at, along, fpr + tpr - 1), 0, along[-1])
    return np.interp(crossing, along, fpr)


def _ks(y_true, scores, sample_weight):
    if (sample_weight == 1).all():
        return stats.ks_2samp(scores[y_true == 1], scores[y_true == 0]).statistic
    fpr, tpr, _ = sk.roc_curve(y_true, scores, sample_weight=sample_weight)
    return np.abs(tpr - fpr).max()


def _recall_at_precision(y_true, scores, sample_weight, precision=0.9):
    precisions, recalls, _ = sk.precision_recall_curve(y_true, scores, sample_weight=sample_weight)
    return recalls[precisions >= precision].max()


def _precision_at_recall(y_true, scores, sample_weight, recall=0.9):
    precisions, recalls, _ = sk.precision_recall_curve(y_true, scores, sample_weight=sample_weight)
    return precisions[recalls >= recall].max()


def _recall_at_fpr(y_true, scores, sample_weight, fpr=0.01):
    rates, recalls, _ = sk.roc_curve(
        y_true, scores, sample_weight=sample_weight, drop_intermediate=False
    )
    return recalls[rates <= fpr].max()


def _specificity_at_sensitivity(y_true, scores, sample_weight, sensitivity=0.9):
    rates, recalls, _ = sk.roc_curve(
        y_true, scores, sample_weight=sample_weight, drop_intermediate=False
    )
    return 1 - rates[recalls >= sensitivity].min()


def _of_probabilities(function):
    def reference(y_true, y_pred, weights, task=None):
        if weights is not None and y_pred.ndim == 3:
            weights = np.repeat(weights, y_pred.shape[1])
        if task == "multilabel":
            return of_scores(function)(y_true, y_pred, weights, task)
        return function(
            y_true.ravel(), y_pred.reshape(y_true.size, -1).squeeze(), sample_weight=weights
        )

    return reference


def _ece(y_true, y_pred, weights, num_bins=15, norm="mean", task=None, strategy="uniform"):
    if strategy == "quantile":
        true, scores = (
            np.repeat(x, 1 if weights is None else weights) for x in (y_true, y_pred[:, 0])
        )
        gaps = np.subtract(
            *calibration.calibration_curve(true, scores, n_bins=num_bins, strategy=strategy)
        )
        edges = np.percentile(scores, np.linspace(0, 100, num_bins + 1))[1:-1]
        return np.average(
            abs(gaps), weights=np.unique(np.searchsorted(edges, scores), return_counts=True)[1]
        )
    confidence, outcome = y_pred[:, -1], y_true
    if task == "multilabel":
        confidence, outcome = y_pred.ravel(), y_true.ravel()
        weights = None if weights is None else np.repeat(weights, y_pred.shape[1])
    elif y_pred.shape[1] > 2:
        confidence, outcome = y_pred.max(1), y_pred.argmax(1) == y_true
    bins = np.digitize(confidence, np.linspace(0, 1, num_bins + 1)[1:-1], right=True)
    mass = np.bincount(bins, weights)
    if weights is None:
        gaps = np.subtract(*calibration.calibration_curve(outcome, confidence, n_bins=num_bins))
    else:
        gaps = np.bincount(bins, weights * (outcome - confidence))[mass > 0] / mass[mass > 0]
    return np.abs(gaps).max() if norm == "max" else np.average(np.abs(gaps), weights=mass[mass > 0])


def _tversky(tp, fp, fn, tn, alpha=0.5, beta=0.5):
    return tp / (tp + alpha * fp + beta * fn)


def _prevalence_threshold(tp, fp, fn, tn):
    tpr, tnr = tp / (tp + fn), tn / (tn + fp)
    return (np.sqrt(tpr * (1 - tnr)) + tnr - 1) / (tpr + tnr - 1)


REFERENCES = {
    "f1": averaged(sk.f1_score),
    "dice": averaged(sk.f1_score),
    "fbeta": averaged(sk.fbeta_score, beta=1),
    "precision": averaged(sk.precision_score),
    "recall": averaged(sk.recall_score),
    "jaccard": averaged(sk.jaccard_score),
    "tversky": of_cells(_tversky),
    "fowlkes_mallows": of_cells(lambda tp, fp, fn, tn: tp / np.sqrt((tp + fp) * (tp + fn))),
    "accuracy": _on_decisions(sk.accuracy_score),
    "confusion_matrix": _on_decisions(sk.accuracy_score),
    "hamming_loss": _on_decisions(sk.hamming_loss),
    "top_k_accuracy": lambda y, p, w, k: sk.top_k_accuracy_score(y, p, k=k, sample_weight=w),
    "balanced_accuracy": overall(sk.balanced_accuracy_score),
    "mcc": overall(sk.matthews_corrcoef),
    "kappa": overall(sk.cohen_kappa_score),
    "specificity": of_cells(lambda tp, fp, fn, tn: tn / (tn + fp)),
    "npv": of_cells(lambda tp, fp, fn, tn: tn / (tn + fn)),
    "fpr": of_cells(lambda tp, fp, fn, tn: 1 - tn / (tn + fp)),
    "fnr": of_cells(lambda tp, fp, fn, tn: 1 - tp / (tp + fn)),
    "fdr": of_cells(lambda tp, fp, fn, tn: 1 - tp / (tp + fp)),
    "false_omission_rate": of_cells(lambda tp, fp, fn, tn: 1 - tn / (tn + fn)),
    "informedness": of_cells(lambda tp, fp, fn, tn: tp / (tp + fn) + tn / (tn + fp) - 1),
    "markedness": of_cells(lambda tp, fp, fn, tn: tp / (tp + fp) + tn / (tn + fn) - 1),
    "geometric_mean": of_cells(
        lambda tp, fp, fn, tn: stats.gmean([tp / (tp + fn), tn / (tn + fp)])
    ),
    "positive_likelihood_ratio": _likelihood_ratio(0),
    "negative_likelihood_ratio": _likelihood_ratio(1),
    "diagnostic_odds_ratio": of_cells(lambda tp, fp, fn, tn: tp * tn / (fp * fn)),
    "prevalence": of_cells(lambda tp, fp, fn, tn: (tp + fn) / (tp + fp + fn + tn)),
    "prevalence_threshold": of_cells(_prevalence_threshold),
    "predicted_positive_rate": of_cells(lambda tp, fp, fn, tn: (tp + fp) / (tp + fp + fn + tn)),
    "true_positives": of_cells(lambda tp, fp, fn, tn: tp, "micro"),
    "false_positives": of_cells(lambda tp, fp, fn, tn: fp, "micro"),
    "false_negatives": of_cells(lambda tp, fp, fn, tn: fn, "micro"),
    "true_negatives": of_cells(lambda tp, fp, fn, tn: tn, "micro"),
    "roc_auc": of_scores(sk.roc_auc_score),
    "average_precision": of_scores(sk.average_precision_score),
    "eer": of_scores(_eer),
    "ks": of_scores(_ks),
    "recall_at_precision": of_scores(_recall_at_precision),
    "precision_at_recall": of_scores(_precision_at_recall),
    "recall_at_fpr": of_scores(_recall_at_fpr),
    "specificity_at_sensitivity": of_scores(_specificity_at_sensitivity),
    "brier": _of_probabilities(sk.brier_score_loss),
    "log_loss": _of_probabilities(sk.log_loss),
    "perplexity": lambda *inputs: np.exp(_of_probabilities(sk.log_loss)(*inputs)),
    "d2_log_loss": _of_probabilities(sk.d2_log_loss_score),
    "d2_brier": _of_probabilities(sk.d2_brier_score),
    "ece": _ece,
}
