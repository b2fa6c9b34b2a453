"""How often each of some resamples takes each bucket of units."""

import dataclasses

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor


@dataclasses.dataclass(frozen=True, eq=False)
class BucketWeights:
    # `(resamples, columns)`.
    table: np.ndarray
    # Each bucket's column, where the buckets are too many for one each.
    columns: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def buckets(self) -> int:
        return self.table.shape[1] if self.columns is None else len(self.columns)

    def as_table(self) -> np.ndarray:
        return self.table

    def columns_of(self, buckets: np.ndarray) -> np.ndarray:
        return buckets if self.columns is None else self.columns[buckets]

    def sums(self, by_bucket: Tensor) -> Tensor:
        """Sum `(buckets, K)` values for each resample."""
        if self.columns is not None:
            by_bucket = ops.segment_sum(by_bucket, self.columns, self.table.shape[1])
        table = ops.convert_to_tensor(self.table, backend.float_dtype)
        return backend.float32_matmul(table, by_bucket)


@dataclasses.dataclass(frozen=True)
class LeaveOneOut:
    """On the host: all buckets, then all but each in turn. It costs what the buckets do."""

    buckets: int

    def __len__(self) -> int:
        return self.buckets + 1

    def as_table(self) -> np.ndarray:
        return 1 - np.eye(self.buckets + 1, self.buckets, -1, "int8")

    def columns_of(self, buckets: np.ndarray) -> np.ndarray:
        return buckets

    def sums(self, by_bucket: np.ndarray) -> np.ndarray:
        sums = np.empty((len(self), by_bucket.shape[1]))
        sums[0] = by_bucket.sum(axis=0)
        np.subtract(sums[0], by_bucket, out=sums[1:])
        return sums


@dataclasses.dataclass(frozen=True)
class LeaveFoldOut:
    """In a step: all but each fold of the buckets in turn.

    It needs no matrix product, whose factors a device would round.
    """

    buckets: int
    folds: int

    def __len__(self) -> int:
        return self.folds

    def as_table(self) -> np.ndarray:
        return 1 - np.eye(self.folds, dtype="int8")

    def columns_of(self, buckets: np.ndarray) -> np.ndarray:
        return buckets % self.folds

    def sums(self, by_bucket: Tensor) -> Tensor:
        if self.buckets > self.folds:
            folds = ops.arange(self.buckets, dtype="int32") % self.folds
            by_bucket = ops.segment_sum(by_bucket, folds, self.folds)
        return ops.sum(by_bucket, axis=0, keepdims=True) - by_bucket


Weights = BucketWeights | LeaveOneOut | LeaveFoldOut
