"""What can be wrong with this field's input, and how to mend it."""

from keras_metrics_ext.inputs.faults import InvalidInput

OUT_OF_DOMAIN = InvalidInput(
    "targets or predictions outside the range that the formula is defined on",
    "See the metric's docstring for the range, and bound the model's output, for example "
    "with a softplus activation.",
)
BAD_SCALE = InvalidInput(
    "scales that are NaN or not above 0", "A constant series has no naive error."
)
ZERO_TARGET = InvalidInput(
    "targets of 0", "Use `wape` or `smape`, or skip them with `ignore_class=0`."
)
