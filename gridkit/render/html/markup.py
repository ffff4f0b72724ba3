"""The pieces of a page. Text from outside gets into one only through `text`."""

from __future__ import annotations

from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

# Not html.escape: its module loads every named entity.
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;"})


def text(value: object) -> str:
    """A value escaped for use between tags and in a quoted attribute."""
    return printable(str(value)).translate(_ESCAPES)


def number(count: int | None) -> str:
    return f"{count:,}" if count else '<span class="faint">0</span>'


def badge(word: str) -> str:
    return f'<span class="badge {text(word)}">{text(word)}</span>'


def bar(whole: float, **parts: float) -> str:
    """A stacked bar. Each part's name is its CSS class."""
    shares = (
        f'<i class="{name}" style="width:{min(100, 100 * part / whole):.3g}%"></i>'
        for name, part in parts.items()
        if part > 0 and whole
    )
    return f'<span class="bar">{"".join(shares)}</span>'


def grid(headings: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]]) -> str:
    """A table. Each row is a class and its cells as markup.

    A heading with `>` before it is over figures, and one with `~` is dropped on a narrow screen.
    """
    classes = [" ".join(["n"] * (">" in each) + ["wide"] * ("~" in each)) for each in headings]
    marks = [f' class="{each}"' if each else "" for each in classes]
    head = "".join(f"<th{mark}>{each.lstrip('>~')}</th>" for mark, each in zip(marks, headings))
    layout = "".join(f"<td{mark}>{{}}</td>" for mark in marks)
    body = "".join(
        f'<tr class="{text(kind)}">{layout.format(*cells)}</tr>\n' for kind, cells in rows
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>\n{body}</table></div>'


def card(title: str, body: str, note: str = "") -> str:
    """A titled section. Its arguments are markup, and are not escaped."""
    heading = f'<header><h2>{title}</h2><span class="faint">{note}</span></header>'
    return f"<section>{heading}{body}</section>\n"


def nothing(sentence: str) -> str:
    return f'<p class="faint">{sentence}</p>'
