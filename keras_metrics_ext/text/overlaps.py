"""What two sequences of tokens have in common."""

from keras_metrics_ext.backend import backend, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.text.tokens import Tokens

# Up to this length, comparing all pairs of positions is faster than sorting, and takes little room.
_SHORT = 129


def edit_distances(true: Tokens, predicted: Tokens, substitution: int) -> Tensor:
    """Return the least edits for each pair, where inserting or deleting costs 1, as `(sequences,
    1)`.
    """

    def of_tensors(true_ids: Tensor, true_lengths: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        # From deleting and inserting all, a match spares 2 and a substitution 2 less its price.
        ids = ops.transpose(ids)
        if_unequal = ops.cast(ids >= 0, "int32") * (substitution - 2)

        def losses(tokens: Tensor) -> Tensor:
            return ops.where(tokens == ids, -2, if_unequal * ops.cast(tokens >= 0, "int32"))

        spared = backend.best_alignment(ops.transpose(true_ids), ids, losses)
        return as_float(ops.expand_dims(true_lengths + lengths + spared, 1))

    if not backend.loops_faster_on_host():
        return of_tensors(*true, *predicted)
    return backend.call_host(
        on_host()(of_tensors), [*true, *predicted], (ops.shape(true.ids)[0], 1)
    )


def gram_counts(tokens: Tokens, order: int) -> Tensor:
    return as_float(ops.expand_dims(ops.maximum(tokens.lengths - (order - 1), 0), 1))


def shared_grams(true: Tokens, predicted: Tokens, most: int) -> list[Tensor]:
    """Count the predicted n-grams that match a true one, with clipping, for each order up to
    `most`.
    """
    lengths = true.ids.shape[1], predicted.ids.shape[1]
    is_short = None not in lengths and max(lengths) <= _SHORT
    return (_by_comparing if is_short else _by_sorting)(true, predicted, most)


def _by_sorting(true: Tokens, predicted: Tokens, most: int) -> list[Tensor]:
    """Count shared n-grams by sorting each order by the token before the last order, as a radix
    sort.
    """
    ids = ops.concatenate([true.ids, predicted.ids], axis=1)
    count, size = ops.shape(ids)
    offsets = ops.expand_dims(ops.arange(count, dtype="int32") * size, 1)
    # Where each n-gram starts, in their sorted order, and a number that equal ones share.
    starts = ops.zeros_like(ids) + ops.arange(size, dtype="int32")
    runs = ops.zeros_like(ids)
    counts = []
    for _ in range(most):
        # One that runs over its side's end holds that side's filler, and so matches nothing.
        starts = (starts + (size - 1)) % size
        tokens = ops.take_along_axis(ids, starts, axis=1)
        order = backend.stable_order(tokens)
        starts, tokens, runs = (
            ops.take_along_axis(x, order, axis=1) for x in (starts, tokens, runs)
        )
        is_new = (tokens[:, 1:] != tokens[:, :-1]) | (runs[:, 1:] != runs[:, :-1])
        steps = ops.concatenate([ops.zeros_like(ids[:, :1]), ops.cast(is_new, "int32")], axis=1)
        runs = ops.cumsum(steps, axis=1)
        is_true = starts <= true.room
        sides = ops.reshape(as_float(ops.stack([is_true, ~is_true], axis=-1)), (-1, 2))
        sizes = ops.segment_sum(sides, ops.reshape(runs + offsets, (-1,)), count * size)
        shared = ops.reshape(ops.minimum(sizes[:, 0], sizes[:, 1]), (count, size))
        counts.append(ops.sum(shared, axis=1, keepdims=True))
    return counts


def _by_comparing(true: Tokens, predicted: Tokens, most: int) -> list[Tensor]:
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
