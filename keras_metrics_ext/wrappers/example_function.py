"""Runs a user's NumPy function on each example of a batch."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import INF, NAN
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader, require_host
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import BAD_TERM
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import fits
from keras_metrics_ext.wrappers.users_code import failure_message, one_number


@dataclasses.dataclass(frozen=True)
class ScoringReader(Reader):
    """Reads each example in its own shape, and keeps only a function's score of it."""

    score: Callable[..., float]

    def take(self, call: Call, earlier: Layout | None) -> Batch:
        require_host("A NumPy function")
        inputs = Inputs(call.y_true, call.y_pred, call.changed(mask=None), -1)
        if not fits(inputs.true_shape[:1], inputs.pred_shape[:1]):
            raise inputs.misfit("`y_true` and `y_pred` must hold the same number of examples.")
        reducer, faults = inputs.weigh(1)
        live = reducer.live_examples() > 0
        tensors = [
            inputs.raw_true,
            inputs.y_pred if not inputs.predictions_are_integers else inputs.raw_pred,
            live,
        ]
        mask = None if call.mask is None else ops.cast(backend.to_tensor(call.mask), "bool")
        if len(inputs.true_shape) == 2:  # A map must keep its shape for the function.
            is_fitting = inputs.unpadded is not None and fits(
                inputs.unpadded.shape, inputs.true_shape
            )
            mask = both(
                mask,
                both(self.kept(inputs, inputs.y_true), inputs.unpadded if is_fitting else None),
            )
        tensors += [] if mask is None else [mask]
        scores = ops.reshape(backend.call_host(self._scores, tensors, reducer.shape), (-1, 1))
        faults[BAD_TERM] = reducer.count_outside(scores, only=scores == scores)
        return Batch(Layout("examples", 1), None, scores, reducer, faults)

    def _scores(
        self, y_true: np.ndarray, y_pred: np.ndarray, live: np.ndarray, *mask: np.ndarray
    ) -> np.ndarray:
        scores = np.full(len(live), NAN)
        for index in np.flatnonzero(live):
            pair = [y_true[index], y_pred[index]]
            if mask and not (kept := mask[0][index].astype(bool)).any():
                continue
            if mask and kept.ndim:
                pair = [x[kept] if x.shape[: kept.ndim] == kept.shape else x for x in pair]
            scores[index] = self.score(*map(np.array, pair))
        return scores


@dataclasses.dataclass(frozen=True)
class Guarded:
    """A user's function, whose failure gives an infinite score and one warning."""

    function: Callable[..., Any]
    owner: Metric = dataclasses.field(compare=False)

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray) -> float:
        try:
            return one_number(self.function, y_true, y_pred)
        except Exception as error:  # A monitor must not cost a run.
            warn_once(self.owner, BAD_TERM, failure_message(self.owner.name, error))
            return INF
