"""The strings that name our metrics: keys, scikit-learn's scorers, and cut-offs as in "ndcg@10"."""

import dataclasses
import difflib
import json
from typing import Any

from keras_metrics_ext.core import registry
from keras_metrics_ext.core.other_names import our_metric_for
from keras_metrics_ext.core.registry import MetricFunction

# For each of scikit-learn's scorer names: our string, and its arguments.
_SCORERS: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        f"{key}_{average}": (key, {"average": average})
        for key in ("f1", "precision", "recall", "jaccard")
        for average in ("macro", "micro", "weighted", "samples")
    },
    **{
        f"roc_auc_{pairing}{ending}": ("roc_auc", {"multi_class": pairing, "average": average})
        for pairing in ("ovr", "ovo")
        for ending, average in (("", "macro"), ("_weighted", "weighted"))
    },
    "matthews_corrcoef": ("mcc", {}),
    "d2_absolute_error_score": ("d2_absolute_error", {}),
    "d2_brier_score": ("d2_brier", {}),
    "d2_log_loss_score": ("d2_log_loss", {}),
}
_BEFORE_A_CUT_OFF = {"map": "mean_ap", "precision": "precision_at_k", "recall": "recall_at_k"}


def meaning_of(text: str) -> tuple[MetricFunction, dict[str, Any]] | None:
    """Return the function that a string names, and the arguments that it sets."""
    key, options = _SCORERS.get(text, (text, {}))
    key, at, cut_off = key.partition("@")
    function = registry.strings.get(_BEFORE_A_CUT_OFF.get(key, key) if at else key)
    function = function or registry.keras_spellings.get(text)
    if function is None or not at:
        return (function, options) if function else None
    takes_k = any(field.name == "k" for field in dataclasses.fields(function.metric_class))
    if not (takes_k and (cut_off.isdecimal() or cut_off == "r")):
        return None
    return function, {"k": int(cut_off) if cut_off.isdecimal() else cut_off}


def nearest_names(text: str) -> str:
    """Suggest names for a string that names no metric, in a sentence that may be empty."""
    if ours := our_metric_for(text):
        return f"Did you mean {ours}?"
    known = [*registry.strings, *_SCORERS]
    found = difflib.get_close_matches(text.lower().removeprefix("neg_"), known, 3)
    return f"Did you mean {' or '.join(map(json.dumps, found))}?" if found else ""
