"""Sequences that are given as strings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.gate import as_array, first_leaf, is_missing_value
from keras_metrics_ext.text.scripts import words_in


class Texts(NamedTuple):
    # For each example, its one text or its several references.
    items: list[list[str]]


def _strings(item: Any, role: str) -> list[str]:
    several = [item] if np.ndim(item) == 0 else list(item)
    found = [x.decode() if isinstance(x, bytes) else x for x in several if not is_missing_value(x)]
    if not found or not all(isinstance(text, str) for text in found):
        raise ValueError(
            f'`{role}` must hold a string for each example; write an empty one as "". Received: '
            f"{item!r:.80}"
        )
    return list(map(str, found))


def texts_in(data: Any, role: str) -> Texts | None:
    """Read `data` as texts. Return None if it is not text."""
    if is_tensor(data) and ("string" not in str(data.dtype) or not device.is_concrete(data)):
        return None
    data = as_array(data)
    if not isinstance(first_leaf(data), str | bytes):
        return None
    if isinstance(data, str | bytes):
        raise ValueError(
            f"`{role}` must be a list with a text for each example, as in `[{role}]`. Received: "
            f"one string, {data!r:.60}"
        )
    return Texts([_strings(item, role) for item in data])


_LAYOUT = "`y_true` must hold a text, or a list of references, for each prediction."
_TRANSPOSED = (
    "sacreBLEU and a `DataLoader` give a list for each reference instead: turn that with "
    "`list(zip(*references))`."
)
# The layout is judged from this many examples.
_SAMPLED = 64


def _likeness(references: Sequence[Sequence[str]], texts: Sequence[str]) -> float:
    """Return the sum of the shares of words that each text has in common with each of its
    references.
    """
    pairs = (
        (set(words_in(text)), set(words_in(each)))
        for text, own in zip(texts, references, strict=True)
        for each in own
    )
    return sum(len(a & b) / max(len(a | b), 1) for a, b in pairs)


def _are_transposed(references: list[list[str]], texts: list[str]) -> bool:
    """Return whether square blocks of references seem transposed, which their shapes cannot
    show.
    """
    size = len(references[0])
    if size < 2 or len(texts) % size or any(len(own) != size for own in references):
        return False
    starts = range(0, min(len(texts), _SAMPLED), size)
    turned = [
        own for start in starts for own in zip(*references[start : start + size], strict=True)
    ]
    count = len(turned)
    return (
        _likeness(turned, texts[:count]) > 1.25 * _likeness(references[:count], texts[:count]) + 0.5
    )


def _are_words(references: list[list[str]], texts: list[str]) -> bool:
    """Return whether a prediction spells out what would be several references of one word each."""
    if any(len(each.split()) > 1 for own in references for each in own):
        return False
    return any(
        len({*own} & {*text.split()}) > 1 for own, text in zip(references, texts, strict=True)
    )


def check_layout(references: Texts, guesses: Texts) -> None:
    texts = [text for (text,) in guesses.items]
    if len(references.items) != len(texts):
        counts = f"{len(references.items)} and {len(texts)}"
        raise ValueError(f"{_LAYOUT} {_TRANSPOSED} Received: {counts}")
    if _are_words(references.items, texts):
        longest = max(references.items, key=len)
        raise ValueError(f"{_LAYOUT} If these are words, join them. Received: {longest!r:.80}")
    if texts and _are_transposed(references.items, texts):
        raise ValueError(f"{_LAYOUT} These fit the predictions far better by column. {_TRANSPOSED}")
