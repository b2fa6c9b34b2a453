"""Fonts for names in scripts that matplotlib's own font lacks."""

import functools
from typing import Any

from keras_metrics_ext.core.extras import extra


@functools.cache
def _letters_of(path: str) -> frozenset[str]:
    try:
        return frozenset(map(chr, extra("matplotlib.font_manager").get_font(path).get_charmap()))
    except (OSError, RuntimeError):  # It has been removed since it was listed.
        return frozenset()


def _lacking(text: Any) -> set[str]:
    letters = {
        letter for letter in text.get_text() if letter.isprintable() and not letter.isascii()
    }
    fonts = extra("matplotlib.font_manager")
    for family in text.get_fontfamily() if letters else ():
        letters -= _letters_of(fonts.findfont(fonts.FontProperties(family=[family])))
    return letters


def text_artists(figure: Any) -> list[Any]:
    return figure.findobj(lambda artist: hasattr(artist, "set_parse_math"))


def lacks_a_font(figure: Any) -> bool:
    return any(map(_lacking, text_artists(figure)))


def find_fonts(figure: Any) -> None:
    """Let each text fall back on the installed fonts that have its letters."""
    texts = text_artists(figure)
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
