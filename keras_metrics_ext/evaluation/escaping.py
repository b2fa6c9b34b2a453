"""Users' text, so that it stays text in each kind of document."""

import html
import re

# An underscore inside a word means nothing to Markdown, and nor does a colon before a space.
_MARKDOWN = re.compile(r"""[!"#$&*+/<=>@[\\\]^`{|}~]|:(?! )|(?<![^\W_])_|_(?![^\W_])""")
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    # After the end of a row, LaTeX would read these as its options.
    | {mark: f"{{{mark}}}" for mark in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
    }
)


def as_html(text: str) -> str:
    # A notebook would read text between dollar signs as a formula.
    return html.escape(text).replace("$", "<span>$</span>")


def as_markdown(text: str) -> str:
    return _MARKDOWN.sub(lambda mark: f"&#{ord(mark[0])};", " ".join(text.splitlines()))


def as_latex(text: str) -> str:
    return " ".join(text.splitlines()).translate(_LATEX)
