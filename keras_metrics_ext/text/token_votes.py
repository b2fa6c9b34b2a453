"""Each sequence's vote on whether its ids hold more than text. A poor model must not win one."""

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.faults import Hints
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.text.faults import CTC_FRAMES, PAST_THE_END
from keras_metrics_ext.text.tokens import Tokens


def _token_at(tokens: Tokens, places: Tensor) -> Tensor:
    """Return the tokens at `places` as `(sequences, 1)`. A negative place gives the first token."""
    places = ops.expand_dims(ops.clip(places, 0, tokens.room), 1)
    return ops.take_along_axis(tokens.ids, places, axis=1)


def _last_two(tokens: Tokens) -> tuple[Tensor, Tensor]:
    """Return the last token, and whether the one before it is the same."""
    last, before = (_token_at(tokens, tokens.lengths - back) for back in (1, 2))
    return last, (last == before)[:, 0] & (tokens.lengths > 1)


def _lacks(tokens: Tokens, token: Tensor) -> Tensor:
    return ~ops.any(tokens.ids == token, axis=1)


def _begin_alike(true: Tokens, predicted: Tokens) -> Tensor:
    return true.ids[:, 0] == predicted.ids[:, 0]


def padded_labels(true: Tokens) -> Tensor:
    last, is_repeated = _last_two(true)
    return as_float(is_repeated & (last[:, 0] == 0)) - 0.2


def own_padding(true: Tokens, predicted: Tokens, can_emit_padding: bool) -> Tensor:
    last, is_repeated = _last_two(predicted)
    if can_emit_padding:  # Then a token that goes on and on may be an untrained model's.
        is_repeated = is_repeated & _begin_alike(true, predicted)
    has_room = true.lengths < predicted.room
    is_filled = (predicted.lengths == predicted.room) & _lacks(true, last)
    return as_float(has_room) * (as_float(is_filled & (is_repeated | (last[:, 0] == 0))) - 0.5)


def start_token(true: Tokens, predicted: Tokens) -> Tensor:
    def is_ahead(side: Tokens, other: Tokens) -> Tensor:
        second = _token_at(side, ops.ones_like(side.lengths))[:, 0]
        return (second == other.ids[:, 0]) & _lacks(other, side.ids[:, :1])

    is_shifted = is_ahead(predicted, true) | is_ahead(true, predicted)
    # A model may drop or add a first word by mistake, but not always the same one.
    is_same = [ops.all(side.ids[:, 0] == side.ids[:1, 0]) for side in (true, predicted)]
    is_sign = is_shifted & (is_same[0] | is_same[1])
    return as_float(is_sign) - 5.0 * as_float(_begin_alike(true, predicted)) - 0.3


def starts_with_end(predicted: Tokens, is_text: Tensor) -> Tensor:
    """Vote on whether predictions start with the end token.

    `is_text` flags their ids as they came.
    """
    goes_on = ops.any(is_text[:, 1:2], axis=1)
    return as_float((predicted.lengths == 0) & goes_on) - 0.9


def surplus_scores(true: Tokens, predicted: Tokens) -> Hints:
    is_padded = true.lengths < true.room
    is_longer = predicted.lengths > true.lengths
    one = as_float(ops.ones_like(true.lengths))
    is_aligned = one * as_float(predicted.room == true.room)
    has_frames = one * as_float(2 * predicted.room > 3 * true.room)
    return {
        PAST_THE_END: is_aligned * as_float(is_padded) * (as_float(is_longer) - 0.5),
        CTC_FRAMES: has_frames * as_float(is_longer),
    }
