"""Fonts for names in scripts that matplotlib's own font lacks."""

import functools
from typing import Any

from keras_metrics_ext.core.extras import extra


@functools.cache
def _letters_of(path: str) -> frozenset[str]:
    try:
        return frozenset(map(chr, extra("matplotlib.font_manager").get_font(path).get_charmap()))
    except (OSError, RuntimeError):  # The font file has been removed since it was listed.
        return frozenset()


def _lacking(text: Any) -> set[str]:
    letters = {
        letter for letter in text.get_text() if letter.isprintable() and not letter.isascii()
    }
    fonts = extra("matplotlib.font_manager")
    for family in text.get_fontfamily() if letters else ():
        letters -= _letters_of(fonts.findfont(fonts.FontProperties(family=[family])))
    return letters


def text_artists(artist: Any) -> list[Any]:
    """List the texts in a figure or in any part of one."""
    if hasattr(artist, "set_parse_math"):
        return [artist]
    return [text for child in artist.get_children() for text in text_artists(child)]


def lacks_a_font(figure: Any) -> bool:
    return any(map(_lacking, text_artists(figure)))


def find_fonts(texts: list[Any]) -> None:
    """Let each text fall back on the installed fonts that have its letters."""
    lacking = set().union(*map(_lacking, texts))
    families = []
    for font in extra("matplotlib.font_manager").fontManager.ttflist if lacking else ():
        # The last resort has a box for every letter.
        if (
            lacking
            and "Last Resort" not in font.name
            and (own := lacking & _letters_of(font.fname))
        ):
            families.append(font.name)
            lacking -= own
    for text in texts if families else ():
        text.set_fontfamily([*text.get_fontfamily(), *families])
