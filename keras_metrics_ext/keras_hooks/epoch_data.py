"""Inspects the data of a `fit` or an `evaluate` before Keras converts it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.faults import InvalidInput
from keras_metrics_ext.keras_hooks.compiled import Compiled
from keras_metrics_ext.keras_hooks.data_sets import rows_without_repeats
from keras_metrics_ext.keras_hooks.narrowing import Narrowing

EXHAUSTED = InvalidInput(
    "a generator that an earlier epoch has used up, of which Keras repeats just the first batches",
    "Pass a `keras.utils.PyDataset` or a `tf.data.Dataset`, or an endless generator with "
    "`steps_per_epoch=` and `validation_steps=`.",
    is_counted=False,
)
ROUNDED_WEIGHTS = InvalidInput(
    "weights of 0, which mark padding, beside weights so small that float32 rounds them to 0",
    "Raise the small ones, as in `np.where(w > 0, np.maximum(w, 1e-30), 0)`.",
    is_counted=False,
)
_LEAST_FLOAT32 = float(np.finfo("float32").tiny)


class EpochData:
    """Describes the data of one phase.

    Args:
        model: Its metrics tell which side columns matter.
        given: The arguments `x`, `y`, `sample_weight` and `class_weight`, where given.
    """

    def __init__(self, model: Any, given: Mapping[str, Any]) -> None:
        # How many rows of an epoch are this process's own, if a sampler adds repeats after them.
        self.own_rows: int | None = None
        self._is_exhausted = False
        self._narrowing = Narrowing(model)
        if given.get("y") is not None:
            self._narrowing.see(given.get("x"), given["y"])
        by_class = list((given.get("class_weight") or {}).values())
        arrays = [
            np.abs(np.asarray(weights, "float64"))
            for weights in _arrays_in(given.get("sample_weight"))
        ]
        has_padding = any((weights == 0).any() for weights in arrays)
        has_rounded = any(((weights > 0) & (weights < _LEAST_FLOAT32)).any() for weights in arrays)
        self._is_ambiguous = has_padding and has_rounded
        self.zeros_are_padding = has_padding or not (
            has_rounded or any(abs(weight) < _LEAST_FLOAT32 for weight in by_class)
        )

    def watch(self, iterator: Any, are_arrays: bool) -> None:
        """Follow Keras's `EpochIterator` of this data."""
        source = iterator.data_adapter
        self.own_rows = rows_without_repeats(getattr(source, "_dataloader", None))
        if hasattr(source, "generator") and hasattr(source, "_first_batches"):
            source.generator = self._watching(source.generator, len(source._first_batches))
        if not are_arrays and not device.has_float64 and keras.backend.backend() == "jax":
            source.get_jax_iterator = self._narrowing.watching(source.get_jax_iterator)

    def _watching(self, start: Callable[[], Iterable[Any]], kept: int) -> Callable[[], Any]:
        """Wrap a generator's passes to notice its end.

        Keras starts each pass with its first batches.
        """
        has_ended = False
        longest = 0

        def batches() -> Iterator[Any]:
            nonlocal has_ended, longest
            self._is_exhausted |= has_ended and longest > kept
            for count, batch in enumerate(start(), 1):
                longest = max(longest, count)
                yield batch
            has_ended = True

        return batches

    def fault_of(self, model: Any, entry: Compiled) -> InvalidInput | None:
        """Return why one of the model's metrics can have no value on this data, or None."""
        if self._is_exhausted:
            return EXHAUSTED
        if self._is_ambiguous and not entry.is_weighted:
            return ROUNDED_WEIGHTS
        return self._narrowing.fault_of(model, entry)


def _arrays_in(weights: Any) -> list[Any]:
    """List the weights that are still on the host, for one output or for several."""
    if isinstance(weights, Mapping | list | tuple):
        parts = list(weights.values() if isinstance(weights, Mapping) else weights)
        is_flat = parts and parts[0] is not None and np.ndim(parts[0]) == 0
        return [parts] if is_flat else [each for part in parts for each in _arrays_in(part)]
    return [] if weights is None or is_tensor(weights) else [weights]
