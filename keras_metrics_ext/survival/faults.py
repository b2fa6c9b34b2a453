"""What can be wrong with this field's input, and how to mend it."""

from keras_metrics_ext.inputs.faults import InvalidInput

BAD_EVENT = InvalidInput(
    "event flags other than 0 and 1", "The columns of `y_true` are time, then event."
)
