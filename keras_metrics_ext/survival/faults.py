"""The kinds of invalid input in this field, each with its fix."""

from keras_metrics_ext.inputs.faults import InvalidInput

BAD_EVENT = InvalidInput(
    "event flags other than 0 and 1", "The columns of `y_true` are time, then event."
)
