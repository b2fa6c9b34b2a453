"""Text in any script."""

import functools
import re
import unicodedata

# The blocks of scripts that put no spaces between words: Thai and Lao, Tibetan, Myanmar, Khmer,
# kana, and Han with its extensions.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_LETTER = re.compile(f"[{_UNSPACED}]")
_RUN = re.compile(f"[{_UNSPACED}]+")
# No word is this long, and text with no space at all needs only half as much.
_LONG_RUN = 8


@functools.cache
def _spelt(mark: str) -> str:
    kind = unicodedata.category(mark)
    if kind[0] not in "LMN":
        return "" if mark in "\u200c\u200d\xad" else " "  # Those three only shape a word.
    return f" {mark} " if _LETTER.match(mark) else mark


def words_in(text: str) -> list[str]:
    """Split text as rouge-score does, but keep all letters. Split unspaced scripts by character."""
    return "".join(map(_spelt, unicodedata.normalize("NFC", text).lower())).split()


def is_unspaced(text: str) -> bool:
    """Return whether splitting at spaces would give clauses, and not words."""
    runs = [len(run) for run in _RUN.findall(text)]
    is_mostly = 2 * sum(runs) > sum(map(str.isalpha, text))
    return is_mostly and max(runs) >= (_LONG_RUN if " " in text.strip() else _LONG_RUN // 2)
