"""Every registered metric on each kind of data that its base class takes.

A new metric gets its cases from its base class, and fails until it has a reference.
"""

from typing import NamedTuple

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from tests.support import class_references, embedding_references, field_references, other_references
from tests.support.data import DATA, TAGS

REFERENCES = class_references.REFERENCES | other_references.REFERENCES | field_references.REFERENCES
REFERENCES |= embedding_references.REFERENCES
_MULTILABEL = ("multilabel", {"task": "multilabel"})
_TASKS = [("binary", {}), ("multiclass", {}), _MULTILABEL]

# By the name of a base class.
_BY_BASE = {
    "SurfaceMetric": [
        ("masks", {}),
        ("masks", {"spacing": [0.5, 2], "labels": [2, 0], "average": None}),
    ],
    "TokenMetric": [("tokens", {"ignore_class": 0}), ("frames", {"ctc_blank": 0, "end_id": 3})],
    "RiskMetric": [("binary", {}), ("two_units", {})],
    "CountMetric": _TASKS,
    "CurveMetric": _TASKS,
    "DecisionMetric": _TASKS,
    "ScoreMetric": _TASKS,
    "RegressionMetric": [("regression", {}), ("outputs", {"multioutput": "raw_values"})],
    "RankingMetric": [
        ("relevance", {"k": 3}),
        ("right_item", {"k": 2}),
        ("id_lists", {"k": 4, "from_ids": True}),
    ],
    "EntityMetric": [("tags", {"tags": TAGS})],
}
# For metrics that take other data than their base class.
_INSTEAD = {
    "top_k_accuracy": [("multiclass", {"k": 2})],
    "confusion_matrix": _TASKS[:2],
    **dict.fromkeys(
        ("positive_likelihood_ratio", "negative_likelihood_ratio"),
        [("binary", {}), ("multiclass", {"average": "macro"}), _MULTILABEL],
    ),
    "ece": [
        ("binary", {}),
        ("two_units", {"num_bins": 4}),
        ("binary", {"num_bins": 5, "strategy": "quantile"}),
        ("multiclass", {"norm": "max"}),
        _MULTILABEL,
    ],
    **dict.fromkeys(("psnr", "ssim"), [("images", {}), ("images", {"max_value": 2})]),
    "box_map": [("boxes", {"max_samples": 5000}), ("boxes", {"num_classes": 3, "per_class": True})],
    "mask_map": [("objects", {"max_samples": 5000})],
    "pq": [("instances", {}), ("instances", {"iou": 0.75})],
    "box_iou": [("box_pairs", {})],
    "fid": [("features", {})],
    "kid": [("features", {})],
    "crps": [("quantiles", {"alpha": [0.1, 0.5, 0.9]})],
    **dict.fromkeys(("interval_coverage", "interval_width"), [("interval", {})]),
    "mase": [("regression", {"scale": 0.8})],
    "c_index": [("survival", {})],
    "perplexity": [("tags", {})],
    "sequence_accuracy": [("tags", {})],
    "positive_mse": [("signed", {})],
    "tweedie_deviance": [("regression", {"power": power}) for power in (0, 1, 1.5, 2, 3, -1)],
}
_AVERAGES = [{"average": average} for average in ("macro", "micro", "weighted", None)]
# For arguments that change the value.
_BESIDES = {
    "f1": [
        *((data, options) for data in ("binary", "multiclass") for options in _AVERAGES),
        *(("multilabel", {"threshold": 0.5, **o}) for o in [*_AVERAGES, {"average": "samples"}]),
        ("binary", {"threshold": 0.3}),
        ("two_units", {}),
        ("ordinal", {"num_classes": 4}),
        ("multiclass", {"class_id": 2}),
        ("multiclass", {"labels": [3, 1], "average": "micro"}),
        ("multilabel", {"threshold": [0.3, 0.5, 0.6, 0.4]}),
    ],
    "precision": [("multilabel", {"task": "multilabel", "average": "samples", "zero_division": 1})],
    "fbeta": [("multiclass", {"beta": 2}), ("binary", {"beta": 0})],
    "jaccard": [("multiclass", {"labels": [1, 2, 3]})],
    "tversky": [("binary", {"alpha": 0.3, "beta": 0.9})],
    "specificity": [("multiclass", options) for options in _AVERAGES[1:]],
    "mcc": [("two_units", {}), ("multiclass", {"average": None})],
    "balanced_accuracy": [("multiclass", {"average": "macro"}), ("multiclass", {"adjusted": True})],
    "kappa": [
        ("multiclass", {"labels": [3, 0, 2]}),
        ("multiclass", {"labels": [3, 0, 2], "weights": "quadratic"}),
        ("multiclass", {"weights": "linear"}),
        ("ordinal", {"weights": "quadratic", "num_classes": 4}),
        ("binary", {"weights": "quadratic"}),
    ],
    "roc_auc": [
        *(("multiclass", options) for options in _AVERAGES[1:]),
        ("binary", {"max_fpr": 0.2}),
        *(("multiclass", {"multi_class": "ovo", "average": a}) for a in ("macro", "weighted")),
        ("multilabel", {"task": "multilabel", "average": "samples"}),
        ("two_units", {}),
    ],
    "average_precision": [
        ("binary", {"average": None}),
        ("multilabel", {"task": "multilabel", "average": "samples"}),
    ],
    "recall_at_precision": [("binary", {"precision": 0.6})],
    "recall_at_fpr": [("binary", {"fpr": 0.25})],
    "brier": [("two_units", {})],
    "rmse": [("outputs", {}), ("outputs", {"multioutput": [1, 0, 2, 3]})],
    "nrmse": [("outputs", {"normalization": kind}) for kind in ("range", "std")],
    "pinball_loss": [
        ("signed", {"alpha": 0.9}),
        ("quantiles", {"alpha": [0.1, 0.5, 0.9], "multioutput": "raw_values"}),
    ],
    "hausdorff": [("masks", {"percentile": 80})],
    "bleu": [("tokens", {"ignore_class": 0, "max_order": 8})],
    "rouge_n": [("tokens", {"ignore_class": 0, "n": 1, "measure": "recall"})],
    "entity_precision": [("tags", {"tags": TAGS, "strict": True})],
    "smape": [("signed", {})],
    "r2": [("outputs", {"multioutput": "variance_weighted"})],
    "mrr": [("relevance", {}), ("right_item", {})],
    "mean_ap": [("relevance", {}), ("right_item", {}), ("relevance", {"k": "r"})],
    "precision_at_k": [("relevance", {"k": "r"})],
    "ndcg": [
        ("relevance", {}),
        ("right_item", {}),
        ("relevance", {"gain": "exponential"}),
        ("relevance", {"k": [2, 4]}),
    ],
    "d2_pinball": [("signed", {"alpha": 0.8})],
    "d2_tweedie": [("regression", {"power": 1.5})],
    "entity_f1": [("tags", {"tags": TAGS, "average": average}) for average in ("macro", None)],
}


class Case(NamedTuple):
    key: str
    data: str
    options: dict

    def __str__(self):
        shown = [f"{name}={value}" for name, value in self.options.items() if name != "tags"]
        return "-".join([self.key, self.data, *shown])

    @property
    def arrays(self):
        return DATA[self.data]

    def metric(self, **more):
        metric = registry.classes[self.key](**self.options | more)
        return kme.Transformed(metric, *self._transforms) if self._transforms else metric

    @property
    def _transforms(self):
        as_dicts = embedding_references.true_objects, embedding_references.found_objects
        return as_dicts if self.data == "objects" else ()

    def function(self, *arrays, **more):
        given = [f(x) for f, x in zip(self._transforms, arrays, strict=False)] or arrays
        return getattr(kme, self.key)(*given, **self.options | more)

    def headline(self, values):
        """What the function gives, of a metric that has parts beside it."""
        return values[0] if self.key in ("box_map", "mask_map", "pq") else values

    def expected(self, rows=slice(None), weights=None):
        y_true, y_pred = self.arrays
        return REFERENCES[self.key](y_true[rows], y_pred[rows], weights, **self.options)


def cases_of(key):
    bases = {base.__name__ for base in registry.classes[key].__mro__}
    by_base = (cases for base, cases in _BY_BASE.items() if base in bases)
    found = _INSTEAD.get(key) or next(by_base, [])
    return [Case(key, *case) for case in (*found, *_BESIDES.get(key, []))]


CASES = [case for key in registry.classes for case in cases_of(key)]
# One case for each metric, taking turns over the kinds of data.
ONE_EACH = [
    cases[index % len(cases)]
    for index, key in enumerate(registry.classes)
    if (cases := cases_of(key))
]
