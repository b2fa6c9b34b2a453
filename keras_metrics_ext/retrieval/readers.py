"""Ranked lists: one row of item scores for each query."""

import dataclasses
from typing import NamedTuple

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import INF, Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import BAD_PREDICTION, INEXACT_ID, Faults
from keras_metrics_ext.inputs.ids import checked_ids
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import Reducer, both
from keras_metrics_ext.inputs.shapes import as_float, fits, fits_column
from keras_metrics_ext.inputs.side_columns import exact_below
from keras_metrics_ext.retrieval.faults import (
    BAD_ITEM,
    BAD_RELEVANCE,
    BAD_RETRIEVED_ID,
    IDS_AS_SCORES,
)

# Lists may differ in length from batch to batch.
_LAYOUT = Layout("ranking", 1)
# Behind every rank.
UNRANKED = 2.0**30
_SAMPLED_ITEMS = 16
_HIGHEST_GRADE = 5


@dataclasses.dataclass(frozen=True)
class ListReader(Reader):
    """`y_pred` becomes `(N, items)`; `y_true` relevance of that shape, or `(N,)` ids."""

    field = "ranking"
    reads_classes = True

    def why_no_example(self, batch: Batch) -> str | None:
        return None

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        shape = pred[:-1] if len(pred) > 2 and pred[-1] == 1 else pred
        rank = len(shape) - 1
        # Against lists of unknown length, a last axis of exactly 1 can only be ids.
        by_item = fits_column(true, shape) and not (true[rank] == 1 and shape[-1] != 1)
        if rank < 1 or shape[-1] == 1 or not (by_item or fits_column(true, shape[:-1])):
            raise inputs.misfit(
                "`y_pred` must hold a row of two or more item scores for each query, and `y_true` "
                "a relevance for each item or the id of the one right item. If `y_pred` holds "
                "the retrieved ids, pass `from_ids=True`."
            )
        items = ops.shape(inputs.y_pred)[rank]
        scores = ops.reshape(inputs.y_pred, (-1, items))
        known = inputs.known_entries(rank)
        if by_item:
            y_true = ops.reshape(as_float(inputs.y_true), (-1, items))
            known = both(known, self.kept(inputs, y_true))
            reducer, faults = inputs.weigh(rank, None if known is None else ops.any(known, axis=1))
            faults[BAD_RELEVANCE] = reducer.count_outside(y_true, 0.0, only=known)
        else:
            labels = ops.reshape(as_float(inputs.y_true), (-1,))
            has_items = None if known is None else ops.any(known, axis=1)
            reducer, faults = inputs.weigh(rank, both(self.kept(inputs, labels), has_items))
            y_true, is_out_of_range = checked_ids(labels, items)
            faults[BAD_ITEM] = reducer.count(is_out_of_range)
        faults[BAD_PREDICTION] = reducer.count_outside(scores, -INF, INF, known)
        hints = {IDS_AS_SCORES: reducer.evidence(_look_like_ids(y_true, scores))} if by_item else {}
        return Batch(_LAYOUT, y_true, scores, reducer, faults, known, hints=hints)


def _look_like_ids(relevance: Tensor, scores: Tensor) -> Tensor:
    """Vote for each query on whether its first items are ids. Grades are small and often equal."""
    relevance = relevance[:, :_SAMPLED_ITEMS]
    scores = scores[:, :_SAMPLED_ITEMS]
    are_whole = ops.all((scores == ops.round(scores)) & (relevance == ops.round(relevance)), axis=1)
    repeats = (relevance[:, 1:] == relevance[:, :-1]) & (relevance[:, 1:] >= 0)
    is_high = ops.any(relevance > _HIGHEST_GRADE, axis=1)
    return as_float(are_whole & is_high & ~ops.any(repeats, axis=1)) - 0.5


class Places(NamedTuple):
    """The ranks of each query's relevant items, as `(queries, relevant)`."""

    # How many items score higher; `UNRANKED` for an item that was not retrieved.
    above: Tensor
    # How many score the same, itself included.
    tied: Tensor
    # How many items there are at most, if that is known.
    items: int | None
    # As `(queries, 1)`, how many more are relevant, and rank behind all that counts.
    unlisted: Tensor | float = 0.0


def placed(places: Places, is_real: Tensor, reducer: Reducer, faults: Faults) -> Batch:
    """Return the batch that ranking metrics take in place of each item's relevance and score."""
    return Batch(_LAYOUT, as_float(is_real), places, reducer, faults, is_real)


def first_of_each(ids: Tensor, is_real: Tensor) -> Tensor:
    """Return `is_real`, but false for an id that came earlier in its row."""
    columns = ops.arange(ops.shape(ids)[1], dtype="int32")
    is_earlier = ops.expand_dims(columns, 0) < ops.expand_dims(columns, 1)
    is_same = ops.expand_dims(ids, 2) == ops.expand_dims(ids, 1)
    return is_real & ~ops.any(is_same & is_earlier & ops.expand_dims(is_real, 1), axis=2)


@dataclasses.dataclass(frozen=True)
class IdListReader(Reader):
    """`y_pred` is each query's retrieved ids, best first, and `y_true` its relevant ids."""

    field = "ranking"
    for_text = "Number the items first, for example with `pandas.factorize`."

    def why_no_example(self, batch: Batch) -> str | None:
        return None

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        if len(pred) != 2 or not (fits(true, pred[:1]) or fits(true, (pred[0], None))):
            raise inputs.misfit(
                "With `from_ids`, `y_pred` must be (queries, retrieved) and `y_true` (queries,) or "
                "(queries, relevant). Pad both with -1."
            )
        are_integers = all("int" in backend.dtype_of(x) for x in (inputs.raw_true, inputs.raw_pred))
        dtype = backend.float_dtype
        if are_integers:
            dtype = "int64" if backend.has_float64 else "int32"
        wanted, retrieved = (ops.cast(x, dtype) for x in (inputs.raw_true, inputs.raw_pred))
        labels = inputs.y_true
        if len(true) == 1:
            wanted, labels = (ops.expand_dims(x, 1) for x in (wanted, labels))
        kept = self.kept(inputs, labels)
        is_real = both(kept, wanted != -1)
        is_listed = both(inputs.entry_mask(1), retrieved != -1)
        reducer, faults = inputs.weigh(1, None if kept is None else ops.any(kept, axis=1))
        for ids, raw, only in (
            (wanted, inputs.raw_true, is_real),
            (retrieved, inputs.raw_pred, is_listed),
        ):
            if "float" in backend.dtype_of(raw):
                is_inexact = ops.abs(ids) >= exact_below(backend.dtype_of(raw))
                for fault, flags in (
                    (BAD_RETRIEVED_ID, ids != ops.round(ids)),
                    (INEXACT_ID, is_inexact),
                ):
                    faults[fault] = faults.get(fault, 0) + reducer.count(flags, only)
        is_match = ops.expand_dims(wanted, 2) == ops.expand_dims(retrieved, 1)
        ranks = ops.expand_dims(ops.cumsum(as_float(is_listed), axis=1) - 1.0, 1)
        offers = ops.where(is_match & ops.expand_dims(is_listed, 1), -ranks, -UNRANKED)
        above = -ops.max(offers, axis=2, initial=-UNRANKED)
        places = Places(above, ops.ones_like(above), pred[1])
        return placed(places, first_of_each(wanted, is_real), reducer, faults)
