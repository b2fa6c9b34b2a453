"""How often a Poisson bootstrap counts each example: the same on every backend."""

import functools
import math

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor

_UNIFORM_BITS = 24
# A uniform integer draws one more for each of these that it reaches: the Poisson(1) CDF.
_POISSON_STEPS = [
    int(sum(math.exp(-1) / math.factorial(i) for i in range(n + 1)) * 2**_UNIFORM_BITS)
    for n in range(9)
]
_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))


def scramble(x: Tensor) -> Tensor:
    """MurmurHash3's finalizer on int32."""
    if backend.is_host:
        bits = np.array(x, "int32").view("uint32")
        for shift, factor in _ROUNDS:
            bits ^= bits >> shift
            bits *= np.uint32(factor)
        return (bits ^ (bits >> 16)).view("int32")
    for shift, factor in (*_ROUNDS, (16, 2**32 + 1)):
        high_bits = ops.bitwise_and(ops.right_shift(x, shift), (1 << (32 - shift)) - 1)
        x = ops.bitwise_xor(x, high_bits) * (factor - 2**32)
    return x


@functools.lru_cache(16)
def replicate_keys(seed: int, replicates: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(-(2**31), 2**31, replicates, dtype="int32")


def poisson_draws(keys: Tensor, stream: Tensor, examples: Tensor) -> Tensor:
    """`(replicates, examples)` counts: a pure function of each key, the stream and the example.

    A stream is a replica or a worker, which numbers its examples on its own.
    """
    bits = scramble(scramble(ops.expand_dims(keys, 1) + stream) + scramble(examples))
    uniform = ops.bitwise_and(bits, 2**_UNIFORM_BITS - 1)
    dtype = "int8" if backend.is_host else "float32"
    return sum(ops.cast(uniform >= step, dtype) for step in _POISSON_STEPS)
