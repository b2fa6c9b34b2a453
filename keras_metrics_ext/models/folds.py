"""The predictions of a cross-validation."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from keras_metrics_ext.core.arguments import checked, integer, refusal
from keras_metrics_ext.evaluation.design import Folding
from keras_metrics_ext.evaluation.values import Values
from keras_metrics_ext.inputs.annotated import joined_batches
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.tables import column_names
from keras_metrics_ext.models.predictions import Predictions


def _pooled(parts: list[Any], role: str) -> Any:
    if all(part is None for part in parts):
        return None
    if any(part is None for part in parts):
        raise ValueError(f"Either all folds or none must have `{role}`.")
    if role == "x" and column_names(parts[0]):
        return {
            name: _pooled([part[name] for part in parts], name)
            for name in column_names(parts[0]) or ()
        }
    arrays = [as_array(part) for part in parts]
    return joined_batches([x.toarray() if hasattr(x, "toarray") else x for x in arrays])


class Folds(Predictions):
    """The `Predictions` of each fold of a cross-validation, with methods to score, compare and
    report them.

    A value is the mean over the folds. Intervals and verdicts are by Nadeau and Bengio's corrected
    t, which allows for the folds' shared training data. Pictures are of all folds' rows together.

    >>> scores = [[0.2, 0.9, 0.4], [0.3, 0.8, 0.7]]
    >>> Folds([Predictions([0, 1, 1], own) for own in scores]).evaluate("recall")
    {'recall': 0.75}

    Args:
        folds: Each fold's predictions of its held-out rows, by models of the same names.
        repeats: How many whole cross-validations they are of, if it was repeated.
    """

    def __init__(self, folds: Iterable[Predictions], repeats: int = 1) -> None:
        self.folds = parts = list(folds)
        repeats = checked("repeats", integer(1), repeats)
        if len(parts) < 2 * repeats or not all(isinstance(part, Predictions) for part in parts):
            raise refusal("folds", "a list of two or more `Predictions` for each repeat", parts)
        if len(parts) % repeats:
            raise refusal("repeats", f"a divisor of the {len(parts)} folds", repeats)
        names = [list(part._models) for part in parts]
        if any(set(own) != set(names[0]) for own in names):
            raise refusal("folds", "of models with the same names", names)
        y_pred = {
            name: _pooled([part._models[name] for part in parts], "y_pred") for name in names[0]
        }
        y_true, weights, x = (
            _pooled([getattr(part, role) for part in parts], role)
            for role in ("y_true", "sample_weight", "x")
        )
        has_inputs = all(part.inputs is not None for part in parts)
        inputs = _pooled([part.inputs for part in parts], "inputs") if has_inputs else None
        is_named = parts[0].y_pred is parts[0]._models
        super().__init__(y_true, y_pred if is_named else y_pred["model"], weights, x, inputs)
        if all(part.index is not None for part in parts):
            self.index = parts[0].index.append([part.index for part in parts[1:]])
        self._compiled = parts[0]._compiled
        bounds = np.cumsum([0, *map(len, parts)]).tolist()
        rows = tuple(itertools.starmap(slice, itertools.pairwise(bounds)))
        self._folds = Folding(rows, 1 / (len(parts) // repeats - 1))

    def __repr__(self) -> str:
        return f"<{len(self.folds)} folds of {super().__repr__()[1:]}"

    def _evaluated(self, metrics: Any, by: Any, shared: Mapping[str, Any]) -> dict[str, Any]:
        scores, _, names = self._scores(metrics, by, shared)
        return {
            name: Values({key: found.value for key, found in model.estimates.items()}, names)
            for name, model in scores.models.items()
        }
