"""What two sequences of tokens have in common."""

from typing import Any

from keras_metrics_ext.backend import backend, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.inputs.tokens import Tokens


def edit_distances(true: Tokens, predicted: Tokens, substitution: int) -> Tensor:
    """The least edits for each pair, where inserting or deleting costs 1, as `(sequences, 1)`."""

    def of_tensors(true_ids: Tensor, true_lengths: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        # A row of the table, less each column's number: insertions are then a running least.
        true_ids = ops.transpose(true_ids)
        ids = ops.transpose(ids)

        def next_row(index: Any, row: Tensor) -> Tensor:
            prices = ops.cast(ids[:-1] != true_ids[index], "int32") * substitution - 1
            offers = ops.concatenate(
                [row[:1] + 1, ops.minimum(row[1:] + 1, row[:-1] + prices)], axis=0
            )
            return ops.where(index < true_lengths, backend.running_least(offers), row)

        row = backend.loop(ops.shape(true_ids)[0] - 1, next_row, ops.zeros_like(ids))
        lengths = ops.expand_dims(lengths, 1)
        return as_float(ops.take_along_axis(ops.transpose(row), lengths, axis=1) + lengths)

    if not backend.loops_faster_on_host():
        return of_tensors(*true, *predicted)
    return backend.call_host(
        on_host()(of_tensors), [*true, *predicted], (ops.shape(true.ids)[0], 1)
    )


def gram_counts(tokens: Tokens, order: int) -> Tensor:
    return as_float(ops.expand_dims(ops.maximum(tokens.lengths - (order - 1), 0), 1))


def shared_grams(true: Tokens, predicted: Tokens, most: int) -> list[Tensor]:
    """For each order up to `most`, the predicted n-grams that a true one is left for."""
    true_ids, ids = (
        ops.concatenate([x, *[x[:, -1:]] * (most - 1)], axis=1) for x in (true.ids, predicted.ids)
    )
    places = ops.arange(ops.shape(ids)[1], dtype="int32")
    column = ops.expand_dims(ids, 2)
    across = column == ops.expand_dims(true_ids, 1)
    before = (column == ops.expand_dims(ids, 1)) & (places < ops.expand_dims(places, 1))
    counts = []
    for order in range(most):
        if order:  # An n-gram matches where two neighbouring shorter ones do.
            across, before = (x[:, :-1, :-1] & x[:, 1:, 1:] for x in (across, before))
        counts.append(
            as_float(
                ops.sum(backend.count(before, 2) < backend.count(across, 2), axis=1, keepdims=True)
            )
        )
    return counts
