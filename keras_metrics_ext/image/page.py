"""The report's sections for restored and generated images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.drawing.examples import channels_last, most_wrong_slice
from keras_metrics_ext.drawing.names import TITLES
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.drawing.tasks import PageTask, Sample
from keras_metrics_ext.image.windows import RADIUS

TITLES.update(fid="Fréchet distance (FID)", kid="Kernel distance (KID)")


def _draw_images(panels: Sequence[Any], review: Review, images: list[np.ndarray]) -> None:
    low, high = review.shared.get("value_range") or (0, review.shared.get("max_value", 1))
    images = [channels_last(review, x) if x.ndim > 2 else x[..., None] for x in images]
    for axes, image in zip(panels, most_wrong_slice(images, 3), strict=True):
        image = np.clip(np.nan_to_num((image.astype(float) - low) / (high - low)), 0, 1)
        axes.imshow(image if image.shape[-1] == 3 else image.mean(-1), "gray", vmin=0, vmax=1)


class _Images(PageTask):
    name = "images"
    words = "image restoration"
    turn = 55
    caption = "A volume shows its worst slice."

    def recognizes(self, sample: Sample) -> bool:
        is_image = sample.is_map and sample.y_pred.ndim > 3
        return sample.are_alike_numbers and not sample.are_integers and is_image

    def metrics(self, review: Review) -> Sequence[MetricLike]:
        has_windows = min(review.sample.y_true.shape[1:3]) > 2 * RADIUS
        return ("psnr", "ssim") if has_windows else ("psnr",)

    def draw(self, review: Review, panels: Sequence[Any], sides: list[Any]) -> None:
        _draw_images(panels, review, sides)


class _Generated(PageTask):
    name = "generated"
    words = "generation"
