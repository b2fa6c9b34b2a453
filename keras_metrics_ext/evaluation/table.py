"""A table for a paper."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.evaluation.escaping import as_html, as_latex, as_markdown

if TYPE_CHECKING:
    import pandas


class Entry(NamedTuple):
    text: str
    # Users' words are escaped, and numbers are not.
    is_number: bool = False
    is_bold: bool = False
    # An interval, set after the text.
    span: str = ""


class Table:
    """Values or differences with their intervals. It prints as text, and renders in a notebook.

    `Predictions.table` and `Predictions.compare_all` make them.

    Attributes:
        caption: What the numbers are, and the name of each method.
        methods: By key, the name of its method.

    Example:

    >>> Predictions([0, 1, 1], [0.2, 0.9, 0.4]).table("recall").to_frame()["value"].tolist()
    [0.5]
    """

    def __init__(
        self,
        records: Sequence[Mapping[str, Any]],
        lines: Sequence[Sequence[Entry]],
        caption: str,
        methods: Mapping[str, str],
    ) -> None:
        self._records = records
        self._lines = lines
        self.caption = caption
        self.methods = dict(methods)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a long frame, with a row for each value or pair."""
        return extra("pandas").DataFrame(self._records)

    def to_dict(self) -> dict[str, Any]:
        """Return the frame's `rows`, the `methods` and the `caption`, as JSON would hold them."""
        whole = {"rows": self._records, "methods": self.methods, "caption": self.caption}
        return json.loads(json.dumps(whole, default=str), parse_constant=lambda _: None)

    def _texts(self, escape: Callable[[str], str], bold: str, minus: str = "-") -> list[list[str]]:
        def text(entry: Entry) -> str:
            own = re.sub(r"(?<!e)-", minus, entry.text) if entry.is_number else escape(entry.text)
            span = f" ({re.sub(r'(?<!e)-', minus, entry.span)})" if entry.span else ""
            return (bold.format(own) if entry.is_bold else own) + span

        return [list(map(text, line)) for line in self._lines]

    @property
    def _are_numbers(self) -> list[bool]:
        return [entry.is_number for entry in self._lines[-1]]

    def to_markdown(self) -> str:
        """Return the table, with its caption below."""
        header, *body = self._texts(as_markdown, "**{}**")
        rule = ["--:" if is_number else ":--" for is_number in self._are_numbers]
        lines = [f"| {' | '.join(line)} |" for line in (header, rule, *body)]
        return "\n".join([*lines, "", as_markdown(self.caption)])

    def to_latex(self) -> str:
        """Return a `table` with its caption, which needs no package."""
        header, *body = (
            " & ".join(line) + r" \\" for line in self._texts(as_latex, r"\textbf{{{}}}", "$-$")
        )
        columns = "".join("r" if is_number else "l" for is_number in self._are_numbers)
        return "\n".join(
            [
                *(r"\begin{table}", r"\centering", rf"\caption{{{as_latex(self.caption)}}}"),
                *(rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body),
                *(r"\hline", r"\end{tabular}", r"\end{table}"),
            ]
        )

    def __repr__(self) -> str:
        lines = self._texts(lambda text: " ".join(text.splitlines()), "{}")
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        rows = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([*rows, "", self.caption])

    def _repr_html_(self) -> str:
        header, *body = self._texts(as_html, "<b>{}</b>")
        rows = (
            "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in line) + "</tr>"
            for tag, line in (("th", header), *(("td", line) for line in body))
        )
        return f"<table>{''.join(rows)}</table><p>{as_html(self.caption)}</p>"
