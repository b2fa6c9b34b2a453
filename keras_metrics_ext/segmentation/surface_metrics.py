"""How far a predicted mask's boundary lies from the true one, as a mean over examples."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, cast

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import FLOAT_MAX, Direction, Tensor
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.counting import DecisionMetric
from keras_metrics_ext.core.arguments import (
    NOT_NEGATIVE,
    POSITIVE,
    TEXT,
    argument,
    either,
    list_of,
    number,
    refusal,
)
from keras_metrics_ext.core.keys import Parts
from keras_metrics_ext.core.registry import alias, register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.core.types import Argument, Numbers
from keras_metrics_ext.inputs.axes import at_positions
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.containers import Unreadable, as_tensor
from keras_metrics_ext.inputs.faults import Faults
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float, fits, mean_of_defined, take_columns
from keras_metrics_ext.inputs.side_columns import side_column
from keras_metrics_ext.intervals.estimates import FROM_ZERO, UNIT_RANGE
from keras_metrics_ext.intervals.methods import JackknifeTWithMisses, Method
from keras_metrics_ext.segmentation.distances import Gauge, diagonals, surface_measures
from keras_metrics_ext.segmentation.faults import BAD_SPACING
from keras_metrics_ext.state.statistic import Statistic


class SurfaceMetric(DecisionMetric, Averaged):
    """A class in neither mask is skipped, and one in only one of them gets the worst score."""

    averages = ()
    direction = cast(Direction, "min")
    # Which of `surface_measures` it is.
    _measure: ClassVar[int]
    _unit = "example"
    _pools_before_its_formula = True
    _limits = FROM_ZERO
    _undefined_when = "a class is in no mask, true or predicted"
    _shapes = (
        "`y_pred` is `(images, height, width, classes)`, with a depth before the height for "
        "volumes, and `y_true` class ids or the same shape. Of several classes, class 0 is the "
        "background and is left out unless `labels` names it."
    )

    _: KW_ONLY
    spacing: Argument[float | Numbers | str, float | tuple[float, ...] | str] = argument(
        either(either(POSITIVE, list_of(POSITIVE, "a list of one for each axis")), TEXT),
        "The size of a pixel, or its size along each axis of the mask; or the key of a side column "
        "that holds either for each image.",
        default=1.0,
    )

    def check(self) -> None:
        self.average = "auto" if self.average == "macro" else self.average
        super().check()

    def _classes(self, layout: Layout) -> tuple[int, ...]:
        first = int(layout.kind != "multilabel")
        return self.resolve(layout)[1] or tuple(range(first, layout.num_classes))

    def _masks(self, batch: Batch, y: Tensor, sizes: Sequence[Any]) -> Tensor:
        """Return `(examples * classes, ...)` flags, in which ignored pixels are background."""
        classes = self._classes(batch.layout)
        known = batch.known
        if batch.layout.kind == "multilabel":
            flags = take_columns(both(y, known), classes)
        else:
            flags = ops.reshape(ops.cast(y, "int32"), (-1, 1)) == ops.convert_to_tensor(
                classes, "int32"
            )
        flags = batch.reducer.by_example(both(flags, batch.reducer.counted(flags)))
        return ops.reshape(ops.swapaxes(flags, 1, 2), (-1, *sizes))

    def _spacing_column(self, batch: Batch) -> Tensor:
        """Read each image's pixel spacing from a side column, as `(images, 1 or axes)`."""
        try:
            column = as_float(as_tensor(side_column(batch.x, str(self.spacing))))
        except Unreadable as fault:
            raise ValueError(f"The column {self.spacing!r} {fault}") from None
        images = batch.reducer.shape[0]
        shape = tuple(column.shape)
        if len(shape) not in (1, 2) or not fits(
            shape[:1], (images if type(images) is int else None,)
        ):
            raise refusal("spacing", "a column of the shape (images,) or (images, axes)", shape)
        return ops.reshape(column, (-1, math.prod(shape[1:])))

    def _faults(self, batch: Batch) -> Faults:
        if not isinstance(self.spacing, str):
            return {}
        images = batch.reducer.of_examples()
        return {BAD_SPACING: images.count_outside(self._spacing_column(batch), 1e-18)}

    def _steps(self, batch: Batch) -> tuple[Any, ...]:
        """Return the spacing for all axes or for each, as numbers or as `(images, 1)` tensors."""
        if not isinstance(self.spacing, str):
            return self.spacing if isinstance(self.spacing, tuple) else (self.spacing,)
        column = self._spacing_column(batch)
        column = ops.where((column > 0) & (column <= FLOAT_MAX), column, 1.0)
        return tuple(column[:, axis : axis + 1] for axis in range(column.shape[1]))

    def _grid(self, batch: Batch) -> tuple[list[Any], tuple[Any, ...]]:
        """Return the length and the spacing of each axis of the maps. An axis of 1 is no depth."""
        given = batch.reducer.shape[1:]
        axes = [
            axis for axis, size in enumerate(given) if not (isinstance(size, int) and size == 1)
        ]
        axes = axes if len(axes) > 1 else list(range(len(given)))
        if len(axes) not in (2, 3):
            raise ValueError(
                f"`{self.name}` needs a batch of maps with two or three axes. Give a single map a "
                'batch axis, and maps with no channel axis `task="binary"` or `num_classes=`. '
                f"Received: {len(axes)} of them, {batch.layout}"
            )
        spacing = self._steps(batch)
        if len(spacing) == 1 and not isinstance(self.spacing, tuple):
            spacing *= len(axes)
        if len(spacing) == len(given):
            spacing = tuple(spacing[axis] for axis in axes)
        if len(spacing) != len(axes):
            raise refusal(
                "spacing", f"one number, or one for each of {len(axes)} axes", self.spacing
            )
        return [given[axis] for axis in axes], spacing

    def _terms(self, batch: Batch) -> Terms:
        sizes, spacing = self._grid(batch)
        columns = (-1, len(self._classes(batch.layout)))
        by_mask = tuple(
            step
            if isinstance(step, float)
            else at_positions((ops.shape(step)[0], columns[1]), step[:, 0])
            for step in spacing
        )
        gauge = Gauge(by_mask, getattr(self, "percentile", 100), getattr(self, "tolerance", 0))
        truth, guess = (self._masks(batch, y, sizes) for y in (batch.y_true, batch.y_pred))
        values = ops.reshape(surface_measures(truth, guess, gauge)[:, self._measure], columns)
        has_truth, has_guess = (
            ops.reshape(ops.any(ops.reshape(x, (-1, math.prod(sizes))), axis=1), columns)
            for x in (truth, guess)
        )
        diagonal = ops.zeros_like(values) + diagonals(batch.reducer.live, sizes, spacing)
        worst = diagonal if self.direction == "min" else 0.0
        terms = [ops.where(has_truth & has_guess, values, worst), diagonal]
        only = has_truth | has_guess
        return Terms(terms, only, batch.reducer.of_examples(), skips=True)

    def _score_of_a_miss(self, sums: Sums) -> np.ndarray:
        worst = sums.totals[1] / sums.weight
        return (worst if self.has_parts else mean_of_defined(worst)[..., None])[None]

    def _method(self, layout: Layout) -> Method:
        if self.direction == "max":
            return super()._method(layout)
        return JackknifeTWithMisses(self._limits, disaster=self._score_of_a_miss)

    def _field(self) -> str | None:
        return "masks"

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, self.reader(), self._terms, self._faults),)

    def formula(self, sums: Sums) -> Tensor | Parts:
        if not self.has_parts:
            return mean_of_defined(sums.mean)
        names = self.names_of(sums.layout.num_classes)
        return Parts([names[i] for i in self._classes(sums.layout)], sums.mean)

    def blank(self) -> Tensor | Parts:
        is_named = self.labels or not self.has_parts
        return super().blank() if is_named else Parts((), None)


class HausdorffDistance(SurfaceMetric):
    """The furthest that either boundary strays from the other, as in MONAI.

    It is the larger of the two directions' `percentile` of the distances from each boundary pixel
    to the nearest on the other boundary. A class in only one mask scores the image's diagonal.

    >>> y_true, y_pred = np.tri(4, dtype=int)[None], np.eye(2)[np.tri(4, k=-2, dtype=int)[None]]
    >>> metric = HausdorffDistance()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    2.0

    References:
        Huttenlocher, Klanderman and Rucklidge (1993), Comparing images using the Hausdorff
        distance.
    """

    key = "hausdorff"
    _measure = 0

    percentile: float = argument(
        number("a number above 0 and at most 100", lambda x: 0 < x <= 100),
        "The percentile of the distances. 95 ignores a few stray pixels.",
        default=100.0,
    )


class AverageSurfaceDistance(SurfaceMetric):
    """The mean distance from the pixels of both boundaries to the other one, as in MONAI.

    A class in only one mask scores the image's diagonal.

    >>> y_true, y_pred = np.tri(4, dtype=int)[None], np.eye(2)[np.tri(4, k=-2, dtype=int)[None]]
    >>> metric = AverageSurfaceDistance()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.736

    References:
        Heimann et al. (2009), Comparison and evaluation of methods for liver segmentation from CT
        datasets.
    """

    key = "assd"
    _measure = 1


class SurfaceDice(SurfaceMetric):
    """The share of both boundaries' pixels that lie within `tolerance` of the other, as in MONAI.

    A class in only one mask scores 0.

    >>> y_true, y_pred = np.tri(4, dtype=int)[None], np.eye(2)[np.tri(4, k=-2, dtype=int)[None]]
    >>> metric = SurfaceDice()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667

    References:
        Nikolov et al. (2018), Deep learning to achieve clinically applicable segmentation of head
        and neck anatomy for radiotherapy.
    """

    key = "surface_dice"
    _limits = UNIT_RANGE
    direction = "max"
    _measure = 2

    tolerance: float = argument(
        NOT_NEGATIVE,
        "The largest distance that counts as a match, in the units of `spacing`.",
        default=1.0,
    )


hausdorff = register(HausdorffDistance)
hd95 = alias(
    HausdorffDistance,
    "hd95",
    example=(
        ">>> y_true = np.tri(4, dtype=int)[None]\n"
        ">>> y_pred = np.eye(2)[np.tri(4, k=-2, dtype=int)[None]]\n"
        ">>> round(float(hd95(y_true, y_pred)), 3)\n2.0"
    ),
    percentile=95,
)
assd = register(AverageSurfaceDistance)
surface_dice = register(SurfaceDice)
