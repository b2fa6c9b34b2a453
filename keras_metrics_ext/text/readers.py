"""Sequences of token ids, which may differ in length from their labels."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import INF, Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.conventions import NO_PADDING, Convention, ignored_labels
from keras_metrics_ext.inputs.faults import BAD_PREDICTION, Hints
from keras_metrics_ext.inputs.ids import checked_ids
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float, fits, fits_column
from keras_metrics_ext.text import token_votes
from keras_metrics_ext.text.faults import (
    BAD_TOKEN,
    OWN_PADDING,
    PADDED_LABELS,
    START_TOKEN,
    STARTS_WITH_END,
)
from keras_metrics_ext.text.strings import check_layout, texts_in
from keras_metrics_ext.text.tokens import Tokens, packed


class _Side(NamedTuple):
    """Each is `(sequences, positions)`."""

    ids: Tensor
    # It is None if there is no mask.
    unmasked: Tensor | None


def _count_so_far(flags: Tensor) -> Tensor:
    return ops.cumsum(ops.cast(flags, "int32"), axis=1)


def _is_among(ids: Tensor, wanted: Iterable[int]) -> Tensor:
    none = ops.zeros_like(ids, "bool")
    return functools.reduce(operator.or_, (ids == float(each) for each in wanted), none)


@dataclasses.dataclass(frozen=True)
class TokenReader(Reader):
    """Both become `Tokens`, and each sequence is one position."""

    field = "sequences"
    reads_classes = True
    for_text = "Text is scored outside a compiled step: use `Evaluator`, or ids with `detokenize=`."

    ctc_blank: int | None
    end_id: int | None
    pad_id: int | None
    # It is None if the user gave none.
    special_ids: tuple[int, ...] | None
    # Likewise.
    teacher_forced: bool | None
    # Whether the user has said that no id is padding.
    counts_zeros: bool = False

    def told(self, convention: Convention) -> Self:
        is_open = self.ctc_blank is None and self.teacher_forced is None
        return dataclasses.replace(
            super().told(convention),
            ctc_blank=convention.ctc_blank if is_open else self.ctc_blank,
            counts_zeros=self.ignore_class == NO_PADDING,
        )

    def take(self, call: Call, earlier: Layout | None) -> Batch:
        """Read a call, and wrap labels or predictions that are strings as `Texts`."""
        references = texts_in(call.y_true, "y_true")
        guesses = texts_in(call.y_pred, "y_pred")
        if not references and not guesses:
            return super().take(call, earlier)
        if guesses and any(len(item) > 1 for item in guesses.items):
            raise ValueError(
                "`y_pred` must hold one string for each example. If it holds words, join them. "
                f"Received: {max(guesses.items, key=len)!r:.80}"
            )
        if references and guesses:
            check_layout(references, guesses)
        # Empty sequences stand in, so that weights and the other side are read as ever.
        y_true, y_pred = (
            np.zeros((len(texts.items), 0), "int32") if texts else given
            for texts, given in ((references, call.y_true), (guesses, call.y_pred))
        )
        batch = super().take(dataclasses.replace(call, y_true=y_true, y_pred=y_pred), earlier)
        return batch.changed(
            y_true=references or batch.y_true, y_pred=guesses or batch.y_pred, hints={}
        )

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        if not fits_column(true, (pred[0], None)) or len(pred) not in (2, 3):
            raise inputs.misfit(
                "`y_true` must be token ids as (sequences, positions), and `y_pred` ids too, or "
                "scores as (sequences, positions, tokens)."
            )
        if self.teacher_forced and not fits(true[:2], pred[:2]):
            raise inputs.misfit("`teacher_forced` needs a prediction at each label's position.")
        label_ids = as_float(ops.reshape(inputs.y_true, ops.shape(inputs.y_true)[:2]))
        guessed_ids, witness = self._guesses(inputs)
        blank = self._blank(inputs, has_scores=witness is not None)
        unmasked = None
        if inputs.mask is not None and len(inputs.mask.shape) > 1:
            unmasked = ops.reshape(ops.cast(inputs.mask, "bool"), ops.shape(guessed_ids))
            inputs.mask = None
        # A CTC head's frames are not the labels' positions, even if they are as many.
        is_aligned = bool(self.teacher_forced) or (blank is None and true[1] == pred[1])
        labels = _Side(label_ids, unmasked if is_aligned else None)
        if inputs.unpadded is not None and fits_column(inputs.unpadded.shape, true[:2]):
            weighed = ops.reshape(inputs.unpadded, ops.shape(label_ids))
            labels = _Side(label_ids, both(labels.unmasked, weighed))
            unmasked = labels.unmasked if is_aligned else unmasked
        if self.teacher_forced:
            unmasked = self._labelled_positions(inputs, labels)
        guesses = _Side(guessed_ids, unmasked)

        reducer, faults = inputs.weigh(1)
        if witness is not None:
            faults[BAD_PREDICTION] = reducer.count_outside(witness, -INF, INF, unmasked)
        true_kept = self._text(inputs, labels, blank)
        # `keras.ops.ctc_decode` pads with -1.
        padding = (-1,) if self.pad_id is None else (-1, self.pad_id)
        pred_kept = self._text(inputs, guesses, blank) & ~_is_among(guessed_ids, padding)
        if blank is not None:
            repeats = guessed_ids[:, 1:] == guessed_ids[:, :-1]
            pred_kept &= ~ops.concatenate([ops.zeros_like(pred_kept[:, :1]), repeats], axis=1)
        sides = []
        strays = []
        for values, kept, filler in ((label_ids, true_kept, -1), (guessed_ids, pred_kept, -2)):
            ids, is_out_of_range = checked_ids(values, 2**24)
            strays.append(reducer.count(is_out_of_range, kept))
            sides.append(packed(ids, kept, filler))
        faults[BAD_TOKEN] = strays[0] + strays[1]
        votes = self._votes(sides[0], sides[1], guessed_ids, has_scores=witness is not None)
        hints = {sign: reducer.evidence(vote) for sign, vote in votes.items()}
        return Batch(Layout("tokens", 1), sides[0], sides[1], reducer, faults, hints=hints)

    def _guesses(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """Return the predicted ids; and for scores, values that are NaN where any score is."""
        positions = ops.shape(inputs.y_pred)[:2]
        if inputs.pred_shape[2:] in ((), (1,)):
            return as_float(ops.reshape(inputs.y_pred, positions)), None
        rows = ops.reshape(inputs.y_pred, (-1, ops.shape(inputs.y_pred)[2]))
        ids, witness = (ops.reshape(x, positions) for x in backend.row_choices(rows))
        return as_float(ids), witness

    def _blank(self, inputs: Inputs, has_scores: bool) -> int | None:
        if self.ctc_blank is None:
            return None
        count = inputs.pred_shape[2] if has_scores else None
        blank = self.ctc_blank + (count or 0) if self.ctc_blank < 0 else self.ctc_blank
        if not 0 <= blank < (count or INF):
            raise inputs.misfit("`ctc_blank` must be a token's id; a negative one needs scores.")
        return blank

    def _ends(self, side: _Side) -> Tensor:
        if self.end_id is None:
            return ops.zeros_like(side.ids, "bool")
        is_end: Tensor = both(side.ids == float(self.end_id), side.unmasked)
        if self.end_id not in (self.special_ids or ()):
            return is_end
        # Some models start with their end token.
        return ops.concatenate([ops.zeros_like(is_end[:, :1]), is_end[:, 1:]], axis=1)

    def _unpadded(self, inputs: Inputs, side: _Side) -> Tensor:
        flags = both(self.kept(inputs, side.ids), side.unmasked)
        return ops.ones_like(side.ids, "bool") if flags is None else flags

    def _labelled_positions(self, inputs: Inputs, labels: _Side) -> Tensor:
        """Flag the positions that have a label, up to its end token."""
        is_end = self._ends(labels)
        is_past = _count_so_far(is_end) > ops.cast(is_end, "int32")
        return self._unpadded(inputs, labels) & ~is_past

    def _text(self, inputs: Inputs, side: _Side, blank: int | None) -> Tensor:
        """Flag the tokens that are scored."""
        kept = self._unpadded(inputs, side)
        if self.end_id is not None:
            kept = kept & (_count_so_far(self._ends(side)) == 0)
        dropped = (*(self.special_ids or ()), *(() if blank is None else (blank,)))
        return kept & ~_is_among(side.ids, dropped) if dropped else kept

    def _votes(
        self, true: Tokens, predicted: Tokens, guessed_ids: Tensor, has_scores: bool
    ) -> Hints:
        """Return each sequence's vote on the conventions that the arguments leave open."""
        votes = {}
        if self.ignore_class is None and self.end_id is None and not self.counts_zeros:
            votes[PADDED_LABELS] = token_votes.padded_labels(true)
        if self.teacher_forced or self.ctc_blank is not None:
            return votes
        if self.special_ids is None:
            votes[START_TOKEN] = token_votes.start_token(true, predicted)
        if self.end_id is not None and self.special_ids != ():
            not_text = (-1, self.end_id, *ignored_labels(self.ignore_class), self.pad_id)
            is_text = ~_is_among(guessed_ids, (x for x in not_text if x is not None))
            votes[STARTS_WITH_END] = token_votes.starts_with_end(predicted, is_text)
        if has_scores and self.teacher_forced is None:
            votes |= token_votes.surplus_scores(true, predicted)
        elif not has_scores and self.pad_id is None and self.end_id is None:
            can_emit_padding = any(label >= 0 for label in ignored_labels(self.ignore_class))
            votes[OWN_PADDING] = token_votes.own_padding(true, predicted, can_emit_padding)
        return votes
