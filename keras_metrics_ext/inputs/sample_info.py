"""What kind of sample the data is: an interval depends on that, and a value does not."""

import math
from typing import NamedTuple, Self

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.reducer import Reducer
from keras_metrics_ext.inputs.shapes import as_float


class SampleInfo(NamedTuple):
    """Sums over the positions that count."""

    # Positions beyond the first of their example: tokens, pixels.
    further_positions: float
    weighted_positions: float
    weight: float
    squared_weight: float
    # Batches of training steps, whose rows may have been shuffled.
    training_batches: float

    @classmethod
    def of(cls, counts: np.ndarray) -> Self:
        return cls(*counts.tolist())

    @property
    def case_weight(self) -> float:
        """Return the weight that one more position would have."""
        is_known = self.weight > 0 and 0 < self.squared_weight < math.inf
        return self.squared_weight / self.weight if is_known else 1.0


def describe_sample(reducer: Reducer, training: bool | None) -> Tensor:
    """Return a batch's `SampleInfo`, as a vector that merges by addition."""
    live = reducer.live
    positions = as_float(math.prod(reducer.shape) if live is None else backend.count(live))
    zero = ops.zeros_like(positions)
    further = zero
    if len(reducer.shape) > 1:
        further = ops.maximum(positions - as_float(ops.sum(reducer.live_examples())), 0.0)
    weights = reducer.of_rows().weights
    if weights is None:
        by_weight = [zero, positions, positions]
    else:
        weighted = as_float(backend.count((weights != 1) & (weights != 0)))
        by_weight = [weighted, ops.sum(weights), ops.sum(weights * weights)]
    return ops.stack([further, *by_weight, zero + float(bool(training))])
