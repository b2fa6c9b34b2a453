"""Each wrapper around each kind of statistic, and the nestings, with their references."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from tests.support.cases import REFERENCES, Case
from tests.support.data import DATA, ITEMS, TAGS, N
from tests.support.embedding_references import catalog, neighbors
from tests.support.users_module import Unchanged, doubled

GROUP_IDS = np.arange(N) % 3
QUERY_IDS = 10**9 + np.arange(N) * 7 % 11
X = {"group": GROUP_IDS, "query": QUERY_IDS}
NAMES = ["a", "b", "c"]

# One case for each kind of statistic.
KINDS = [
    Case("f1", "binary", {}),
    Case("mcc", "multiclass", {}),
    Case("recall", "multilabel", {"task": "multilabel", "average": None}),
    Case("kappa", "ordinal", {"weights": "quadratic", "num_classes": 4}),
    Case("confusion_matrix", "multiclass", {}),
    Case("roc_auc", "multiclass", {"max_samples": 200}),
    Case("average_precision", "binary", {"num_bins": 2048}),
    Case("ece", "binary", {}),
    Case("rmse", "outputs", {"multioutput": "raw_values"}),
    Case("r2", "regression", {}),
    Case("nrmse", "outputs", {"normalization": "range"}),
    Case("spearman", "regression", {"max_samples": 200}),
    Case("ndcg", "relevance", {"k": 3}),
    Case("entity_f1", "tags", {"tags": TAGS}),
    Case("hausdorff", "masks", {"percentile": 95}),
    Case("ssim", "images", {}),
    Case("box_map", "boxes", {"max_samples": 5000}),
    Case("bleu", "tokens", {"ignore_class": 0}),
    Case("c_index", "survival", {"max_samples": 200}),
    Case("kid", "features", {}),
    Case("pq", "instances", {}),
]
KINDS = [case for case in KINDS if case.key in registry.classes]


class Wrapped(NamedTuple):
    label: str
    data: str
    # Both take a name. `expected` also takes the rows that count, and gives values by key.
    make: Callable
    expected: Callable

    def __str__(self):
        return self.label

    @property
    def arrays(self):
        return DATA[self.data]


def by_key(name, value):
    if np.size(value) == 3:
        return dict(zip((name, f"{name}/f1", f"{name}/iou"), value, strict=True))
    if np.size(value) == 12:  # COCO's numbers.
        return {name: value[0], f"{name}/ap50": value[1], f"{name}/ar100": value[8]}
    return {f"{name}/{i}": x for i, x in enumerate(value)} if np.ndim(value) else {name: value}


def _plain(case):
    return lambda name, rows: by_key(name, case.expected(rows))


def _grouped(case):
    def expected(name, rows):
        groups = [by_key(name, case.expected(rows[GROUP_IDS[rows] == g])) for g in range(3)]
        values = by_key(name, case.expected(rows))
        for key in list(values):
            own = [group[key] for group in groups]
            values |= {f"{key}/{label}": x for label, x in zip(NAMES, own, strict=True)}
            values[f"{key}/worst"] = max(own) if case.metric().direction == "min" else min(own)
            values[f"{key}/gap"] = np.ptp(own)
        return values

    return expected


def _by_group(metric):
    return kme.ByGroup(metric, "group", NAMES)


def _resampled(metric):
    return kme.Bootstrap(metric, replicates=8, seed=0)


def _around(case):
    def wrapped(label, wrap, expected):
        return Wrapped(
            f"{label}-{case}", case.data, lambda name: wrap(case.metric(name=name)), expected(case)
        )

    yield wrapped("Bootstrap", _resampled, _plain)
    yield wrapped("ByGroup", _by_group, _grouped)
    if not any(statistic.keeps_rows for statistic in case.metric()._statistics):
        yield wrapped("Recent", lambda m: kme.Recent(m, 20, name=m.name), _plain)
    if case.key in ("f1", "roc_auc"):
        yield wrapped("InputWrapper", Unchanged, _plain)
    yield wrapped("Bootstrap-ByGroup", lambda m: _resampled(_by_group(m)), _grouped)
    yield wrapped(
        "Collection-ValidationOnly-Transformed",
        lambda m: kme.Collection([kme.ValidationOnly(kme.Transformed(m))], name=f"{m.name}_all"),
        _plain,
    )


def _per_query(key, **options):
    def expected(name, rows):
        y_true, y_pred = DATA["binary"]
        # A row that is repeated weighs more, and is still one item.
        queries = [
            np.unique(rows[QUERY_IDS[rows] == query]) for query in np.unique(QUERY_IDS[rows])
        ]
        if key == "roc_auc":
            queries = [
                rows[QUERY_IDS[rows] == QUERY_IDS[q[0]]] for q in queries if np.ptp(y_true[q])
            ]
            values = [REFERENCES[key](y_true[q], y_pred[q], None) for q in queries]
        else:
            # scikit-learn wants two items, so each list ends with one that changes nothing.
            lists = [(np.append(y_true[q], 0), np.append(y_pred[q], -1)) for q in queries]
            values = [REFERENCES[key](y[None], p[None], None, **options) for y, p in lists]
        weights = [np.bincount(rows)[q].max() for q in queries]
        return {name: np.average(values, weights=weights)}

    def make(name):
        metric = getattr(kme, key).metric_class(**options)
        return kme.PerQuery(metric, "query", name=name, max_samples=200)

    return Wrapped(f"PerQuery-{key}", "binary", make, expected)


def _per_example(label, data, metric, score):
    def expected(name, rows):
        values = [score(*(x[row] for x in DATA[data])) for row in rows]
        return {name: np.nanmean(np.nanmean(values, axis=0))}

    return Wrapped(
        f"PerExample-{label}", data, lambda name: kme.PerExample(metric(), name=name), expected
    )


def _dice_by_class(y_true, y_pred):
    true, chosen = (np.eye(5)[x] for x in (y_true, y_pred.argmax(-1)))
    with np.errstate(invalid="ignore"):
        return 2 * (true * chosen).sum(0) / (true + chosen).sum(0)


def _auc_by_class(y_true, y_pred):
    pairs = [(y_true == k, y_pred[:, k : k + 1]) for k in range(5)]
    return [REFERENCES["roc_auc"](t, p, None) if 0 < t.sum() < len(t) else np.nan for t, p in pairs]


def _of_row(key, **options):
    return lambda y_true, y_pred: REFERENCES[key](y_true, y_pred, None, **options)


def _pooled(cls, **options):
    return lambda: cls(multioutput="pooled", **options)


def _best_f1(name, rows):
    y_true, y_pred = (x[rows] for x in DATA["binary"])
    return {
        name: max(REFERENCES["f1"](y_true, y_pred, None, threshold=t) for t in np.unique(y_pred))
    }


def _catalog(name, rows):
    return {name: catalog("ndcg", *(x[rows] for x in DATA["embeddings"]), ITEMS, k=4)}


def _neighbors(name, rows):
    """A row that is repeated weighs more, and is still one item. A group searches all."""
    items, weights = np.unique(rows, return_counts=True)
    arrays = [x[items] for x in DATA["embeddings"]]
    masks = {name: 1} | {f"{name}/{g}": GROUP_IDS[items] == i for i, g in enumerate(NAMES)}
    return {k: neighbors("mean_ap", *arrays, weights=weights * m, k="r") for k, m in masks.items()}


def _map_at_r(name):
    return kme.Neighbors(kme.MeanAveragePrecision("r"), name=name, max_samples=200)


_APART = [
    Wrapped(
        "Catalog", "embeddings", lambda name: kme.Catalog(kme.NDCG(4), ITEMS, name=name), _catalog
    ),
    _per_query("ndcg", k=3),
    _per_query("roc_auc"),
    _per_example("dice", "tags", kme.Dice, _dice_by_class),
    _per_example("roc_auc", "tags", kme.ROCAUC, _auc_by_class),
    _per_example("accuracy", "tags", kme.Accuracy, _of_row("accuracy")),
    _per_example("rmse", "outputs", _pooled(kme.RootMeanSquaredError), _of_row("rmse")),
    _per_example(
        "concordance", "outputs", _pooled(kme.ConcordanceCorrelation), _of_row("concordance")
    ),
    _per_example("max_error", "outputs", _pooled(kme.MaxError), _of_row("max_error")),
    Wrapped(
        "BestThreshold",
        "binary",
        lambda name: kme.BestThreshold("f1", name=name, max_samples=200),
        _best_f1,
    ),
    Wrapped(
        "Transformed",
        "regression",
        lambda name: kme.Transformed(kme.mae, doubled, doubled, name=name),
        lambda name, rows: {name: 2 * Case("mae", "regression", {}).expected(rows)},
    ),
]


def _nested(inner):
    def expected(name, rows):
        groups = {
            f"{name}/{g}": inner.expected(name, rows[GROUP_IDS[rows] == i])[name]
            for i, g in enumerate(NAMES)
        }
        return inner.expected(name, rows) | groups

    return Wrapped(
        f"Bootstrap-ByGroup-{inner}",
        inner.data,
        lambda name: _resampled(_by_group(inner.make(name))),
        expected,
    )


WRAPPED = [*(w for case in KINDS for w in _around(case)), *_APART, *map(_nested, _APART)]
WRAPPED += [
    *_around(Case("fid", "features", {})),
    Wrapped("Neighbors", "embeddings", _map_at_r, lambda n, rows: {n: _neighbors(n, rows)[n]}),
    Wrapped(
        "Bootstrap-ByGroup-Neighbors",
        "embeddings",
        lambda name: _resampled(_by_group(_map_at_r(name))),
        _neighbors,
    ),
]
# These hold each wrapper, and compile in a third of the time.
NESTED = [case for case in WRAPPED if case.label.startswith(("Bootstrap-ByGroup", "Collection"))]


def sizes_behind(expected):
    """For each key, the size that its error is held against: a gap is a difference of values."""
    return [abs(expected[key.removesuffix("/gap")]) for key in expected]
