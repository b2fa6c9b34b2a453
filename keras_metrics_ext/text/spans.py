"""Counts of entities, which are runs of tags, as the CoNLL scorer reads them."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.statistics.counts import Counts, CountsClasses
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.conventions import ignored_labels

_NOWHERE = -1
# A tokenizer's own tokens, such as [CLS] and </s>, are outside any entity.
_SPECIAL = re.compile(r"\[.*\]|<.*>|_*(PAD)?_*", re.IGNORECASE)


class Scheme(NamedTuple):
    """What each tag id means, with one more id at the end for positions that are left out."""

    types: tuple[str, ...]
    # The entity type of a tag, of a tag that a span can go on from, and of one that can carry
    # a span on; _NOWHERE where there is none.
    type_of: np.ndarray
    opens: np.ndarray
    follows: np.ndarray
    # Whether a well-formed span can begin with a tag, and end with it.
    begins: np.ndarray
    ends: np.ndarray


@functools.cache
def parse_tags(tags: tuple[str, ...], ignore_class: Any) -> Scheme:
    parsed = []
    for index, tag in enumerate(tags):
        prefix, dash, kind = tag.partition("-")
        if prefix in tuple("BIMESLU") and bool(dash) == bool(kind):
            parsed.append((prefix.replace("M", "I"), kind or "entity"))
        elif tag == "O" or index in ignored_labels(ignore_class) or _SPECIAL.fullmatch(tag):
            parsed.append(("O", ""))
        else:
            raise refusal("tags", 'IOB2, BIOES or BMES tags such as "O", "B-PER" and "I-PER"', tag)
    types = tuple(sorted({kind for _, kind in parsed if kind}))
    if not types:
        raise refusal("tags", 'a list with at least one entity tag, such as "B-PER"', tags)

    def table(prefixes: str) -> np.ndarray:
        ids = [types.index(kind) if prefix in prefixes else _NOWHERE for prefix, kind in parsed]
        return np.array([*ids, _NOWHERE], "int32")

    used = {prefix for prefix, _ in parsed}
    begins = table("BSU" if "B" in used else "IESLU")
    ends = table("ESLU" if used & {*"EL"} else "BISU")
    return Scheme(types, table("BIESLU"), table("BI"), table("IEL"), begins, ends)


class _Spans(NamedTuple):
    """Each has an entry for each position of the batch."""

    type_of: Tensor
    starts: Tensor
    ends: Tensor


def _any_in_span(starts: Tensor, flags: Tensor) -> Tensor:
    """Return, for each flat position, whether any position in its span is flagged."""
    span_ids = ops.cumsum(ops.cast(starts, "int32"))
    counts = ops.segment_sum(ops.cast(flags, "int32"), span_ids, ops.shape(span_ids)[0] + 1)
    return ops.take(counts, span_ids) > 0


def _find_spans(tags: Tensor, scheme: Scheme, strict: bool) -> _Spans:
    type_of, opens, follows, begins, ends = (
        ops.take(ops.convert_to_tensor(x), tags) for x in scheme[1:]
    )
    joined = (opens[:, :-1] == follows[:, 1:]) & (follows[:, 1:] != _NOWHERE)
    edge = ops.zeros_like(tags[:, :1], "bool")
    inside = type_of != _NOWHERE
    starts = inside & ~ops.concatenate([edge, joined], axis=1)
    stops = inside & ~ops.concatenate([joined, edge], axis=1)
    spans = _Spans(*(ops.reshape(x, (-1,)) for x in (type_of, starts, stops)))
    if not strict:
        return spans
    found = (starts & (begins == _NOWHERE)) | (stops & (ends == _NOWHERE))
    is_kept = ~_any_in_span(spans.starts, ops.reshape(found, (-1,)))
    return _Spans(
        ops.where(is_kept, spans.type_of, _NOWHERE), spans.starts & is_kept, spans.ends & is_kept
    )


@dataclasses.dataclass(frozen=True)
class SpanStatistic(CountsClasses):
    """Summarizes as tp, fp, fn and the tokens, for each entity type.

    A span weighs what its first token does.
    """

    tags: tuple[str, ...]
    # Whether ill-formed spans are no entities.
    strict: bool

    @property
    def scheme(self) -> Scheme:
        return parse_tags(self.tags, self.reader.ignore_class)

    def summarize(self, batch: Batch) -> Tensor:
        reducer = batch.reducer
        count = len(self.scheme.types)
        shape = (-1, reducer.shape[-1])
        sequences = [ops.reshape(x, shape) for x in (batch.y_true, batch.y_pred)]
        if reducer.live is not None:
            # Move what is left out to the end, so that it cannot break a span.
            live = ops.reshape(reducer.live, shape)
            places = ops.arange(shape[1], dtype="int32")
            order = ops.argsort(ops.where(live, places, places + shape[1]), axis=1)
            sequences = [
                ops.take_along_axis(ops.where(live, x, len(self.tags)), order, axis=1)
                for x in sequences
            ]
            live, weights = (
                None
                if x is None
                else ops.reshape(ops.take_along_axis(ops.reshape(x, shape), order, axis=1), (-1,))
                for x in (reducer.live, reducer.weights)
            )
            reducer = reducer.changed(live=live, weights=weights)
        true, predicted = (_find_spans(tags, self.scheme, self.strict) for tags in sequences)

        # A true span is found if the prediction agrees with it at each of its tokens.
        differs = (
            (true.type_of != predicted.type_of)
            | (true.starts != predicted.starts)
            | (true.ends != predicted.ends)
        )
        mismatched = _any_in_span(true.starts, differs & (true.type_of != _NOWHERE))
        found = true.starts & ~mismatched
        cells = (
            (true, found),
            (predicted, predicted.starts & ~found),
            (true, true.starts & mismatched),
        )
        tallies = [
            reducer.tally(ops.maximum(spans.type_of, 0), count, only=flags)
            for spans, flags in cells
        ]
        # The token count tells a text with no entities from no text at all.
        tokens = reducer.tally(ops.zeros_like(true.type_of), count)
        return ops.stack([*tallies, tokens], axis=-2)

    def view(self, layout: Layout, summary: Tensor) -> Counts:
        return Counts(
            layout.changed(kind="entities", width=len(self.scheme.types)),
            *ops.unstack(summary, axis=-2)[:3],
        )
