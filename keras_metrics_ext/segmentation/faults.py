"""The kinds of invalid input in this field, each with its fix."""

from keras_metrics_ext.inputs.faults import ConventionHint, InvalidInput

BAD_INSTANCE = InvalidInput(
    "instance ids that are NaN, fractional or negative",
    "Give each object its own whole number and the background 0, for example with "
    "`scipy.ndimage.label(probabilities > 0.5)`. Skip void pixels with `void=`.",
)
BAD_SPACING = InvalidInput(
    "spacings that are NaN or not above 0", "Give each image its pixels' size."
)
SEMANTIC_MAP = ConventionHint(
    "got maps in which one id covers several separate regions, as a class does. Give each "
    "object its own id, for example with `scipy.ndimage.label`.",
    may_be_meant=True,
)


UNKNOWN_CLASS = InvalidInput(
    "pixels whose class is among neither `things` nor `stuff`",
    "List every class there, and pass that of unlabelled pixels as `void=`.",
)
HOW_TO_SPLIT = "Split ids of class × 1000 + instance by `np.stack(divmod(ids, 1000), -1)`."
CODED_CLASSES = ConventionHint(
    f"got ids that seem to hold a class, which it would ignore. {HOW_TO_SPLIT[:-1]}, and pass "
    "`things=`. If they hold none, number the objects from 1."
)
