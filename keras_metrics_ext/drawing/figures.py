"""What all plots share. matplotlib is an extra, so it is imported on first use."""

import collections
import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.drawing.fonts import find_fonts, text_artists

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Past this many lines a legend is unreadable, and colours repeat.
MOST_NAMED = 10


@contextlib.contextmanager
def drawing(width: float, height: float, *, showable: bool) -> Iterator["Figure"]:
    """Make a new figure. A `showable` one belongs to pyplot, for `plt.show()` and notebooks."""
    make = extra("matplotlib.pyplot").figure if showable else extra("matplotlib.figure").Figure
    figure = make(figsize=(width, height), layout="constrained")
    yield figure
    keep_text_literal(figure)


def keep_text_literal(artist: Any) -> None:
    """Show the texts in a figure or an artist as they are, with dollar signs and in any script."""
    texts = text_artists(artist)
    for text in texts:
        text.set_parse_math(False)
    find_fonts([text for text in texts if not text.get_text().isascii()])


def shortened(name: str, most: int = 32) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def short_names(names: Iterable[str], most: int = 32) -> list[str]:
    """Shorten each name. Names that would then look alike show the part where they differ."""
    names = list(names)
    labels = [shortened(name, most) for name in names]
    alike = collections.defaultdict(list)
    for place, label in enumerate(labels):
        alike[label].append(place)
    for places in (places for places in alike.values() if len(places) > 1):
        start = max(len(os.path.commonprefix([names[place] for place in places])) - 4, 0)
        for place in places:
            labels[place] = f"{names[place][:8]}…{names[place][start : start + most - 10]}…"
    counts = collections.Counter(labels)
    return [f"{x} [{place}]" if counts[x] > 1 else x for place, x in enumerate(labels)]


def colours(merits: list[float]) -> list[str | None]:
    """Choose a colour for each line.

    Of many lines, only the worst get a colour and a legend entry.
    """
    order = range(len(merits)) if len(merits) <= MOST_NAMED else np.argsort(merits)[:5].tolist()
    named = {line: f"C{rank}" for rank, line in enumerate(order)}
    return [named.get(line) for line in range(len(merits))]


def add_legend(axes: Any, entries: list[tuple[Any, str]], **options: Any) -> None:
    if entries:
        legend = axes.legend(
            [line for line, _ in entries], ["label"] * len(entries), fontsize=8, **options
        )
        # Set afterwards: matplotlib hides labels that start with an underscore.
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set_text(label)
