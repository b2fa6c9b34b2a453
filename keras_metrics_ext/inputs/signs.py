"""Signs that valid input follows another convention than the metric was told of.

No single row proves one, so each batch gives evidence for it or against it, and the epoch's sum
decides. The value stands, with a warning.
"""

import enum
from typing import TypeAlias

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.shapes import as_float


class Sign(enum.Enum):
    """What was seen and how to mend it, in words that follow a metric's name."""

    OWN_PADDING = (
        "counts the ids that fill up most predictions as tokens. If they are padding, pass that "
        "id as `pad_id=`."
    )
    PADDED_LABELS = (
        "counts the zeros that many labels end in as tokens. If they are padding, pass "
        "`ignore_class=0`."
    )
    START_TOKEN = (
        "finds one side a token ahead of the other, as if only it began with a start token. Pass "
        "the ids that are not text as `special_ids=[...]`."
    )
    STARTS_WITH_END = (
        "takes the predictions for empty, as they begin with `end_id`. If that is their start "
        "token too, list it in `special_ids=[...]`."
    )
    PAST_THE_END = (
        "counts the scores past each label's end as inserted tokens. Pass `teacher_forced=True` "
        "if the model was fed the labels, `ctc_blank=` for a CTC head, or `teacher_forced=False` "
        "if those tokens should count."
    )
    FRAMES = (
        "got scores for many more positions than the labels have, and takes each for a token. For "
        "a CTC head pass `ctc_blank=`. Otherwise pass `teacher_forced=False`."
    )
    DARK = (
        "got true images that never reach a hundredth of their range, which flatters it. Pass "
        "their own range, such as `max_value=1`."
    )
    UPPER_HALF = (
        "got true images that are never negative, though their range is. Pass their own range, "
        "such as `value_range=(0, 1)`."
    )
    OTHER_SCALE = (
        "got predictions far beyond the images' range. If they are bytes and the true images are "
        "not, divide them by 255 with `Transformed`."
    )
    ZERO_BOXES = "counts true boxes or masks that are all zeros as objects. Pad with the class -1."
    BOX_SCALE = (
        "got boxes within [0, 1] on one side and boxes in pixels on the other. Multiply the "
        "first by the image's width and height."
    )
    SEMANTIC = (
        "got maps in which one id covers several separate regions, as a class does. Give each "
        "object its own id, for example with `scipy.ndimage.label`."
    )
    IDS_AS_SCORES = (
        "takes `y_pred` for scores and `y_true` for relevance, though both look like item ids. If "
        "they are, pass `from_ids=True`."
    )


# For each sign that was looked for, this batch's evidence: above 0 for it, below 0 against it.
Signs: TypeAlias = dict[Sign, Tensor]
# The weight of evidence that settles the matter against a sign.
VETO = 1e9


def sign_vector(signs: Signs | None) -> Tensor | None:
    if signs is None:
        return None
    zero = ops.zeros((), backend.float_dtype)
    return ops.stack([as_float(signs[sign]) if sign in signs else zero for sign in Sign])
