"""Defines the units that are resampled as a whole, and assigns them to buckets.

A statistic is kept for each bucket. Any resample of the buckets can then be put together when the
epoch ends, so a step pays for one tally, however many resamples there will be.
"""

import dataclasses
import zlib

import numpy as np

from keras_metrics_ext.backend import backend, device, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.faults import Faults
from keras_metrics_ext.inputs.side_columns import id_column, id_faults

_MIXING_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))
# A prime that float32 holds exactly. Ids that differ by a multiple of it share a bucket.
_ID_RANGE = 2**24 - 3


def scramble(x: Tensor) -> Tensor:
    """Apply MurmurHash3's finalizer to int32 values, with the same result on every backend."""
    if backend.is_host:
        bits = np.array(x, "int32").view("uint32")
        for shift, factor in _MIXING_ROUNDS:
            bits ^= bits >> shift
            bits *= np.uint32(factor)
        return (bits ^ (bits >> 16)).view("int32")
    for shift, factor in (*_MIXING_ROUNDS, (16, 2**32 + 1)):
        high_bits = ops.bitwise_and(ops.right_shift(x, shift), (1 << (32 - shift)) - 1)
        x = ops.bitwise_xor(x, high_bits) * (factor - 2**32)
    return x


def _as_small_ids(ids: Tensor) -> Tensor:
    dtype = backend.dtype_of(ids)
    if "float" in dtype:
        ids = backend.to_float(ids)
        ids = ops.where(ids - ids == 0, ids, 0.0)
    elif dtype in ("int64", "uint64", "uint32") and backend.has_float64:
        ids = ops.cast(ids, "int64")
    else:
        ids = ops.cast(ids, "int32")
    return ops.cast(ids % _ID_RANGE, "int32")


@dataclasses.dataclass(frozen=True)
class Units:
    """Examples, clusters of them, or blocks of consecutive ones."""

    buckets: int
    seed: int = 0
    # The side column of cluster ids.
    cluster: str | int | None = None
    block: int | None = None
    # Whether the units are known to be numbered from 0, and no more than the buckets.
    all_fit: bool = False
    # Whether all data is at hand, so that neither the seed nor the order of rows deals them.
    are_known: bool = False
    # The distinct cluster ids in order, where they are known, to number them by.
    known_ids: np.ndarray | None = dataclasses.field(default=None, compare=False)

    @property
    def noun(self) -> str:
        if self.cluster is not None:
            return "cluster"
        return "block" if self.block else "example"

    def buckets_of(self, batch: Batch) -> Tensor:
        """Return each example's bucket.

        It does not depend on how the data was split into batches.
        """
        numbers = self._numbers(batch)
        # Clusters and blocks must land alike in every process, whatever its seed.
        salt = (
            zlib.crc32(b"%d" % self.seed) >> 1
            if self.noun == "example" and not self.are_known
            else 0
        )
        if self.all_fit:
            return ops.clip(numbers, 0, self.buckets - 1)
        at_random = ops.bitwise_and(scramble(numbers + salt), 2**30 - 1) % self.buckets
        return ops.where(
            (numbers >= 0) & (numbers < self._first_units_in_order), numbers, at_random
        )

    @property
    def _first_units_in_order(self) -> int:
        """Return how many of the first units get a bucket each, so that a few units are counted
        exactly.

        Dealing all in turn would make the buckets of sorted data more alike than chance does.
        """
        return self.buckets if self.all_fit else max(self.buckets // 4, 2)

    def count_filling(self, buckets: float) -> float:
        """Return how many units it takes to fill the buckets as evenly as `buckets` equal ones."""
        if round(buckets) <= self._first_units_in_order:
            return buckets
        return 1 / max(1 / buckets - 1 / self.buckets, 1e-9)

    def _numbers(self, batch: Batch) -> Tensor:
        if self.cluster is not None:
            ids = id_column(batch, self.cluster)
            if self.known_ids is not None:
                ids = np.searchsorted(self.known_ids, ids)
            return _as_small_ids(ids)
        if self.are_known and not (self.all_fit or self.block) and batch.ranks is not None:
            return batch.ranks
        reducer = batch.reducer
        places = ops.cumsum(reducer.live_examples()) + (reducer.examples_before - 1)
        places = ops.cast(places, "int32")
        if self.block:
            # The replicas' blocks of one number are one unit, as their rows may be neighbours.
            return places // self.block
        if self.all_fit or device.replica_count() == 1:
            return places
        return places * device.replica_count() + backend.replica_id()

    def faults(self, batch: Batch) -> Faults:
        if self.cluster is None:
            return {}
        return id_faults(id_column(batch, self.cluster), batch)
