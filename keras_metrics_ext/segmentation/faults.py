"""What can be wrong with this field's input, and how to mend it."""

from keras_metrics_ext.inputs.faults import ConventionHint, InvalidInput

BAD_INSTANCE = InvalidInput(
    "instance ids that are NaN, fractional or negative",
    "Give each object its own whole number and the background 0, for example with "
    "`scipy.ndimage.label(probabilities > 0.5)`. Skip void pixels with `ignore_class=`.",
)
BAD_SPACING = InvalidInput(
    "spacings that are NaN or not above 0", "Give each image its pixels' size."
)
SEMANTIC_MAP = ConventionHint(
    "got maps in which one id covers several separate regions, as a class does. Give each "
    "object its own id, for example with `scipy.ndimage.label`.",
    may_be_meant=True,
)
