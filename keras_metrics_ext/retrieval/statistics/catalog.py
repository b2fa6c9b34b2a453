"""Where each query's right items rank among all items, found a piece of the table at a time."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Protocol, cast

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, INF, NAN, Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import Unreadable, as_tensor
from keras_metrics_ext.inputs.faults import BAD_FEATURE
from keras_metrics_ext.inputs.ids import checked_ids
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.pieces import numbers_in
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float, fits
from keras_metrics_ext.inputs.side_columns import side_column
from keras_metrics_ext.retrieval.faults import BAD_CATALOG_ID
from keras_metrics_ext.retrieval.readers import Places, placed
from keras_metrics_ext.retrieval.statistics.similarities import as_factor

# How many numbers the seen items of a batch may take at a time, and how many ids a batch of arrays.
_SEEN_AT_A_TIME = 2**22
_IDS_AT_A_TIME = 2**18


class Table(Protocol):
    def read(self) -> Tensor:
        """Return the table as `(items, width)`."""


def _distinct(ids: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's ids in order, and flags for the first of each that is real."""
    ids = ops.sort(ops.where(is_real, ids, -1), axis=1)
    is_new = ops.concatenate([ops.ones_like(ids[:, :1], "bool"), ids[:, 1:] != ids[:, :-1]], axis=1)
    return ops.maximum(ids, 0), is_new & (ids >= 0)


class _Search:
    """One batch of queries against a table."""

    def __init__(self, queries: Tensor, table: Tensor, similarity: str) -> None:
        self._table = table
        self._factor = functools.partial(as_factor, similarity=similarity, origin=table[:1])
        self._queries = self._factor(queries, is_query=True)

    def scores_of(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores of `(queries, n)` items, and how far rounding may move each.

        A matrix product adds in another order, and equal items must tie all the same.
        """
        items = self._factor(ops.take(self._table, ids, axis=0), is_query=False)
        products = items * ops.expand_dims(self._queries, 1)
        scores = ops.sum(products, axis=2)
        size = 2 * ops.sum(ops.abs(products), axis=2) + items.shape[2] / 3 * ops.abs(scores)
        return scores, size * float(np.finfo(backend.dtype_of(scores)).eps)

    def count_reaching(self, bounds: Tensor) -> tuple[Tensor, Tensor]:
        """Count the items that score at least each of `(queries, n)` bounds, and the invalid
        scores.
        """
        total = self._table.shape[0]
        queries, columns = bounds.shape
        size = backend.products_at_a_time() // max((queries or 256) * (columns or 8), 1)
        size = min(max(size, 256), total)
        places = ops.arange(size, dtype="int32")

        def with_piece(index: Any, counts: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            rows = places + index * size
            items = ops.take(self._table, ops.minimum(rows, total - 1), axis=0)
            is_item = ops.expand_dims(rows < total, 1)
            bad = backend.count(is_item & ~(ops.abs(items) <= FLOAT_MAX))
            # Past the table's end, NaN reaches no bound.
            items = ops.where(is_item, self._factor(items, is_query=False), NAN)
            found = backend.count_products_reaching(self._queries, items, bounds)
            return counts[0] + ops.cast(found, "int32"), counts[1] + ops.cast(bad, "int32")

        zeros = ops.zeros_like(bounds, "int32"), ops.zeros((), "int32")
        return backend.loop(-(-total // size), with_piece, zeros)

    def among_seen(self, wanted: Tensor, bounds: Tensor, ids: Tensor, is_real: Tensor) -> Any:
        """Count the seen items that reach each bound, and how often each wanted item was seen."""
        total = ops.shape(ids)[1]
        queries, columns = bounds.shape
        size = _SEEN_AT_A_TIME // max((queries or 256) * max(columns or 8, self._table.shape[1]), 1)
        size = max(min(size, ids.shape[1] or size), 1)

        def with_piece(index: Any, counts: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            places = ops.arange(size, dtype="int32") + index * size
            own, flags = (
                ops.take(x, ops.minimum(places, total - 1), axis=1) for x in (ids, is_real)
            )
            flags = ops.expand_dims(flags & (places < total), 1)
            reaches = ops.expand_dims(self.scores_of(own)[0], 1) >= ops.expand_dims(bounds, 2)
            is_wanted = ops.expand_dims(own, 1) == ops.expand_dims(wanted, 2)
            found = [ops.cast(backend.count(x & flags, 2), "int32") for x in (reaches, is_wanted)]
            return counts[0] + found[0], counts[1] + found[1]

        zeros = ops.zeros_like(bounds, "int32"), ops.zeros_like(wanted, "int32")
        return backend.loop(-(-total // size), with_piece, zeros)


@dataclasses.dataclass(frozen=True)
class CatalogReader(Reader):
    """`y_pred` is each query's embedding, and `y_true` its right ids. They become `Places`."""

    field = "retrieval"

    table: Table
    similarity: str
    seen: str | None
    # Whether to count the items above a tie too, which doubles the comparisons.
    finds_ties: bool

    def most_rows(self, call: Call) -> int | None:
        columns = [call.y_true, *([] if self.seen is None else [side_column(call.x, self.seen)])]
        return max(_IDS_AT_A_TIME // max(*map(numbers_in, columns), 1), 1)

    def take(self, call: Call, earlier: Layout | None) -> Batch:
        inputs = Inputs(call.y_true, call.y_pred, call, -1)
        table = ops.stop_gradient(self.table.read())
        true = inputs.true_shape
        pred = inputs.pred_shape
        if len(pred) != 2 or not (fits(true, pred[:1]) or fits(true, (pred[0], None))):
            raise inputs.misfit(
                "For `Catalog`, `y_pred` must be (queries, width) embeddings, and `y_true` the "
                "right ids as (queries,) or (queries, relevant), padded with -1."
            )
        if len(table.shape) != 2 or table.shape[0] is None or table.shape[1] != pred[1]:
            raise inputs.misfit(
                f"`items` has the shape {tuple(table.shape)}, and must be (items, width) with a "
                "known length and the width of `y_pred`."
            )
        wanted, is_real, strays = self._ids(
            inputs.raw_true, table, self.kept(inputs, inputs.y_true)
        )
        seen = None
        if self.seen is not None:
            *seen, stray_seen = self._ids(self._seen_column(call, inputs), table, None)
            strays = strays | stray_seen
        search = _Search(ops.cast(inputs.y_pred, backend.dtype_of(table)), table, self.similarity)
        places, is_unseen, bad_items = self._places(search, wanted, seen)
        is_real = both(is_real, is_unseen)
        reducer, faults = inputs.weigh(1, ops.any(is_real, axis=1) | strays)
        bad_queries = reducer.count(~(ops.abs(inputs.y_pred) <= FLOAT_MAX))
        faults[BAD_CATALOG_ID] = reducer.count(strays)
        faults[BAD_FEATURE] = as_float(bad_queries) + as_float(bad_items)
        return placed(places._replace(items=table.shape[0]), is_real, reducer, faults)

    def _seen_column(self, call: Call, inputs: Inputs) -> Tensor:
        try:
            seen = as_tensor(side_column(call.x, cast(str, self.seen)))
        except Unreadable:
            seen = None
        if seen is None or not (
            0 < len(seen.shape) < 3 and fits(seen.shape[:1], inputs.pred_shape[:1])
        ):
            raise inputs.misfit(f"The column {self.seen!r} must be (queries, ids), padded with -1.")
        return seen

    def _ids(self, given: Tensor, table: Tensor, kept: Tensor | None) -> tuple[Tensor, ...]:
        """Return ids that are in range, flags for the real ones, and flags for rows with an invalid
        one.
        """
        if len(given.shape) == 1:
            given = ops.expand_dims(given, 1)
            kept = None if kept is None else ops.expand_dims(kept, 1)
        is_real = both(kept, as_float(given) != -1)
        ids, is_out_of_range = checked_ids(given, table.shape[0])
        return *_distinct(ids, is_real), ops.any(is_out_of_range & is_real, axis=1)

    def _places(
        self, search: _Search, wanted: Tensor, seen: Sequence[Tensor] | None
    ) -> tuple[Places, Tensor | None, Tensor]:
        scores, rounding = search.scores_of(wanted)
        bounds = scores - rounding
        if self.finds_ties:
            bounds = ops.concatenate([bounds, scores + ops.maximum(rounding, 1e-37)], axis=1)
        counts, bad_items = search.count_reaching(bounds)
        is_unseen = None
        if seen is not None:
            reaching, times_seen = search.among_seen(wanted, bounds, *seen)
            counts, is_unseen = counts - reaching, times_seen == 0
        counts = as_float(counts)
        count = ops.shape(wanted)[1]
        end = ops.maximum(counts[:, :count], 1.0)
        above = ops.clip(counts[:, count:], 0.0, INF) if self.finds_ties else end
        above = ops.minimum(above, end - 1.0)
        return Places(above, end - above, None), is_unseen, bad_items
