"""torch's versions of the backend primitives."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import torch

from keras_metrics_ext.backend import torch_ops
from keras_metrics_ext.backend.on_numpy import count_flags, greatest_up_to
from keras_metrics_ext.backend.portable import Portable, T, in_stateless_scope
from keras_metrics_ext.backend.processes import torch_distributed
from keras_metrics_ext.backend.types import Tensor

# On a CPU, NumPy compares, and finds the arg-max of rows this long, several times faster.
_LONG_ROW = 64
# Rows up to this long are faster compared across `_LANES` rows at once, in pieces that fit a cache.
_SHORT_ROW = 32
_LANES = 64
_ROWS_IN_A_PIECE = 2**15
_SCORES_IN_A_PIECE = 2**19


# Up to this many numbers, NumPy's lower cost for each op outweighs torch's threads.
_FEW = 2**14
# How many numbers a device may hold at once to spare launches.
_WORKSPACE = 2**26
_FULL_PRECISION = ("none", "ieee", "highest")
_NOTHING = torch.empty(0)


class _Watched(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, source: Tensor, notify: Callable[[], None]) -> Tensor:
        context.notify = notify
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, None]:
        context.notify()
        return None, None, None


def _has_float64(x: Tensor) -> bool:
    return x.device.type in ("cpu", "cuda", "meta")


class OnTorch(Portable):
    ops = torch_ops
    sums_replicas_since = (3, 16)

    @property
    def has_float64(self) -> bool:  # type: ignore[override]
        return _has_float64(keras.ops.zeros(0))

    def run(self, function: Callable[..., T], *args: Any) -> T:
        if torch.compiler.is_compiling():
            # Metrics run eagerly beside the compiled model: they branch on values here.
            return torch.compiler.disable(self.run)(function, *args)
        for kind in ("cpu", "cuda", "xpu", "mps"):
            if torch.is_autocast_enabled(kind):
                with torch.autocast(kind, enabled=False):
                    return self.run(function, *args)
        return function(*args)

    def is_concrete(self, x: Tensor) -> bool:
        return not getattr(x, "is_meta", False)

    def has_replicas(self) -> bool:
        return torch_distributed() is not None

    def is_on_cpu(self) -> bool:
        return keras.ops.convert_to_tensor(_NOTHING).is_cpu

    def searches_faster_on_host(self) -> bool:
        return self.is_on_cpu()

    def sorts_quickly(self) -> bool:
        return True

    def rounds_factors(self) -> bool:
        settings = torch.backends.mkldnn if self.is_on_cpu() else torch.backends.cuda
        precision = getattr(getattr(settings, "matmul", None), "fp32_precision", None)
        # The older setting raises once the newer one, of torch 2.9, has been used.
        return (precision or torch.get_float32_matmul_precision()) not in _FULL_PRECISION

    def float32_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.exact_matmul(a, b) if self.rounds_factors() else a @ b

    def products_at_a_time(self) -> int:
        return 2**24  # On a CPU they are split again below, with fewer calls around them.

    def count_products_reaching(self, queries: Tensor, items: Tensor, bounds: Tensor) -> Tensor:
        if not queries.is_cpu or not bounds.numel() or self.rounds_factors():
            return super().count_products_reaching(queries, items, bounds)
        # In pieces that fit a cache, and compared in place as floats, which is vectorized.
        columns, bounds = (x.detach().T.contiguous() for x in (queries, bounds))
        counts = torch.zeros_like(bounds)
        room = items.new_empty((max(_SCORES_IN_A_PIECE // len(queries), 1), len(queries)))
        for piece in items.detach().split(len(room)):
            scores = torch.mm(piece, columns, out=room[: len(piece)])
            for place, bound in enumerate(bounds):
                is_last = place == len(bounds) - 1
                counts[place] += (scores if is_last else scores.clone()).ge_(bound).sum(0)
        return counts.T

    def finite_or(self, x: Tensor, fallback: float) -> Tensor:
        if x.dtype != torch.float32 or x.requires_grad:
            return super().finite_or(x, fallback)
        return x.nan_to_num(fallback, fallback, fallback)

    def best_alignment(
        self, first: Tensor, second: Tensor, losses: Callable[[Tensor], Tensor]
    ) -> Tensor:
        # Written in place, so that a row takes three launches.
        offers = second.new_zeros((len(second) + 1, second.shape[1]))
        row = offers.clone()
        for rows in first.unsqueeze(1).split(max(_WORKSPACE // max(second.numel(), 1), 1)):
            for own in losses(rows):
                torch.minimum(row[1:], own.add_(row[:-1]), out=offers[1:])
                row = self.running_least(offers)
        return row[-1]

    def least_sums(self, values: Tensor, prices: Tensor) -> Tensor:
        step = min(max(_WORKSPACE // max(values.numel(), 1), 2), 32)
        least = values
        for slabs, own in zip(values.split(step, 2), prices.split(step, 1), strict=True):
            least = torch.minimum(least, (slabs.unsqueeze(3) + own[:, None, :, :, None]).amin(2))
        return least

    def running_least(self, x: Tensor) -> Tensor:
        # Apple's GPUs have `cummin` only from torch 2.8. The result must not share memory with `x`.
        return super().running_least(x.clone()) if x.is_mps else x.cummin(0).values

    def suits_host(self, x: Tensor) -> bool:
        is_plain = type(x) in (torch.Tensor, torch.nn.Parameter)
        return is_plain and x.is_cpu and not x.is_sparse and x.numel() <= _FEW

    def call_host(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], shape: tuple[Any, ...]
    ) -> Tensor:
        if not all(map(self.is_concrete, tensors)):
            return torch.empty(shape, device="meta")
        return super().call_host(function, tensors, shape)

    def on_gradient(self, value: Tensor, source: Tensor, notify: Callable[[], None]) -> Tensor:
        return (
            _Watched.apply(value, source, notify)
            if getattr(source, "requires_grad", False)
            else value
        )

    def to_numpy(self, x: Tensor) -> np.ndarray:
        # Keras's conversion sets off a deprecation warning in NumPy 2.
        if not torch.is_tensor(x):
            return np.asarray(x)
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)

    def view_on_host(self, x: Tensor) -> np.ndarray:
        return self.to_numpy(x)

    def copy(self, x: Tensor) -> Tensor:
        return x.detach().clone()

    def to_tensor(self, x: Any) -> Tensor:
        if isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub":
            x = torch.from_numpy(np.array(x, "int64" if x.dtype.kind == "u" else None))
        if not torch.is_tensor(x):
            return keras.ops.convert_to_tensor(x)
        # Keras would narrow float64 unless asked for it.
        is_too_wide = x.dtype == torch.float64 and not self.has_float64
        return keras.ops.convert_to_tensor(x, "float32" if is_too_wide else self.dtype_of(x))

    def from_host(self, x: Any, beside: Any = None) -> Tensor:
        with np.errstate(over="ignore"):
            result = torch.from_numpy(np.array(x, "float32"))
        return result.to(beside.device) if torch.is_tensor(beside) and not beside.is_cpu else result

    def dtype_of(self, x: Tensor) -> str:
        return str(x.dtype).removeprefix("torch.")

    def assign(self, variable: keras.Variable, value: Tensor) -> None:
        # Keras builds on the meta device, and may then start over on a real one.
        if not value.is_meta:
            variable.assign(value)

    def increase(self, variable: keras.Variable, addend: Tensor) -> None:
        if addend.is_meta or in_stateless_scope():
            return super().increase(variable, addend)
        variable.value.data.add_(addend)

    def arrays_in_place(self, variables: Sequence[keras.Variable]) -> list[np.ndarray] | None:
        held = [variable.value for variable in variables]
        is_own = type(held[0]) is torch.nn.Parameter and held[0].is_cpu and not in_stateless_scope()
        return [x.detach().numpy() for x in held] if is_own else None

    def assign_array(self, variable: keras.Variable, value: np.ndarray) -> None:
        if held := self.arrays_in_place([variable]):
            held[0][...] = value
        else:
            variable.assign(value)

    def write_rows(self, variable: keras.Variable, indices: Tensor, rows: Tensor) -> None:
        if in_stateless_scope():
            self.assign(variable, variable.value.index_put((indices.long(),), rows))
        elif not rows.is_meta:
            variable.value.data.index_put_((indices.long(),), rows)

    def count(self, flags: Tensor, axis: int | None = None) -> Tensor:
        if flags.is_cpu and not self.is_small(flags):
            return torch.from_numpy(count_flags(flags.numpy(), axis))
        return torch.count_nonzero(flags) if axis is None else flags.sum(axis)

    def count_cells(self, truth: Tensor, guess: Tensor) -> Tensor | None:
        if truth.is_cpu or len(truth) > 2**24:
            return None
        codes = torch.add(truth.view(torch.uint8), guess.view(torch.uint8), alpha=2)
        cells = torch.arange(3, -1, -1, dtype=torch.uint8, device=truth.device)
        return (codes == cells).sum(0, dtype=torch.float32).unsqueeze(1)

    def exceeds(self, x: Tensor, threshold: Any) -> Tensor:
        if x.is_cpu and isinstance(threshold, float) and not self.is_small(x):
            return torch.from_numpy(x.detach().numpy() > threshold)
        return x > threshold

    def count_outside(
        self, x: Tensor, low: float, high: float, only: Tensor | None
    ) -> Tensor | None:
        # One cheap pass clears nearly every batch; on a GPU the branch would stall the step.
        if x.is_cpu and x.numel():
            least, greatest = torch.aminmax(x)
            if low <= least.item() and greatest.item() <= high:
                return None
        outside = x.detach().clamp(low, high) != x
        return (outside if only is None else outside & only).sum(dtype=torch.float32)

    def greatest_up_to(self, x: Tensor, enough: float) -> Tensor:
        if x.is_cpu and not self.is_small(x):
            return torch.as_tensor(greatest_up_to(x.detach().numpy(), enough))
        return torch_ops.max(x.reshape(-1), 0, initial=0.0)

    def exact_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        is_widened = a.is_cpu or (self.rounds_factors() and _has_float64(a))
        return (a.double() @ b.double()).float() if is_widened else a @ b

    def row_max(self, x: Tensor) -> Tensor:
        return x.amax(dim=1)

    def row_argmax(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if x.is_cpu and x.shape[1] >= _LONG_ROW:
            ids = torch.from_numpy(x.detach().numpy().argmax(axis=1, keepdims=True))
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
        # On a device, `bincount` would wait to learn the greatest id.
        return ids.new_zeros(size).index_add_(0, ids, torch.ones_like(ids)).float()

    def bin_sums(self, ids: Tensor, values: Tensor, size: int) -> Tensor:
        if not _has_float64(values):
            return super().bin_sums(ids, values, size)
        sums = values.new_zeros((size, *values.shape[1:]), dtype=torch.float64)
        return sums.index_add_(0, ids, values.double()).float()


def _pooled_max(x: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `x.max(dim=1)` by max pooling, which is torch's only vectorized arg-max."""
    if len(x) % _LANES:
        return x.max(dim=1)
    images = x.reshape(-1, _LANES, 1, x.shape[1]).contiguous(memory_format=torch.channels_last)
    largest, ids = torch.nn.functional.max_pool2d(images, (1, x.shape[1]), return_indices=True)
    return largest.reshape(-1), ids.reshape(-1)
