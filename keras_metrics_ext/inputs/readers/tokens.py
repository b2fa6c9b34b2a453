"""Sequences of token ids, which may differ in length from their labels."""

import dataclasses
from typing import NamedTuple

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import INF, Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import Fault
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.readers.classes import checked_ids
from keras_metrics_ext.inputs.shapes import as_float, fits, fits_column
from keras_metrics_ext.inputs.weighing import both


class Tokens(NamedTuple):
    # (sequences, positions), with the tokens first. The filler after them matches nothing.
    ids: Tensor
    lengths: Tensor


def _packed(ids: Tensor, kept: Tensor, filler: int) -> Tokens:
    # One more position, so that no axis is empty.
    ids, kept = (
        ops.concatenate([x, ops.zeros((ops.shape(x)[0], 1), backend.dtype_of(x))], axis=1)
        for x in (ids, kept)
    )
    count, size = ops.shape(ids)
    taken = ops.cast(kept, "int32")
    places = ops.maximum(ops.cumsum(taken, axis=1) - 1, 0) + ops.expand_dims(
        ops.arange(count, dtype="int32") * size, 1
    )
    moved = ops.segment_sum(
        ops.reshape((ids - filler) * taken, (-1,)), ops.reshape(places, (-1,)), count * size
    )
    return Tokens(ops.reshape(moved, (count, size)) + filler, ops.sum(taken, axis=1))


@dataclasses.dataclass(frozen=True)
class TokenReader(Reader):
    """Both become `Tokens`, and each sequence is one position."""

    ctc_blank: int | None
    end_id: int | None

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        if not fits_column(true, (pred[0], None)) or len(pred) not in (2, 3):
            raise inputs.misfit(
                "`y_true` must be token ids as (sequences, positions), and `y_pred` ids too, or "
                "scores as (sequences, positions, tokens)."
            )
        labels, guesses = (
            ops.reshape(x, ops.shape(x)[:2]) if x.shape[2:] == (1,) else x
            for x in (inputs.y_true, inputs.y_pred)
        )
        blank = self.ctc_blank
        mask = inputs.mask
        inputs.mask = None
        if mask is not None and len(mask.shape) == 1:
            inputs.mask = mask
            mask = None
        witness = None
        if len(guesses.shape) == 3:
            ids, witness = backend.row_choices(ops.reshape(guesses, (-1, pred[2])))
            guesses, witness = (ops.reshape(x, ops.shape(guesses)[:2]) for x in (ids, witness))
            blank = blank if blank is None or blank >= 0 else blank + (pred[2] or 0)
        if blank is not None and not 0 <= blank < (INF if witness is None else pred[2] or 0):
            raise inputs.misfit("`ctc_blank` must be a token's id; a negative one needs scores.")
        labels = as_float(labels)
        guesses = as_float(guesses)
        unmasked = None if mask is None else ops.reshape(ops.cast(mask, "bool"), ops.shape(guesses))
        # A CTC head's frames are not the labels' positions, even if they are as many.
        is_aligned = blank is None and fits(true[:2], pred[:2]) and true[1] == pred[1]
        true_kept = self._kept(inputs, labels, blank, unmasked if is_aligned else None)
        pred_kept = self._kept(inputs, guesses, blank, unmasked)
        weighing, faults = inputs.weigh(1)
        if witness is not None:
            faults[Fault.PREDICTION] = weighing.count_outside(witness, -INF, INF, unmasked)
        if blank is not None:
            repeats = guesses[:, 1:] == guesses[:, :-1]
            pred_kept = pred_kept & ~ops.concatenate(
                [ops.zeros_like(pred_kept[:, :1]), repeats], axis=1
            )
        sides = []
        strays = []
        for values, kept, filler in ((labels, true_kept, -1), (guesses, pred_kept, -2)):
            ids, is_astray = checked_ids(values, 2**24)
            strays.append(weighing.count(is_astray, kept))
            sides.append(_packed(ids, kept, filler))
        faults[Fault.TOKEN] = strays[0] + strays[1]
        return Batch(Layout("tokens", 1), sides[0], sides[1], weighing, faults)

    def _kept(
        self, inputs: Inputs, ids: Tensor, blank: int | None, unmasked: Tensor | None
    ) -> Tensor:
        kept = both(ops.ones_like(ids, "bool"), both(self.kept(inputs, ids), unmasked))
        if self.end_id is not None:
            kept = kept & (
                ops.cumsum(ops.cast(both(ids == float(self.end_id), unmasked), "int32"), axis=1)
                == 0
            )
        return kept if blank is None else kept & (ids != float(blank))
