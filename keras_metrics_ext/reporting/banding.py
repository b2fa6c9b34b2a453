"""Turns side columns into a readable number of groups."""

from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.labels import label_text
from keras_metrics_ext.inputs.annotated import notes_of
from keras_metrics_ext.inputs.gate import as_array, is_missing_value
from keras_metrics_ext.inputs.side_columns import side_column

MOST_GROUPS = 200
# A column of whole numbers with more distinct values than this is a quantity, and is banded.
_MOST_CODES = 20
_BANDS = 4
# Groups with fewer examples than this are folded into one.
_TINY = 10
_MISSING = "(missing)"


class PageGroups(NamedTuple):
    title: str
    names: list[str]
    # Each example's place among them.
    ids: np.ndarray


def _bands(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Split values into bands of about equal size, each named by its least and greatest value."""
    edges = np.unique(np.quantile(values, np.arange(1, _BANDS) / _BANDS, method="lower"))
    _, ids = np.unique(np.searchsorted(edges, values), return_inverse=True)
    ends = [(values[ids == i].min(), values[ids == i].max()) for i in range(ids.max() + 1)]
    for digits in range(3, 18):
        texts = [
            [np.format_float_positional(float(x), digits, fractional=False, trim="-") for x in pair]
            for pair in ends
        ]
        if len({text for pair in texts for text in pair}) == len(
            {x for pair in ends for x in pair}
        ):
            break
    return [" to ".join(dict.fromkeys(pair)) for pair in texts], ids


def _of_column(column: Any) -> tuple[list[str], np.ndarray]:
    column = as_array(column)
    categories = notes_of(column).heading.categories
    values = np.asarray(column).reshape(-1)
    is_known = (
        values == values
        if values.dtype != object
        else ~np.vectorize(is_missing_value, [bool])(values)
    )
    known = values[is_known]
    if values.dtype.kind in "fiu" and categories is None:
        distinct, places = np.unique(known, return_inverse=True)
        names = [f"{value:.{15 if value % 1 == 0 else 6}g}" for value in distinct.tolist()]
        if len(set(names)) < len(names):
            names = list(map(repr, distinct.tolist()))
        if len(distinct) > (_MOST_CODES if (distinct % 1 == 0).all() else 2 * _BANDS):
            names, places = _bands(known)
    else:
        texts = [label_text(value, categories or ()) for value in known.tolist()]
        names = sorted(set(texts)) if categories is None else list(map(str, categories))
        places = np.array(list(map({name: i for i, name in enumerate(names)}.get, texts)), int)
    ids = np.full(len(values), len(names))
    ids[is_known] = places
    return [*names, _MISSING], ids


def groups_of(x: Any, by: Any, count: int) -> PageGroups:
    """Return the intersections of the columns `by` among `count` examples."""
    columns = list(by) if isinstance(by, list | tuple) else [by]
    found = [_of_column(side_column(x, column)) for column in columns]
    if any(len(ids) != count for _, ids in found):
        raise refusal("by", f"columns with one value for each of {count:,} examples", by)
    cells, ids, sizes = np.unique(
        np.stack([ids for _, ids in found], axis=1), axis=0, return_inverse=True, return_counts=True
    )
    is_kept = (sizes >= _TINY) | ((sizes < _TINY).sum() < 2)
    if not is_kept.any() and len(cells) <= MOST_GROUPS:
        is_kept[:] = True
    if not 0 < is_kept.sum() <= MOST_GROUPS:
        allowed = f"columns with at most {MOST_GROUPS} groups, not {len(cells):,}"
        raise refusal("by", allowed, by)
    names = [
        " / ".join(own[i] for (own, _), i in zip(found, cell, strict=True))
        for cell in cells[is_kept]
    ]
    places = np.where(is_kept, np.cumsum(is_kept) - 1, len(names))
    if not is_kept.all():
        names.append(f"({np.sum(~is_kept):,} groups of under {_TINY})")
    title = " / ".join(f"column {c}" if isinstance(c, int) else str(c) for c in columns)
    return PageGroups(title, names, places[ids.reshape(-1)])
