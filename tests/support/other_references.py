"""Independent values for the regression, ranking and sequence metrics."""

import numpy as np
from scipy import stats
from seqscore.encoding import get_encoding
from sklearn import metrics as sk


def _from_sklearn(function, **fixed):
    def reference(y_true, y_pred, weights, **options):
        arrays = y_true.astype("float64"), y_pred.astype("float64")
        return function(*arrays, sample_weight=weights, **(fixed | options))

    return reference


def _by_column(function):
    def reference(y_true, y_pred, weights, multioutput="uniform_average", **options):
        weights = np.ones(len(y_true)) if weights is None else weights.astype("float64")
        true, pred = (x.reshape(len(x), -1).T.astype("float64") for x in (y_true, y_pred))
        values = [function(a, b, weights, **options) for a, b in zip(true, pred, strict=True)]
        return np.array(values) if multioutput == "raw_values" else np.mean(values)

    return reference


def _repeated(function):
    """For references with no weights: whole numbers stand for repeats."""

    def on_column(true, pred, weights, max_samples=None):
        assert (weights % 1 == 0).all()
        return function(*(np.repeat(x, weights.astype(int)) for x in (true, pred)))

    return _by_column(on_column)


def _nrmse(true, pred, weights, normalization="mean"):
    scales = {
        "mean": np.average(true, weights=weights),
        "range": np.ptp(true[weights > 0]),
        "std": np.sqrt(np.cov(true, aweights=weights, ddof=0)),
    }
    return sk.root_mean_squared_error(true, pred, sample_weight=weights) / scales[normalization]


def _pearson(true, pred, weights):
    if (weights == 1).all():
        return stats.pearsonr(true, pred).statistic
    covariance = np.cov(true, pred, aweights=weights)
    return covariance[0, 1] / np.sqrt(covariance.diagonal().prod())


def concordance(true, pred, weights=None):
    covariance = np.cov(true, pred, aweights=weights, ddof=0)
    return (
        2 * covariance[0, 1] / (covariance.trace() + np.average(true - pred, weights=weights) ** 2)
    )


def _per_query(function):
    """`function` gets one query's relevance and scores, with the relevant last in each tie."""

    def reference(y_true, y_pred, weights, **options):
        if isinstance(options.get("k"), list):
            return np.array([reference(y_true, y_pred, weights, k=k) for k in options["k"]])
        if options.pop("gain", None) == "exponential":
            y_true = 2.0**y_true - 1
        relevance = y_true if y_true.ndim == 2 else np.eye(y_pred.shape[1])[y_true]
        values = []
        for gains, scores in zip(relevance, y_pred, strict=True):
            order = np.lexsort((gains, -scores))
            values.append(function(gains[order], scores[order], **options) if gains.any() else 0)
        return np.average(values, weights=weights)

    return reference


def _mean_ap(gains, scores, k=None):
    if k is None:
        return sk.average_precision_score(gains > 0, scores)
    hits = gains[:k] > 0
    precisions = [hits[scores[:k] >= score].mean() for score in scores[:k][hits]]
    return sum(precisions) / min(k, (gains > 0).sum())


def conll_spans(tags, encoding="BIO", strict=False):
    """The entities that seqscore reads, after the repair that the CoNLL scorer makes."""
    scheme = get_encoding(encoding)
    tags = (
        scheme.repair_labels(tags, "discard" if strict else "conlleval")
        if encoding == "BIO"
        else tags
    )
    return {(m.type, m.span.start, m.span.end) for m in scheme.decode_labels(tags)}


def conll_counts(true_sentences, predicted_sentences, weights=None, encoding="BIO", strict=False):
    """tp, fp and fn for each entity type, in alphabetical order."""
    counts = {}
    for index, pair in enumerate(zip(true_sentences, predicted_sentences, strict=True)):
        true, predicted = (conll_spans(list(tags), encoding, strict) for tags in pair)
        for cell, spans in enumerate((true & predicted, predicted - true, true - predicted)):
            for kind, *_ in spans:
                counts.setdefault(kind, np.zeros(3))[cell] += (
                    1 if weights is None else weights[index]
                )
    return np.array([counts[kind] for kind in sorted(counts)]).T


def _of_entities(formula):
    def reference(y_true, y_pred, weights, tags, average="micro", strict=False):
        names = np.array(tags, object)
        cells = conll_counts(names[y_true], names[y_pred.argmax(-1)], weights, strict=strict)
        values = formula(*(cells.sum(1) if average == "micro" else cells))
        return values.mean() if average == "macro" else values

    return reference


def _pinball(y_true, y_pred, weights, alpha=0.5, **options):
    loss = _from_sklearn(sk.mean_pinball_loss)
    if np.ndim(alpha):
        return np.array(
            [loss(y_true, y, weights, alpha=a) for y, a in zip(y_pred.T, alpha, strict=True)]
        )
    return loss(y_true, y_pred, weights, alpha=alpha, **options)


def _positive_mse(y_true, y_pred, weights):
    kept = y_true > 0
    return sk.mean_squared_error(
        y_true[kept], y_pred[kept], sample_weight=None if weights is None else weights[kept]
    )


REFERENCES = {
    "mae": _from_sklearn(sk.mean_absolute_error),
    "mse": _from_sklearn(sk.mean_squared_error),
    "rmse": _from_sklearn(sk.root_mean_squared_error),
    "rmsle": _from_sklearn(sk.root_mean_squared_log_error),
    "pinball_loss": _pinball,
    "crps": lambda y, p, w, alpha: 2 * _pinball(y, p, w, alpha).mean(),
    "interval_coverage": lambda y, p, w: np.average((p[:, 0] <= y) & (y <= p[:, 1]), weights=w),
    "interval_width": lambda y, p, w: np.average(np.ptp(p, axis=1), weights=w),
    "mase": lambda y, p, w, scale: sk.mean_absolute_error(y, p, sample_weight=w) / scale,
    "mape": _from_sklearn(sk.mean_absolute_percentage_error),
    "tweedie_deviance": _from_sklearn(sk.mean_tweedie_deviance),
    "r2": _from_sklearn(sk.r2_score),
    "explained_variance": _from_sklearn(sk.explained_variance_score),
    "median_absolute_error": _from_sklearn(sk.median_absolute_error),
    "d2_pinball": _from_sklearn(sk.d2_pinball_score),
    "d2_tweedie": _by_column(lambda y, p, w, **o: sk.d2_tweedie_score(y, p, sample_weight=w, **o)),
    "nrmse": _by_column(_nrmse),
    "bias": _by_column(lambda y, p, w: np.average(p - y, weights=w)),
    "max_error": _by_column(lambda y, p, w: sk.max_error(y[w > 0], p[w > 0])),
    "wape": _by_column(lambda y, p, w: w @ abs(y - p) / (w @ abs(y))),
    "smape": _by_column(
        lambda y, p, w: np.average(np.nan_to_num(abs(y - p) / ((abs(y) + abs(p)) / 2)), weights=w)
    ),
    "positive_mse": _positive_mse,
    "pearson": _by_column(_pearson),
    "concordance": _by_column(concordance),
    "spearman": _repeated(lambda y, p: stats.spearmanr(y, p).statistic),
    "kendall_tau": _repeated(lambda y, p: stats.kendalltau(y, p).statistic),
    "ndcg": _per_query(lambda gains, scores, k=None: sk.ndcg_score([gains], [scores], k=k)),
    "mrr": _per_query(lambda gains, _, k=None: gains[:k].any() / (np.argmax(gains > 0) + 1)),
    "mean_ap": _per_query(_mean_ap),
    "precision_at_k": _per_query(lambda gains, _, k=10: (gains[:k] > 0).sum() / k),
    "recall_at_k": _per_query(lambda gains, _, k=10: (gains[:k] > 0).sum() / (gains > 0).sum()),
    "hit_rate": _per_query(lambda gains, _, k=10: float(gains[:k].any())),
    "entity_f1": _of_entities(lambda tp, fp, fn: 2 * tp / (2 * tp + fp + fn)),
    "entity_precision": _of_entities(lambda tp, fp, fn: tp / (tp + fp)),
    "entity_recall": _of_entities(lambda tp, fp, fn: tp / (tp + fn)),
    "sequence_accuracy": lambda y, p, w: sk.accuracy_score(
        (y == p.argmax(-1)).all(1), np.ones(len(y), bool), sample_weight=w
    ),
}
