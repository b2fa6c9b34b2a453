"""The kinds of invalid input in this field, each with its fix."""

from keras_metrics_ext.inputs.faults import ConventionHint, InvalidInput

OUT_OF_DOMAIN = InvalidInput(
    "targets or predictions outside the range that the formula is defined on",
    "See the metric's docstring for the range, and bound the model's output, for example "
    "with a softplus activation.",
)
BAD_SCALE = InvalidInput(
    "scales that are NaN or negative", "A scale is the naive forecast's mean absolute error."
)
ZERO_TARGET = InvalidInput(
    "targets of 0", "Use `wape` or `smape`, or skip them with `ignore_class=0`."
)

NO_LEVELS = InvalidInput(
    "several quantiles whose levels it does not know",
    "Pass the level of each output, as in `CRPS(alpha=[0.1, 0.5, 0.9])`.",
    is_counted=False,
)

CONSTANT_SERIES = ConventionHint(
    "skips the series whose scale is 0, as a constant one has no naive error. `by_example` of "
    "`predictions` names them.",
    may_be_meant=True,
)
