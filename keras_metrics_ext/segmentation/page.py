"""The report's sections for masks and maps of instances."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.classification.f_scores import Dice, Jaccard
from keras_metrics_ext.classification.page import ClassesPage, are_logits, has_scores, is_plain_map
from keras_metrics_ext.classification.readers.decisions import cut_points
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.drawing.examples import SURE, channels_last, draw_ids
from keras_metrics_ext.drawing.names import ALIAS_TITLES, PART_TITLES, TITLES
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.drawing.tasks import PageTask, Sample, are_whole
from keras_metrics_ext.wrappers.per_example import PerExample

TITLES.update(hausdorff="Hausdorff distance")
ALIAS_TITLES.update(hd95="95th-percentile Hausdorff distance")
PART_TITLES.update(
    pq={
        "f1": "F1 of the objects",
        "iou": "Overlap of the matched objects",
        "things": "Panoptic quality of things",
        "stuff": "Panoptic quality of stuff",
    }
)


def _class_maps(review: Review, truth: np.ndarray, guesses: list[np.ndarray]) -> list[np.ndarray]:
    def as_ids(example: np.ndarray, cut: Any) -> np.ndarray:
        has_channels = example.ndim > 2 and example.size > min(x.size for x in (truth, *guesses))
        has_channels |= review.shared["task"] == "multilabel" or _is_one_hot(truth, review)
        if not has_channels:
            return np.squeeze(example > cut if has_scores(review) and cut is not None else example)
        rows = channels_last(review, example)
        if review.shared["task"] != "multilabel":
            return rows.argmax(axis=-1)
        return ((rows > (SURE if cut is None else cut)) * np.arange(1, rows.shape[-1] + 1)).max(-1)

    cuts = (
        cut_points(review.thresholds.get(m, SURE), are_logits(review, m), "float32")
        for m in review.models
    )
    return [as_ids(truth, None), *map(as_ids, guesses, cuts)]


def _is_one_hot(truth: np.ndarray, review: Review) -> bool:
    rows = channels_last(review, truth)
    return truth.ndim > 2 and rows.shape[-1] == review.class_count and (rows.sum(-1) == 1).all()


class _Masks(ClassesPage):
    name = "masks"
    words = "semantic segmentation"
    turn = 80
    counted = "pixels"
    metrics_of_one = ("dice",)
    shows_spread = True
    caption = (
        "Each class has a colour, and ignored pixels are grey. A volume shows its worst slice."
    )

    def recognizes(self, sample: Sample) -> bool:
        if not sample.are_alike_numbers:
            return are_whole(sample.known) and self.fits(sample)
        is_colour = sample.shapes[1][3:] == (3,)
        return sample.are_integers and sample.is_map and sample.known.max() < 100 and not is_colour

    def fits(self, sample: Sample) -> bool:
        return sample.y_pred.ndim > 3 or is_plain_map(sample.y_true, sample.y_pred)

    def metrics(self, review: Review) -> Sequence[MetricLike]:
        count = review.class_count
        # The background would flatter every model.
        labels = range(1, count) if review.shared["task"] == "multiclass" and count > 2 else None
        return PerExample(Dice(labels=labels)), Jaccard(labels=labels, name="iou"), "hd95"

    def example_metrics(self, review: Review, chosen: Sequence[Metric]) -> list[Metric]:
        return PageTask.example_metrics(self, review, chosen)

    def baseline(self, review: Review) -> None:
        """Give none, since an empty mask has no overlap and no surface."""

    def describe(self, review: Review, example: Any, model: str | None) -> str | None:
        return None

    def draw(self, review: Review, panels: Sequence[Any], sides: list[Any]) -> None:
        draw_ids(
            panels, _class_maps(review, sides[0], sides[1:]), review.shared.get("ignore_class")
        )


class _Instances(PageTask):
    name = "instances"
    words = "instance segmentation"
    usual_metrics = ("pq",)
    caption = "Colours only tell objects apart."

    def draw(self, review: Review, panels: Sequence[Any], sides: list[Any]) -> None:
        if sides[0].ndim > 2 and sides[0].shape[-1] == 2:  # Pairs of class and instance.
            sides = [1 + pairs[..., 0] + 3 * pairs[..., 1] for pairs in sides]
        draw_ids(panels, list(map(np.squeeze, sides)), review.shared.get("ignore_class"))
