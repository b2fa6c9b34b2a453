"""Bad values in the data: what is counted, and what the user is told."""

import enum
from typing import TypeAlias

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.shapes import as_float


class InvalidInputWarning(UserWarning):
    """A metric is NaN because of what it was fed. Training goes on."""


class UndefinedMetricWarning(UserWarning):
    """A metric has no finite value on data that is valid, such as an AUC of one class."""


class Fault(enum.Enum):
    """A kind of bad value: what it is, and how to mend it."""

    WEIGHT = ("negative, infinite or NaN sample weights", "Weights must be 0 or more.")
    BINARY_LABEL = (
        "labels that are NaN or out of range [0, 1]",
        "If they are a mask of 0 and 255, divide by 255. Map -1/+1 labels to 0/1, skip padding "
        "with `ignore_class=` and missing labels with `ignore_nan=True`, or give `num_classes=` "
        "if `y_pred` holds class ids.",
    )
    CLASS_LABEL = (
        "labels that are NaN, fractional or out of range",
        "Labels must be whole numbers from 0 to the number of classes less one. Skip padding "
        "with `ignore_class=`, and missing labels with `ignore_nan=True`. If they are a mask of 0 "
        "and 255, divide by 255.",
    )
    NOT_ONE_HOT = (
        "label rows that do not sum to 1",
        'Pass `axis=` if the classes or channels are not last, `task="multilabel"` for multi-hot '
        'rows, or `task="binary"` for a map with no channel axis. Skip all-zero padding rows with '
        "`ignore_class=-1`, and give sequences of class ids a trailing axis of 1.",
    )
    NOT_DISTRIBUTION = (
        "rows of probabilities that do not sum to 1",
        'End the model with a softmax, or pass `from_logits=True` or `task="multilabel"`.',
    )
    NOT_PROBABILITY = (
        "predictions that are NaN or outside [0, 1]",
        "Pass `from_logits=True` if the model outputs logits; NaN means that it has diverged.",
    )
    PREDICTION = ("NaN or infinite predictions", "Check whether the model has diverged.")
    PREDICTED_CLASS = ("predicted class ids out of range", "Check `num_classes=`.")
    TARGET = ("NaN or infinite targets", "Skip missing targets with `ignore_nan=True`.")
    DOMAIN = (
        "targets or predictions outside the range that the formula is defined on",
        "See the metric's docstring for the range, and bound the model's output, for example "
        "with a softplus activation.",
    )
    TERM = (
        "samples for which the formula gave NaN or infinity",
        "Check the data, and guard the formula with `keras.ops.where`.",
    )
    RELEVANCE = (
        "relevance values that are negative, infinite or NaN",
        "Mark padded items with `ignore_class=`, or pass `from_ids=True` if both sides hold ids.",
    )
    ITEM = (
        "item ids that are NaN, fractional or out of range",
        "An id is the item's place among the scores, from 0. Skip padding with "
        "`ignore_class=`, and pass `from_ids=True` if `y_pred` holds the retrieved ids.",
    )
    ID = ("ids that are NaN or fractional", "Leave `from_ids` out if `y_pred` holds scores.")
    OBJECT_CLASS = (
        "objects whose class is NaN, fractional or out of range",
        "Classes are numbered from 0, below `num_classes`, and -1 pads. In a row, the class comes "
        "after the four coordinates and before the score.",
    )
    PARTLY_IGNORED = (
        "rows in which only some targets equal `ignore_class`",
        "Rows are kept or dropped whole: give a sequence of single values a trailing axis of 1.",
    )
    GROUP = (
        "cluster, group or query ids that are fractional, missing or unknown",
        "Each must be a whole number or a name. A group's must be in `groups`, or be its place "
        "there, from 0; give a row with no group -1.",
    )
    INEXACT = (
        "whole numbers too large to keep exactly",
        "Number them from 0, for example with `np.unique(ids, return_inverse=True)`.",
    )
    PIXEL = (
        "true pixel values that are NaN or far outside the range",
        "Pass `max_value=255` for bytes, or a range such as `value_range=(-1, 1)`.",
    )
    BOX = (
        "true boxes with NaN or a negative size",
        "Check `box_format=`. Pad lists of objects with class -1, and skip a "
        "missing single box with `ignore_nan=True`.",
    )
    TOKEN = (
        "token ids that are NaN, fractional or negative",
        "Pass the labels' padding as `ignore_class=`, and the predictions' own as `pad_id=`.",
    )
    INSTANCE = (
        "instance ids that are NaN, fractional or negative",
        "Give each object its own whole number and the background 0, for example with "
        "`scipy.ndimage.label(probabilities > 0.5)`. Skip void pixels with `ignore_class=`.",
    )
    MASK = (
        "predicted masks with values that are NaN or outside [0, 1]",
        "Pass flags or probabilities, such as `logits > 0`.",
    )
    SPACING = ("spacings that are NaN or not above 0", "Give each image its pixels' size.")
    FEATURE = (
        "NaN or infinite features or embeddings",
        "Check the real data, and whether the model has diverged.",
    )
    LABEL = ("labels that are NaN", "Skip examples with no label with `ignore_nan=True`.")
    CATALOG_ID = (
        "right or seen ids that are NaN, fractional or past the table's end",
        "An id is a row of `items`, from 0. Pad lists of ids with -1.",
    )
    EVENT = ("event flags other than 0 and 1", "The columns of `y_true` are time, then event.")
    SCALE = ("scales that are NaN or not above 0", "A constant series has no naive error.")
    ZERO_TARGET = ("targets of 0", "Use `wape` or `smape`, or skip them with `ignore_class=0`.")
    OVERFLOW = (
        "sums too large for float32",
        "Scale the targets, the predictions or the weights down.",
    )
    UNDERFLOW = (
        "sums too small for float32",
        "Scale the targets, the predictions or the weights up.",
    )

    def describe(self, count: float) -> str:
        cause, fix = self.value
        is_counted = self not in (Fault.OVERFLOW, Fault.UNDERFLOW)
        return f"got {count:.0f} {cause}. {fix}" if is_counted else f"got {cause}. {fix}"


# How many bad values of each kind a batch holds; None where it is known to hold none.
Faults: TypeAlias = dict[Fault, Tensor | None]


def fault_vector(faults: Faults) -> Tensor | None:
    """The count of each kind in turn; None if there is known to be none at all."""
    found = {fault: as_float(count) for fault, count in faults.items() if count is not None}
    if not found or (backend.is_host and not any(found.values())):
        return None
    zero = ops.zeros((), backend.float_dtype)
    return ops.stack([found.get(fault, zero) for fault in Fault])
