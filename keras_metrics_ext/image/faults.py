"""The kinds of invalid input in this field, each with its fix."""

from keras_metrics_ext.inputs.faults import ConventionHint, InvalidInput

BAD_PIXEL = InvalidInput(
    "true pixel values that are NaN or far outside the range",
    "Pass `max_value=255` for bytes, or a range such as `value_range=(-1, 1)`.",
)
DARK_IMAGES = ConventionHint(
    "got true images that never reach a hundredth of their range, which flatters it. Pass "
    "their own range, such as `max_value=1`."
)
UPPER_HALF = ConventionHint(
    "got true images that are never negative, though their range is. Pass their own range, "
    "such as `value_range=(0, 1)`."
)
OTHER_SCALE = ConventionHint(
    "got predictions far beyond the images' range. If they are bytes and the true images are "
    "not, divide them by 255 with `Transformed`."
)


TWO_SCALES = ConventionHint(
    "got examples from 0 to 255 on one side, and within 1 of 0 on the other. Bring both to the "
    "scale that `features` takes, for example by dividing the first by 255."
)
