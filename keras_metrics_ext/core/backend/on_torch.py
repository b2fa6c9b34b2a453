"""torch's versions of the backend primitives."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch

from keras_metrics_ext.core.backend import torch_ops
from keras_metrics_ext.core.backend.portable import Portable, T
from keras_metrics_ext.core.types import Tensor

# On a CPU, NumPy compares, and finds the arg-max of rows this long, several times faster.
_LONG_ROW = 64
# Rows up to this long are faster compared across `_LANES` rows at once, in pieces that fit a cache.
_SHORT_ROW = 32
_LANES = 64
_ROWS_IN_A_PIECE = 2**15


class OnTorch(Portable):
    ops = torch_ops

    def run(self, function: Callable[..., T], *args: Any) -> T:
        if torch.compiler.is_compiling():
            # Metrics run eagerly beside the compiled model: they branch on values here.
            function = torch.compiler.disable(function)
        return function(*args)

    def is_concrete(self, x: Tensor) -> bool:
        return not x.is_meta

    def on_host(
        self, function: Callable[[np.ndarray], Any], x: Tensor, shape: tuple[int, ...]
    ) -> Tensor:
        if getattr(x, "is_meta", False):
            return torch.empty(shape, device="meta")
        return super().on_host(function, x, shape)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        # Keras's conversion sets off a deprecation warning in NumPy 2.
        return np.array(x.numpy(force=True) if torch.is_tensor(x) else x)

    def to_float(self, x: Tensor) -> Tensor:
        return keras.ops.convert_to_tensor(x, "float32").detach()

    def replica_count(self) -> int:
        return torch.distributed.get_world_size() if _is_distributed() else 1

    def replica_id(self) -> Tensor:
        return torch.distributed.get_rank() if _is_distributed() else 0

    def assign(self, variable: keras.Variable, value: Tensor) -> None:
        # Keras builds on the meta device, and may then start over on a real one.
        if not value.is_meta:
            variable.assign(value)

    def write_rows(self, variable: keras.Variable, indices: Tensor, rows: Tensor) -> None:
        if not isinstance(variable.value, torch.nn.Parameter):  # A stateless call.
            self.assign(variable, variable.value.index_copy(0, indices.long(), rows))
        elif not rows.is_meta:
            variable.value.data.index_copy_(0, indices.long(), rows)

    def count(self, flags: Tensor, axis: int | None = None) -> Tensor:
        return torch.count_nonzero(flags) if axis is None else flags.sum(axis)

    def exceeds(self, x: Tensor, threshold: Any) -> Tensor:
        if x.is_cpu and isinstance(threshold, float) and not self.is_small(x):
            return torch.from_numpy(x.numpy() > np.float32(threshold))
        return x > threshold

    def count_outside(
        self, x: Tensor, low: float, high: float, only: Tensor | None
    ) -> Tensor | None:
        # One cheap pass clears nearly every batch; on a GPU the branch would stall the step.
        if x.is_cpu and x.numel():
            least, greatest = torch.aminmax(x)
            if low <= least.item() and greatest.item() <= high:
                return None
        return super().count_outside(x, low, high, only)

    def row_max(self, x: Tensor) -> Tensor:
        return x.amax(dim=1)

    def row_argmax(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if x.is_cpu and x.shape[1] >= _LONG_ROW:
            ids = torch.from_numpy(x.numpy().argmax(axis=1, keepdims=True))
            return ids[:, 0].int(), x.gather(1, ids)[:, 0]
        if x.is_cpu and x.shape[1] <= _SHORT_ROW and len(x) >= _ROWS_IN_A_PIECE:
            pieces = zip(*map(_pooled_max, x.split(_ROWS_IN_A_PIECE)), strict=True)
            largest, ids = map(torch.cat, pieces)
        else:
            largest, ids = x.max(dim=1)
        return ids.int(), largest

    def bincount(self, ids: Tensor, size: int) -> Tensor:
        if ids.is_cpu:
            return torch.bincount(ids, minlength=size).float()
        return ids.new_zeros(size).index_add_(0, ids, torch.ones_like(ids)).float()

    def bin_sums(self, ids: Tensor, values: Tensor, size: int) -> Tensor:
        if values.is_mps:  # No float64 there.
            return super().bin_sums(ids, values, size)
        sums = values.new_zeros((size, *values.shape[1:]), dtype=torch.float64)
        return sums.index_add_(0, ids, values.double()).float()


def _pooled_max(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x.max(dim=1)` by max pooling, torch's one arg-max that is vectorized (over channels)."""
    if len(x) % _LANES:
        return x.max(dim=1)
    images = x.reshape(-1, _LANES, 1, x.shape[1]).contiguous(memory_format=torch.channels_last)
    largest, ids = torch.nn.functional.max_pool2d(images, (1, x.shape[1]), return_indices=True)
    return largest.reshape(-1), ids.reshape(-1)


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
