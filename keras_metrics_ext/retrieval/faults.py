"""The kinds of invalid input in this field, each with its fix."""

from keras_metrics_ext.inputs.faults import ConventionHint, InvalidInput

BAD_RELEVANCE = InvalidInput(
    "relevance values that are negative, infinite or NaN",
    "Mark padded items with `ignore_class=`, or pass `from_ids=True` if both sides hold ids.",
)
BAD_ITEM = InvalidInput(
    "item ids that are NaN, fractional or out of range",
    "An id is the item's place among the scores, from 0. Skip padding with "
    "`ignore_class=`, and pass `from_ids=True` if `y_pred` holds the retrieved ids.",
)
BAD_RETRIEVED_ID = InvalidInput(
    "ids that are NaN or fractional", "Leave `from_ids` out if `y_pred` holds scores."
)
BAD_NEIGHBOR_LABEL = InvalidInput(
    "labels that are NaN", "Skip examples with no label with `ignore_nan=True`."
)
BAD_CATALOG_ID = InvalidInput(
    "right or seen ids that are NaN, fractional or past the table's end",
    "An id is a row of `items`, from 0. Pad lists of ids with -1.",
)
IDS_AS_SCORES = ConventionHint(
    "takes `y_pred` for scores and `y_true` for relevance, though both look like item ids. If "
    "they are, pass `from_ids=True`."
)
