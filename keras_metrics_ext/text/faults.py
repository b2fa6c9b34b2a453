"""The kinds of invalid input in this field, each with its fix."""

from keras_metrics_ext.inputs.faults import ConventionHint, InvalidInput

BAD_TOKEN = InvalidInput(
    "token ids that are NaN, fractional or negative",
    "Pass the labels' padding as `ignore_class=`, and the predictions' own as `pad_id=`.",
)
OWN_PADDING = ConventionHint(
    "counts the ids that fill up most predictions as tokens. If they are padding, pass that "
    "id as `pad_id=`, and if not, `pad_id=-1`."
)
PADDED_LABELS = ConventionHint(
    "counts the zeros that many labels end in as tokens. If they are padding, pass "
    '`ignore_class=0`, and if not, `ignore_class="none"`.'
)
START_TOKEN = ConventionHint(
    "finds one side a token ahead of the other, as if only it began with a start token. Pass "
    "the ids that are not text as `special_ids=[...]`, or `[]` if all are."
)
STARTS_WITH_END = ConventionHint(
    "takes the predictions for empty, as they begin with `end_id`. If that is their start "
    "token too, list it in `special_ids=[...]`. If they are empty, pass `special_ids=[]`."
)
PAST_THE_END = ConventionHint(
    "counts the scores past each label's end as inserted tokens. Pass `teacher_forced=True` "
    "if the model was fed the labels, `ctc_blank=` for a CTC head, or `teacher_forced=False` "
    "if those tokens should count."
)
CTC_FRAMES = ConventionHint(
    "got scores for many more positions than the labels have, and takes each for a token. For "
    "a CTC head pass `ctc_blank=`. Otherwise pass `teacher_forced=False`."
)
