"""How well the objects of a map are found and outlined."""

from typing import Any

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import argument, number
from keras_metrics_ext.core.keys import Result, Role
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.intervals.estimates import UNIT_RANGE
from keras_metrics_ext.intervals.methods import JackknifeT, Method
from keras_metrics_ext.segmentation.segments import MatchingReader
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView


class PanopticQuality(DataMetric):
    """The matched objects' overlap, with a penalty for each one missed or made up.

    Objects match if their intersection over union is above `iou`, and counts are pooled over
    images. It is the product of its parts: `pq/f1`, the F1 of the matches, and `pq/iou`, their mean
    overlap. The function gives the headline.

    Formula: the sum of the matches' IoU / (tp + fp / 2 + fn / 2).

    >>> y_true, y_pred = [[[1, 1, 1, 0, 2, 2]]], [[[7, 7, 7, 7, 0, 0]]]
    >>> round(float(pq(y_true, y_pred)), 3)
    0.5

    References:
        Kirillov et al. (2019), Panoptic segmentation.
    """

    key = "pq"
    _limits = UNIT_RANGE
    _unit = "example"
    _undefined_when = "there is no object, true or predicted"
    _shapes = (
        "Both are `(images, height, width)` maps of instance ids, with 0 as the background and a "
        "depth before the height for volumes. The two sides' ids need not agree."
    )

    iou: float = argument(
        number("a number from 0.5, where a match is unique, to below 1", lambda x: 0.5 <= x < 1),
        "The overlap that a match must exceed.",
        default=0.5,
    )

    def _terms(self, batch: Batch) -> Terms:
        return Terms([batch.y_pred[:, column : column + 1] for column in range(4)])

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, reader_for(self, MatchingReader, self.iou), self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        """The headline and the parts, along the last axis."""
        overlap, matches, true, found = sums.totals
        objects = (true + found) / 2
        return ops.concatenate([overlap / objects, matches / objects, overlap / matches], axis=-1)

    def _method(self, layout: Layout) -> Method:
        return JackknifeT(self._limits, " with an object")

    def _cases(self, *views: Any) -> np.ndarray:
        _, matches, true, found = views[0].totals
        return np.concatenate([true + found, true + found, matches], axis=-1)

    def blank(self) -> Tensor:
        return ops.full((3,), NAN, "float32")

    def _named(self, value: Any) -> list[Result]:
        parts = Result(self.name, value[..., 1:], self.direction, Role.PART, ("f1", "iou"))
        return [Result(self.name, value[..., 0], self.direction), parts]

    def _review(self, results: list[Result], state_view: StateView) -> None:
        # An untrained model has no match, and so no mean overlap.
        super()._review(results[:1], state_view)


pq = register(PanopticQuality)
