"""Gives scikit-learn's functions and scorers what they are documented to take.

scikit-learn is never imported here. Whoever holds one of its functions has imported it.
"""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from keras_metrics_ext.backend.types import Direction
from keras_metrics_ext.core import references

# "predictions" is what an estimator's `predict` gives: class ids, or else a regression's values.
Takes: TypeAlias = Literal["ids", "probabilities", "scores", "decisions", "values", "predictions"]

_BY_PARAMETER: dict[str, Takes] = {
    "y_score": "scores",
    "y_proba": "probabilities",
    "y_prob": "probabilities",
    "pred_decision": "decisions",
    "labels_pred": "ids",
    "y2": "ids",
}
# Their `y_score` ranks the columns of each row, which are no classes.
_OF_ROWS = ("dcg_score", "ndcg_score")


def is_scorer(given: Any) -> bool:
    return type(given).__module__.startswith("sklearn.metrics") and hasattr(given, "_score_func")


def _is_own_function(given: Any) -> bool:
    return inspect.isfunction(given) and given.__module__.startswith("sklearn.metrics")


def _taken_by_function(function: Any) -> Takes | None:
    if not _is_own_function(function):
        return None
    second = [*inspect.signature(function).parameters, "", ""][1]
    if function.__name__ in _OF_ROWS or "regression" in function.__module__:
        return "values"
    if "log_loss" in function.__name__:  # Before 1.9, its probabilities were called `y_pred`.
        return "probabilities"
    return "ids" if second == "y_pred" else _BY_PARAMETER.get(second, "values")


def taken_by(given: Any) -> Takes | None:
    """Tell what a function or a scorer of scikit-learn takes. Return None for anything else."""
    if not is_scorer(given):
        return _taken_by_function(given)
    methods, own = np.atleast_1d(given._response_method).tolist(), given._score_func
    if methods == ["predict"]:
        by_function = _taken_by_function(own)
        return "predictions" if not by_function else "values" if by_function == "values" else "ids"
    if "decision_function" not in methods or methods[0] == "predict_proba":
        return "probabilities"
    return "scores" if "predict_proba" in methods else "decisions"


def _built_in_name(scorer: Any) -> str | None:
    metrics = sys.modules["sklearn.metrics"]
    for name in metrics.get_scorer_names():
        other = metrics.get_scorer(name)
        if other._score_func is scorer._score_func and repr(other) == repr(scorer):
            return name
    return None


def name_of(scorer: Any) -> str:
    own = getattr(scorer._score_func, "__name__", "<lambda>")
    return _built_in_name(scorer) or ("neg_" if scorer._sign < 0 else "") + own


def direction_of(given: Any) -> Direction:
    """Follow scikit-learn's rule that a score is maximized, and an error or a loss minimized."""
    if is_scorer(given):
        return "max"
    ending = given.__name__.rpartition("_")[2] if _is_own_function(given) else ""
    is_minimized = ending in ("error", "loss", "deviance")
    return "max" if ending in ("score", "corrcoef") else "min" if is_minimized else None


def saved_scorer(scorer: Any) -> dict[str, Any]:
    if name := _built_in_name(scorer):
        return {"scorer": name}
    return {
        "scorer": references.reference_to(scorer._score_func),
        "greater_is_better": scorer._sign > 0,
        "response_method": np.atleast_1d(scorer._response_method).tolist(),
        "kwargs": scorer._kwargs,
    }


def loaded_scorer(config: Mapping[str, Any]) -> Any:
    if (metrics := sys.modules.get("sklearn.metrics")) is None:
        raise ValueError(
            "The file names a scorer of scikit-learn, and loading imports nothing. Run "
            "`import sklearn.metrics` first."
        )
    if isinstance(config["scorer"], str):
        return metrics.get_scorer(config["scorer"])
    first, *others = config["response_method"]
    return metrics.make_scorer(
        references.resolve(config["scorer"]),
        greater_is_better=config["greater_is_better"],
        response_method=(first, *others) if others else first,
        **config["kwargs"],
    )


@functools.cache
def _stand_in_class(is_classifier: bool) -> type:
    base = sys.modules["sklearn.base"]
    mixin = base.ClassifierMixin if is_classifier else base.RegressorMixin

    def predict(self: Any, x: Any) -> np.ndarray:
        return self.predictions

    def predict_proba(self: Any, x: Any) -> np.ndarray:
        p = self.predictions
        return np.stack([1 - p, p], axis=1) if p.ndim == 1 else p

    def decision_function(self: Any, x: Any) -> np.ndarray:
        return self.predictions

    methods = {each.__name__: each for each in (predict, predict_proba, decision_function)}
    return type("KeptPredictions", (mixin, base.BaseEstimator), methods)


@dataclasses.dataclass(frozen=True)
class Scoring:
    """Calls a function or a scorer as `function(y_true, y_pred, **kwargs)`."""

    given: Callable[..., Any]
    # How many classes the model has; 0 for a regression.
    class_count: int
    is_multilabel: bool

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray, **kwargs: Any) -> Any:
        classes = np.arange(self.class_count)
        if not is_scorer(self.given):
            # Its columns are then known to be those classes, even if the labels lack one.
            is_of_columns = taken_by(self.given) != "ids" and not self.is_multilabel
            has_labels = "labels" in inspect.signature(self.given).parameters
            labels = {"labels": classes} if is_of_columns and has_labels and len(classes) else {}
            return self.given(y_true, y_pred, **labels | kwargs)
        estimator = _stand_in_class(self.class_count > 0)()
        estimator.predictions = y_pred
        estimator.classes_ = [np.arange(2)] * len(classes) if self.is_multilabel else classes
        return self.given(estimator, np.zeros((len(y_true), 1)), y_true, **kwargs)
