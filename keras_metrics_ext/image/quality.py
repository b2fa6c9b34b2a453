"""How close an image is to the true one, as a mean over images."""

import math
from dataclasses import KW_ONLY

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF, Tensor
from keras_metrics_ext.core.arguments import POSITIVE, argument, list_of, number, refusal
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.core.types import Argument, Numbers
from keras_metrics_ext.image.image_reader import ImageReader
from keras_metrics_ext.image.windows import RADIUS, windowed
from keras_metrics_ext.inputs.axes import Examples
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.shapes import as_float, share
from keras_metrics_ext.intervals.estimates import SIGNED_UNIT_RANGE
from keras_metrics_ext.state.statistic import Statistic


class _ImageMetric(DataMetric):
    _is_smooth = True
    _unit = "example"
    _shapes = (
        "Both are `(images, height, width, channels)` or `(images, height, width)`; volumes have a "
        "depth before the height."
    )

    max_value: float = argument(
        POSITIVE, "The top of the range, which starts at 0: 1 or 255.", default=1.0
    )
    _: KW_ONLY
    value_range: Argument[Numbers | None, tuple[float, ...] | None] = argument(
        list_of(number(), "the least and the greatest value"),
        "Both ends of a range that does not start at 0, such as (-1, 1), in place of `max_value`.",
        default=None,
    )

    def check(self) -> None:
        super().check()
        ends = self.value_range
        if ends and not (len(ends) == 2 and ends[0] < ends[1]):
            raise refusal("value_range", "the least value, then a greater one", ends)
        if ends and self.max_value != 1:
            raise refusal("max_value", "left out with `value_range`", self.max_value)

    @property
    def _ends(self) -> tuple[float, ...]:
        return self.value_range or (0.0, self.max_value)

    @property
    def _span(self) -> float:
        return self._ends[1] - self._ends[0]

    def _terms(self, batch: Batch) -> Terms:
        raise NotImplementedError

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, reader_for(self, ImageReader, *self._ends), self._terms),)


class PSNR(_ImageMetric):
    """The peak signal-to-noise ratio of each image in decibels: 10 log10(max_value² / MSE).

    >>> y_true, y_pred = np.full((1, 11, 11, 1), 0.5), np.full((1, 11, 11, 1), 0.4)
    >>> metric = PSNR()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    20.0
    """

    key = "psnr"
    _undefined_when = "an image is predicted without any error"

    def _terms(self, batch: Batch) -> Terms:
        each = batch.reducer.changed(axes=Examples.of(batch.reducer.shape))
        y_true = as_float(batch.y_true)
        y_pred = as_float(batch.y_pred)
        errors = ops.mean(ops.square((y_pred - y_true) / self._span), axis=1, keepdims=True)
        error = share(each.total(errors), each.total(ops.ones_like(errors)))
        decibels = ops.log(ops.where(error > 0, error, 1.0)) * (-10 / math.log(10))
        return Terms([decibels, as_float(error == 0)], reducer=batch.reducer.of_examples())

    def formula(self, sums: Sums) -> Tensor:
        return ops.where(sums.totals[1] > 0, INF, sums.mean)[..., 0]


class SSIM(_ImageMetric):
    """The structural similarity of each image, by Wang's Gaussian window of 11 with no padding.

    It is the mean over windows and channels of
    (2 μx μy + c1) (2 cov + c2) / ((μx² + μy² + c1) (var x + var y + c2)),
    where c1 is (0.01 max_value)² and c2 is (0.03 max_value)². Windows on masked pixels are skipped.

    >>> y_true, y_pred = np.full((1, 11, 11, 1), 0.5), np.full((1, 11, 11, 1), 0.4)
    >>> metric = SSIM()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.976

    References:
        Wang et al. (2004), Image quality assessment: from error visibility to structural
        similarity.
    """

    key = "ssim"
    _limits = SIGNED_UNIT_RANGE
    _undefined_when = "no image has a whole window of pixels that count"

    def _terms(self, batch: Batch) -> Terms:
        reducer = batch.reducer
        examples, *sizes = reducer.shape
        if any(isinstance(size, int) and size <= 2 * RADIUS for size in sizes):
            raise ValueError(
                f"`{self.name}` needs at least 11 pixels along each axis. Pass `axis=` if the "
                f"channels are not last, and give a single image a batch axis. "
                f"Received: images of {tuple(sizes)}"
            )

        def as_maps(x: Tensor) -> Tensor:
            return ops.reshape(ops.swapaxes(reducer.by_example(x), 1, 2), (-1, *sizes))

        def by_image(x: Tensor) -> Tensor:
            windows = math.prod(ops.shape(x)[1:]) * ops.shape(batch.y_true)[1]
            return ops.mean(ops.reshape(x, (examples, windows)), axis=1, keepdims=True)

        x, y = (
            as_maps(reducer.changed(weights=None).weighted(z)) / self._span
            for z in (batch.y_true, batch.y_pred)
        )
        # In terms of the difference, and about the middle, so that little cancels in float32.
        gap = x - y
        middle = (x + y) - 1.0
        mean_gap = windowed(gap)
        mean_middle = windowed(middle)
        gap_spread = windowed(gap * gap) - mean_gap * mean_gap
        spread = (windowed(middle * middle) - mean_middle * mean_middle + gap_spread) / 2
        power = (ops.square(mean_middle + 1.0) + mean_gap * mean_gap) / 2
        similarity = (1.0 - mean_gap * mean_gap / (power + 1e-4)) * (
            1.0 - gap_spread / (spread + 9e-4)
        )
        if reducer.live is None:
            return Terms([by_image(similarity)], None, reducer.of_examples(), skips=True)
        left_out = as_float(ops.expand_dims(~reducer.live, 1)) + as_float(
            ops.zeros_like(batch.y_true)
        )
        is_whole = as_float(windowed(as_maps(left_out)) == 0)
        whole = by_image(is_whole)
        return Terms(
            [share(by_image(similarity * is_whole), whole)],
            whole > 0,
            reducer.of_examples(),
            skips=True,
        )

    def formula(self, sums: Sums) -> Tensor:
        return sums.mean[..., 0]


psnr = register(PSNR)
ssim = register(SSIM)
