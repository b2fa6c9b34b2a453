"""The kinds of invalid input in this field, each with its fix."""

from keras_metrics_ext.inputs.faults import ConventionHint, InvalidInput

BAD_OBJECT_CLASS = InvalidInput(
    "objects whose class is NaN, fractional or out of range",
    "Classes are numbered from 0, below `num_classes`, and -1 pads. In a row, the class comes "
    "after the four coordinates and before the score.",
)
BAD_BOX = InvalidInput(
    "true boxes with NaN or a negative size",
    "Check `box_format=`. Pad lists of objects with class -1, and skip a "
    "missing single box with `ignore_nan=True`.",
)
BAD_MASK = InvalidInput(
    "predicted masks with values that are NaN or outside [0, 1]",
    "Pass flags or probabilities, such as `logits > 0`.",
)
ZERO_BOXES = ConventionHint(
    "counts true boxes or masks that are all zeros as objects. Pad with the class -1."
)
BOX_SCALE = ConventionHint(
    "got boxes within [0, 1] on one side and boxes in pixels on the other. Multiply the "
    "first by the image's width and height."
)
