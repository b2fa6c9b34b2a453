"""Panoptic quality: how well the objects in a mask are found and outlined."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import argument, integer, list_of, number, refusal
from keras_metrics_ext.core.keys import Result, Role
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.core.types import Argument
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import mean_of_defined, share
from keras_metrics_ext.intervals.estimates import UNIT_RANGE
from keras_metrics_ext.intervals.methods import JackknifeT, Method
from keras_metrics_ext.segmentation.segments import MatchingReader
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView

_CLASSES = list_of(
    integer(0, 2**20), "a list of distinct class ids", distinct=True, may_be_empty=True
)


class PanopticQuality(DataMetric):
    """The matched objects' overlap, with a penalty for each one missed or made up.

    Objects match if their intersection over union is above `iou`, and counts are pooled over
    images. It is the product of its parts: `pq/f1`, the F1 of the matches, and `pq/iou`, their mean
    overlap. The function returns only the main value.

    With `things` or `stuff`, it follows the COCO panoptic task: only objects of one class match,
    each key is a mean over the classes that occur, and `pq/things` and `pq/stuff` are logged too.

    Formula: the sum of the matches' IoU / (tp + fp / 2 + fn / 2).

    >>> y_true, y_pred = [[[1, 1, 1, 0, 2, 2]]], [[[7, 7, 7, 7, 0, 0]]]
    >>> metric = PanopticQuality()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()["pq"]), 3)
    0.5

    References:
        Kirillov et al. (2019), Panoptic segmentation.
    """

    key = "pq"
    _limits = UNIT_RANGE
    _unit = "example"
    _pools_before_its_formula = True
    _undefined_when = "there is no object, true or predicted"
    _shapes = (
        "Both are `(images, height, width)` maps of instance ids, with 0 as the background and a "
        "depth before the height for volumes. With `things` or `stuff`, they are pairs of class "
        "and instance, as `(images, ..., 2)`. The two sides' instance ids need not agree."
    )

    iou: float = argument(
        number("a number from 0.5, where a match is unique, to below 1", lambda x: 0.5 <= x < 1),
        "The overlap that a match must exceed.",
        default=0.5,
    )

    _: KW_ONLY
    things: Argument[Iterable[int] | None, tuple[int, ...] | None] = argument(
        _CLASSES, "The classes that have instances.", default=None
    )
    stuff: Argument[Iterable[int] | None, tuple[int, ...] | None] = argument(
        _CLASSES,
        "The classes of which an image has one region, whatever its instance ids.",
        default=None,
    )
    void: int | None = argument(
        integer(),
        "The class, or with no classes the id, of unlabelled pixels. They count in no overlap, "
        "and a prediction that lies mostly on them is not a false positive. "
        "`ignore_class` is void too.",
        default=None,
    )

    def check(self) -> None:
        super().check()
        things, stuff = set(self.things or ()), set(self.stuff or ())
        if things & stuff or self.void in things | stuff:
            raise refusal("things", "classes that are neither `stuff` nor `void`", self.things)

    @property
    def _kinds(self) -> dict[str, slice]:
        """Return the columns of the things and of the stuff, if there are classes."""
        count = len(self.things or ())
        return {"things": slice(count), "stuff": slice(count, None)} if count or self.stuff else {}

    def _terms(self, batch: Batch) -> Terms:
        count = batch.layout.width
        return Terms([batch.y_pred[:, part * count : (part + 1) * count] for part in range(4)])

    def declare(self) -> tuple[Statistic, ...]:
        classes = self.things or (), self.stuff or ()
        reader = reader_for(self, MatchingReader, *classes, self.void, self.iou)
        return (SumStatistic.of(self, reader, self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        """Compute the main value and its parts, along the last axis."""
        overlap, matches, true, found = sums.totals
        objects = (true + found) / 2
        quality = overlap / objects
        if not self._kinds:
            return ops.concatenate([quality, matches / objects, overlap / matches], axis=-1)
        # As in COCO, a class that occurs and has no match counts as an overlap of 0.
        overlaps = ops.where(objects > 0, share(overlap, matches), NAN)
        columns = ops.arange(quality.shape[-1], dtype="int32")
        is_thing = columns < len(self.things or ())
        by_kind = (ops.where(flags, quality, NAN) for flags in (is_thing, ~is_thing))
        means = map(mean_of_defined, (quality, matches / objects, overlaps, *by_kind))
        return ops.stack(list(means), axis=-1)

    def _method(self, layout: Layout) -> Method:
        return JackknifeT(self._limits, " with an object")

    def _cases(self, *views: Any) -> np.ndarray:
        _, matches, true, found = views[0].totals
        objects = true + found
        cases = [objects, objects, matches, *(objects[..., own] for own in self._kinds.values())]
        return np.stack([own.sum(axis=-1) for own in cases], axis=-1)

    def blank(self) -> Tensor:
        return ops.full((3 + len(self._kinds),), NAN, "float32")

    def _named(self, value: Any) -> list[Result]:
        parts = Result(
            self.name, value[..., 1:], self.direction, Role.PART, ("f1", "iou", *self._kinds)
        )
        return [Result(self.name, value[..., 0], self.direction), parts]

    def _review(self, results: list[Result], state_view: StateView) -> None:
        # An untrained model has no match, and so no mean overlap.
        super()._review(results[:1], state_view)


pq = register(PanopticQuality)
