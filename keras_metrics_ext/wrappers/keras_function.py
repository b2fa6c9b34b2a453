"""Calls a function that was written for Keras once, as if the epoch were one batch."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.wrappers.users_code import as_values
from keras_metrics_ext.wrappers.whole_examples import Examples

_FRAMEWORKS = {"keras", "tensorflow", "torch", "jax"}
_OTHER_WRAPPERS = (
    "Return a value for each position, or use `EpochMetric` for a function of flat rows without "
    "padding, or `PerExample` for a function of one example."
)


class Unscorable(Exception):
    """The function has worked, but its result is no value for this data."""


def _is_written_for_numpy(function: Callable[..., Any]) -> bool:
    """Return whether its code names NumPy or a library on top of it, and no framework."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return False
    names = inspect.getclosurevars(function)
    used = [function, *names.globals.values(), *names.nonlocals.values()]
    modules = (
        each.__name__ if inspect.ismodule(each) else getattr(each, "__module__", None) or ""
        for each in used
    )
    libraries = {module.partition(".")[0] for module in modules}
    return bool(libraries & {"numpy", "scipy", "sklearn"}) and not libraries & _FRAMEWORKS


def takes_weights(function: Callable[..., Any]) -> bool:
    try:
        return "sample_weight" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


class KerasFunction(NamedTuple):
    function: Callable[..., Any]
    kwargs: Mapping[str, Any]

    def _call(self, examples: Examples, weights: np.ndarray | None = None) -> np.ndarray:
        """Pass tensors, or float64 arrays to NumPy code. If that fails, try the other kind."""

        def attempt(as_numpy: bool) -> np.ndarray:
            def converted(x: np.ndarray) -> Any:
                return x.astype("float64") if as_numpy else device.to_tensor(x.astype("float32"))

            weighted = {} if weights is None else {"sample_weight": converted(weights)}
            with on_host(False):
                y_true, y_pred = converted(examples.y_true), converted(examples.y_pred)
                return as_values(self.function(y_true, y_pred, **weighted, **self.kwargs))

        prefers_numpy = _is_written_for_numpy(self.function)
        try:
            values = attempt(prefers_numpy)
        except Exception as error:
            try:
                values = attempt(not prefers_numpy)
            except Exception:
                raise error from None
        if values.dtype.kind not in "fiub":
            raise Unscorable(f"its function must return numbers. Received: {values!r:.80}")
        return values.astype("float64")

    def value(self, groups: list[Examples], draws: np.ndarray | None) -> Any:
        """Score the examples, or each resample of them, given `(resamples, rows)` counts."""
        first, *others = groups
        is_padded = any((group.weights == 0).any() for group in groups)
        is_weighted = bool((first.weights != 1).any()) and not is_padded
        passes_weights = is_weighted and not others and takes_weights(self.function)
        values = self._call(first, _as_given(first.weights) if passes_weights else None)
        if values.ndim and (values.size > 1 or len(first.weights) == 1):
            return self._mean(groups, None if passes_weights else values, draws)
        if others or is_padded:
            cause = "examples of different shapes" if others else "padded positions"
            raise Unscorable(
                f"its function returns one number, and the data has {cause}. {_OTHER_WRAPPERS}"
            )
        if is_weighted and not passes_weights:
            raise Unscorable(
                "its function returns one number and takes no `sample_weight`, so it cannot be "
                "weighted. Give it that parameter, or return a value for each example."
            )
        if draws is None:
            return values.item()
        return [self._of_resample(first, row[first.first_rows], passes_weights) for row in draws]

    def _of_resample(self, examples: Examples, counts: np.ndarray, is_weighted: bool) -> float:
        own = examples.taken(np.repeat(np.arange(len(counts)), counts.astype(int)))
        try:
            return self._call(own, _as_given(own.weights) if is_weighted else None).item()
        except Exception:  # One that lacks a class, say, is skipped.
            return float("nan")

    def _mean(
        self, groups: list[Examples], first_values: np.ndarray | None, draws: np.ndarray | None
    ) -> Any:
        known = [first_values, *[None] * (len(groups) - 1)]
        parts = [part for pair in zip(groups, known, strict=True) for part in self._sums(*pair)]
        first_rows, totals, weights = map(np.concatenate, zip(*parts, strict=True))
        counts = np.ones(len(totals)) if draws is None else draws[:, first_rows]
        return (counts @ totals) / (counts @ weights)

    def _sums(self, examples: Examples, values: np.ndarray | None) -> list[tuple[Any, ...]]:
        """Return each example's first row, the weighted sum of its values, and their weight."""
        values = _by_example(self._call(examples) if values is None else values, examples)
        weights = examples.weights.reshape(len(values), -1)
        if values.shape != weights.shape and (weights == 0).any():
            if examples.weights.ndim > 2:
                raise Unscorable(
                    "its function returns a value for each example, which would include the "
                    f"padded positions. {_OTHER_WRAPPERS}"
                )
            return [part for own in examples.without_padding() for part in self._sums(own, None)]
        if values.shape != weights.shape:  # An example's weight is that of its heaviest position.
            weights = weights.max(axis=1, keepdims=True)
        totals = np.where(weights > 0, values * weights, 0.0).sum(axis=1)
        return [(examples.first_rows, totals, weights.sum(axis=1))]


def _as_given(weights: np.ndarray) -> np.ndarray:
    """Return one weight for each example, unless its positions have weights of their own."""
    rows = weights.reshape(len(weights), -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else weights


def _by_example(values: np.ndarray, examples: Examples) -> np.ndarray:
    """Shape a result as `(examples, positions)` or `(examples, 1)`, and average any other axes."""
    shape = examples.weights.shape
    count, positions = shape[0], examples.weights.size
    is_flat = values.ndim == 1 and values.size in (positions, examples.y_pred.size)
    if values.shape[: len(shape)] == shape or is_flat:
        values = values.reshape(count, positions // count, -1)
    elif values.shape[:1] == (count,):
        values = values.reshape(count, 1, -1)
    # More values than predictions come from broadcasting each label against every prediction.
    if values.ndim != 3 or len(values) != count or values.size > examples.y_pred.size:
        raise Unscorable(
            "its function must return one number, or a value for each example or position. "
            f"Received: {values.size:,} values for y_true.shape={examples.y_true.shape} and "
            f"y_pred.shape={examples.y_pred.shape}"
        )
    return values.mean(axis=2)
