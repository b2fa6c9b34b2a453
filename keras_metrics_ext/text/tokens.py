"""Sequences of token ids in the form that is scored."""

from typing import Any, NamedTuple

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor


class Tokens(NamedTuple):
    # (sequences, positions), with the tokens first. The filler after them matches nothing.
    ids: Tensor
    lengths: Tensor

    @property
    def room(self) -> Any:
        """Return how many positions the sequences came with."""
        return ops.shape(self.ids)[1] - 1


def packed(ids: Tensor, kept: Tensor, filler: int) -> Tokens:
    # One more position, so that no axis is empty.
    ids, kept = (
        ops.concatenate([x, ops.zeros((ops.shape(x)[0], 1), backend.dtype_of(x))], axis=1)
        for x in (ids, kept)
    )
    count, size = ops.shape(ids)
    taken = ops.cast(kept, "int32")
    starts = ops.expand_dims(ops.arange(count, dtype="int32") * size, 1)
    places = ops.maximum(ops.cumsum(taken, axis=1) - 1, 0) + starts
    moved = ops.segment_sum(
        ops.reshape((ids - filler) * taken, (-1,)), ops.reshape(places, (-1,)), count * size
    )
    return Tokens(ops.reshape(moved, (count, size)) + filler, ops.sum(taken, axis=1))
