"""One HTML page that loads nothing from outside, and in which all text stays text."""

import base64
import html
import io
import json
import os
import pathlib
import shutil
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.drawing.fonts import lacks_a_font

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_UNSCROLLED = 30
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 1080px; margin: 0 auto; padding: 8px 16px 48px; overflow-wrap: break-word }
h1 { font-size: 1.6em; margin-bottom: .2em }
h2 { font-size: 1.2em; margin: 1.7em 0 .2em; border-top: 1px solid #d8dde4; padding-top: .8em }
p { margin: .3em 0 .7em; color: #4a5565 }
.scroll { overflow: auto; margin-bottom: .8em }
.long { max-height: 34em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3em .7em; text-align: right; border-bottom: 1px solid #e6e9ee }
td { white-space: nowrap }
th:first-child, .words { text-align: left }
thead th { position: sticky; top: 0; background: #f2f4f7 }
tbody th { font-weight: 500; min-width: 5.5em }
td.words { white-space: normal; min-width: 5.5em }
small { color: #667080; font-weight: 400 }
details { font-size: .88em; margin-bottom: .7em }
summary { cursor: pointer; color: #3572b0 }
td small { margin-left: .3em }
.strong { font-weight: 700 }
.figures { display: flex; flex-wrap: wrap; gap: 12px; align-items: flex-start }
img { max-width: 100%; height: auto }
.warning { background: #fff5e0; color: #5c3d00; padding: .4em .8em; border-left: 3px solid #e0a020 }
.conclusion { font-size: 1.15em; color: #1c2430; background: #eef4fb; padding: .7em .9em;
  border-left: 3px solid #3572b0 }
td.text { white-space: normal; text-align: left; min-width: 14em; overflow-wrap: anywhere }
@media print { body { font-size: 11px; max-width: none; padding: 0 }
  .scroll { overflow: visible; max-height: none } thead th { position: static }
  th, td { padding: .25em .45em } td.text { min-width: 0 }
  small { display: block } img { zoom: .62 } tr, img { break-inside: avoid }
  details::details-content { content-visibility: visible }
  h2, h3, h2 + p { break-after: avoid } }
@media screen and (max-width: 900px) { small { display: block } }
@media screen and (max-width: 640px) { th, td { padding: .3em .4em }
  table { font-size: .88em } }
"""


class Cell(NamedTuple):
    text: str
    # Set smaller, beside or below the text.
    aside: str = ""
    style: str = ""


def _cell(tag: str, cell: Cell | str) -> str:
    text, aside, style = cell if isinstance(cell, Cell) else Cell(cell)
    small = f" <small>{html.escape(aside)}</small>" if aside else ""
    return f'<{tag} class="{style}">{html.escape(text)}{small}</{tag}>'


def heading(text: str, level: int = 2) -> str:
    return _cell(f"h{level}", text)


def paragraph(text: str, style: str = "") -> str:
    return _cell("p", Cell(text, style=style))


def folded(title: str, *texts: str) -> str:
    """Make paragraphs that the reader opens with a click on their title."""
    paragraphs = "".join(map(paragraph, filter(None, texts)))
    return f"<details>{_cell('summary', title)}{paragraphs}</details>"


def interval_cell(value: str, span: str) -> Cell:
    return Cell(value, f"({span})" if span else "")


def table(header: Sequence[Cell | str], rows: Iterable[Sequence[Any]]) -> str:
    head = "".join(_cell("th", cell) for cell in header)
    lines = [
        f"<tr>{_cell('th', row[0])}{''.join(_cell('td', c) for c in row[1:])}</tr>\n"
        for row in rows
    ]
    whole = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    return f'<div class="scroll{" long" * (len(lines) > _MOST_UNSCROLLED)}">{whole}</div>'


def _source(figure: "Figure") -> str:
    """Encode a figure as a data URL. Use SVG if it has text that no installed font can draw."""
    kind = "svg" if lacks_a_font(figure) else "png"
    with extra("matplotlib").rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture := io.BytesIO(), format=kind, dpi=150)
    content = base64.b64encode(picture.getvalue()).decode()
    return f"data:image/{kind.replace('svg', 'svg+xml')};base64,{content}"


def figures(drawn: Iterable["Figure"]) -> str:
    images = []
    for figure in drawn:
        title = html.escape(str(figure.get_label()) or figure.axes[0].get_title())
        width = round(78 * figure.get_figwidth())
        images.append(f'<img alt="{title}" width="{width}" src="{_source(figure)}">')
    return f'<div class="figures">{"".join(images)}</div>'


class Page:
    """The HTML page that `report` returns. It renders in a notebook, and `html` is its text.

    >>> page = report([0, 1, 1, 0] * 9, [0.1, 0.9, 0.4, 0.6] * 9, "recall")
    >>> page.to_dict()["values"]["model"]["recall"]["value"]
    0.5
    """

    def __init__(
        self, title: str, parts: Iterable[str], findings: Mapping[str, Any] | None = None
    ) -> None:
        self._findings = {"title": title, **(findings or {})}
        self.html = "\n".join(
            [
                '<!doctype html><html lang="en"><head><meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f'<title>{html.escape(title)}</title><link rel="icon" href="data:,">',
                f"<style>{_STYLE}</style></head><body>",
                heading(title, 1),
                *parts,
                "</body></html>\n",
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the report's conclusion and numbers as JSON types. A missing number is None."""
        return json.loads(json.dumps(self._findings), parse_constant=lambda _: None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page as one file, or `to_dict` if `path` ends in ".json".

        A file that is there already stays as it was unless the new one is whole.
        """
        path = pathlib.Path(path)
        if path.suffix.lower() not in ("", ".html", ".htm", ".json"):
            raise refusal(
                "path", 'a file that ends in ".html", or ".json" for the numbers', str(path)
            )
        is_json = path.suffix.lower() == ".json"
        content = json.dumps(self.to_dict(), indent=2) if is_json else self.html
        path = path.resolve()
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        try:
            draft.write_text(content, "utf-8", "backslashreplace")
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _repr_html_(self) -> str:
        # An iframe keeps the report's style and the notebook's apart.
        return (
            f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="width: 100%; height: 720px; '
            'border: 0"></iframe>'
        )


def figures_section(title: str, drawn: Iterable[Any]) -> Iterator[str]:
    if drawn := list(drawn):
        yield heading(title)
        yield figures(drawn)
