"""How far generated examples lie from real ones, as two distributions of features."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from keras_metrics_ext.backend import backend, device, on_host, ops
from keras_metrics_ext.backend.types import INF, NAN, Direction, Tensor
from keras_metrics_ext.core.arguments import CALLABLE, argument
from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.references import HoldsCode
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.row_metric import RowMetric, can_reach_host
from keras_metrics_ext.image.covariances import CovarianceStatistic, FeatureRows, Gaussian
from keras_metrics_ext.image.feature_reader import FeatureReader
from keras_metrics_ext.inputs.batch import Layout, Reader
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.pieces import in_batches, numbers_in
from keras_metrics_ext.intervals.estimates import FROM_ZERO
from keras_metrics_ext.intervals.methods import Impossible, Method
from keras_metrics_ext.state.rows import Repeats, Rows
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.step import models_weights
from keras_metrics_ext.state.view import StateView

_ROWS_AT_A_TIME = 1024
# How many input numbers `features` gets at a time.
_NUMBERS_AT_A_TIME = 2**20


@dataclasses.dataclass(frozen=True)
class _Extractor:
    features: Callable[[Any], Any]

    @on_host(False)
    def __call__(self, examples: Any) -> Any:
        with models_weights():
            if is_tensor(examples):
                return self.features(examples)
            examples = np.asarray(examples)
            size = max(_NUMBERS_AT_A_TIME // max(numbers_in(examples), 1), 1)
            if len(examples) <= size:
                return self.features(examples)
            parts = (self.features(part) for (part,) in in_batches(size, examples))
            return np.concatenate(list(map(device.to_numpy, parts)))


class _DistributionMetric(HoldsCode, DataMetric):
    direction = cast(Direction, "min")
    _undefined_when = "it needs at least two real and two generated examples"
    _shapes = (
        "`y_true` is real and `y_pred` generated, in any order and not in pairs: `(examples, "
        "width)` features, or what `features` takes."
    )

    features: Callable[[Any], Any] | None = argument(
        CALLABLE, "A model or a function that turns a batch into features.", default=None
    )

    def reader(self) -> Reader:
        return reader_for(self, FeatureReader, self.features and _Extractor(self.features))


def _frechet(real: Gaussian, generated: Gaussian) -> float:
    if not all(side.weight > 1 and np.isfinite(side.scatter).all() for side in (real, generated)):
        return NAN
    first, second = (side.scatter / (side.weight - 1) for side in (real, generated))
    # The product's eigenvalues are those of a symmetric matrix, which are found sooner.
    variances, directions = np.linalg.eigh(first)
    root = directions * np.sqrt(np.maximum(variances, 0))
    shared = np.sqrt(np.maximum(np.linalg.eigvalsh(root.T @ second @ root), 0)).sum()
    offset = real.mean - generated.mean
    return max(offset @ offset + np.trace(first) + np.trace(second) - 2 * shared, 0.0)


class FrechetDistance(_DistributionMetric):
    """FID: the Fréchet distance between Gaussians fitted to real and to generated features.

    Covariances divide by n - 1, where a weight counts as that many examples. Few examples make it
    too high, so compare values only at one size. It is NaN in a model's steps, and has its value
    when the epoch ends.

    Formula: |m1 - m2|² + trace(C1 + C2 - 2 sqrt(C1 C2)).

    >>> y_true, y_pred = [[0.0], [2.0], [4.0]], [[2.0], [3.0], [4.0]]
    >>> metric = FrechetDistance()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    2.0

    References:
        Heusel et al. (2017), GANs trained by a two time-scale update rule converge to a local Nash
        equilibrium.
    """

    key = "fid"
    _limits = FROM_ZERO

    def declare(self) -> tuple[Statistic, ...]:
        return (CovarianceStatistic(self.reader()),)

    def _method(self, layout: Layout) -> Method:
        return Impossible(reason="it is too high by an unknown amount at any size. `kid` has one")

    def _results(self, state_view: StateView) -> list[Result]:
        if state_view.is_running:  # The formula's cost grows with the state, so a step skips it.
            return [Result(self.name, ops.full(state_view.leading, NAN, "float32"), self.direction)]
        return super()._results(state_view)

    def formula(self, summary: Tensor) -> Tensor:
        leading = tuple(summary.shape[:-3])

        def at_each_place(summary: np.ndarray) -> np.ndarray:
            values = [_frechet(*map(Gaussian.of, summary[place])) for place in np.ndindex(leading)]
            return np.reshape(values, leading)

        if not can_reach_host(self):
            return ops.full(leading, NAN, "float32")
        return backend.call_host(at_each_place, [summary], leading)

    def _review(self, results: list[Result], state_view: StateView) -> None:
        super()._review(results, state_view)
        summary = state_view.view(self._statistics[0])
        counts = summary[..., 0, 0]
        width = summary.shape[-1]
        if 1 < (fewest := counts[counts > 0].min(initial=INF)) <= width:
            message = (
                f"`{self.name}` has {fewest:.0f} examples for features of width {width:,}, too few "
                "for a covariance, so it is far too high. Use many more examples, or `kid`."
            )
            warn_once(self, "few", message, UserWarning)


def _mean_kernel(
    first: np.ndarray, second: np.ndarray, weights: Sequence[np.ndarray], repeats: Repeats
) -> np.ndarray:
    """Average the kernel over all pairs of rows, in each resample. No row is paired with itself."""
    once = np.ones((1, 1)), np.zeros(len(first), "int64")
    counts, buckets = once if repeats.weights is None else repeats.as_table()
    counts = counts.astype("float64")
    size = counts.shape[1]
    width = first.shape[1]
    sums = np.zeros((size, size))
    for start in range(0, len(first), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        kernel = second @ first[rows].T / width + 1
        by_bucket = ops.segment_sum(kernel * kernel * kernel * weights[1], buckets, size)
        sums += ops.segment_sum(by_bucket.T * weights[0][rows], buckets[rows], size)
    pairs = np.outer(*(np.bincount(buckets, x[:, 0], size) for x in weights))
    if first is second:
        own = (np.einsum("ij,ij->i", first, first) / width + 1) ** 3
        sums -= np.diag(np.bincount(buckets, own * weights[0][:, 0], size))
        pairs -= np.diag(np.bincount(buckets, weights[0][:, 0], size))
    # A bucket that is drawn twice makes no pairs with its own copy.
    total, count = (
        ((counts @ x) * counts).sum(axis=1) - (counts * counts - counts) @ x.diagonal()
        for x in (sums, pairs)
    )
    return np.where(count > 0, total / count, NAN)


class KernelDistance(RowMetric, _DistributionMetric):
    """KID: the unbiased squared maximum mean discrepancy over all pairs, which may be below 0.

    A weight counts as that many examples. It is NaN in a model's steps, and has its value when the
    epoch ends.

    Formula: mean k(real, real) + mean k(generated, generated) - 2 mean k(real, generated), where
    k(x, y) = (x·y / width + 1)³ and no example is paired with itself.

    >>> y_true, y_pred = [[0.0], [1.0]], [[1.0], [2.0]]
    >>> metric = KernelDistance()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    9.5

    References:
        Bińkowski et al. (2018), Demystifying MMD GANs.
    """

    key = "kid"

    def declare(self) -> tuple[Statistic, ...]:
        return (FeatureRows(self.reader(), self.max_samples),)

    def _discrepancy(self, blocks: Sequence[np.ndarray], repeats: Repeats) -> np.ndarray:
        real, generated, weights = (x.astype("float64") for x in blocks)
        own, others = weights[:, :1], weights[:, 1:]
        values = (
            _mean_kernel(real, real, (own, own), repeats)
            + _mean_kernel(generated, generated, (others, others), repeats)
            - 2 * _mean_kernel(real, generated, (own, others), repeats)
        )
        return values[0] if repeats.weights is None else values

    def formula(self, rows: Rows) -> Tensor:
        return self.on_repeated_rows(rows, self._discrepancy)


fid = register(FrechetDistance)
kid = register(KernelDistance)
