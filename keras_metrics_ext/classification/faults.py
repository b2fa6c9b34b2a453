"""The kinds of invalid input in this field, each with its fix."""

from keras_metrics_ext.inputs.faults import ConventionHint, InvalidInput

BAD_BINARY_LABEL = InvalidInput(
    "labels that are NaN or out of range [0, 1]",
    "If they are a mask of 0 and 255, divide by 255. Map -1/+1 labels to 0/1, skip padding "
    "with `ignore_class=` and missing labels with `ignore_nan=True`, or give `num_classes=` "
    "if `y_pred` holds class ids.",
)
BAD_CLASS_LABEL = InvalidInput(
    "labels that are NaN, fractional or out of range",
    "Labels must be whole numbers from 0 to the number of classes less one. Skip padding "
    "with `ignore_class=`, and missing labels with `ignore_nan=True`. If they are a mask of 0 "
    "and 255, divide by 255.",
)
NOT_DISTRIBUTION = InvalidInput(
    "rows of probabilities that do not sum to 1",
    'End the model with a softmax, or pass `from_logits=True` or `task="multilabel"`.',
)
NOT_PROBABILITY = InvalidInput(
    "predictions that are NaN or outside [0, 1]",
    "Pass `from_logits=True` if the model outputs logits; NaN means that it has diverged.",
)
BAD_PREDICTED_CLASS = InvalidInput("predicted class ids out of range", "Check `num_classes=`.")


_ONE_CLASS_LEFT = (
    "has no {} left, as all of them have a sample weight of 0, which marks padding. Pass "
    '`ignore_class="none"` to score rows of weight 0 too.'
)
NO_POSITIVES_LEFT = ConventionHint(_ONE_CLASS_LEFT.format("positives"))
NO_NEGATIVES_LEFT = ConventionHint(_ONE_CLASS_LEFT.format("negatives"))
SCALED_TWICE = ConventionHint(
    "got labels that are all 0 or 1/255, so none counts as positive. The masks were 0 and 1 "
    "already: do not divide them by 255."
)
_PADDING = (
    "got sequences in which the label 0 only ever {} the others, as padding does, and cannot see "
    "whether the custom loss skips it. Pass `ignore_class=0` if it is padding, and "
    '`ignore_class="none"` if it is a class.'
)
# The evidence is the number of padded sequences. One or two may look so by chance.
TRAILING_ZEROS = ConventionHint(_PADDING.format("follows"), certain_from=3)
LEADING_ZEROS = ConventionHint(_PADDING.format("precedes"), certain_from=3)
LOOK_LIKE_PROBABILITIES = ConventionHint(
    "got predictions that all lie in [0, 1], though the loss takes logits or margins, and cannot "
    "see the model's last activation. Pass `from_logits=False` if they are probabilities, and "
    "`from_logits=True` if not.",
    # The evidence is the number of values. So few logits may lie in [0, 1] by chance.
    certain_from=32,
)
