"""Reading a sweep: one workunit for each line of a file, or each row of a table."""

from __future__ import annotations

import csv
import re
from functools import cache, partial
from itertools import islice

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.base.text import read_text
from gridkit.jobs.attributes import PLAIN_NUMBER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

MAX_BYTES = 256 << 20
MAX_VALUE = 100_000

_DELIMITERS = ",;\t"
_TOTALS = ("total", "totals", "totales", "grand total")
_HEADER_WITHIN = 50  # rows
_ROWS_UNDER_UNITS = 10  # so many are looked at to tell that a column holds numbers
_NUMBER = partial(re.fullmatch, PLAIN_NUMBER)
_COMMA_NUMBER = partial(
    re.fullmatch,
    r"[-+]?([\d.]*\d,\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3})+\.\d+|\d{1,3}(\s\d{3})+,\d+)",
)
_TYPESET_NUMBER = partial(re.fullmatch, r"[-+\u2212\u2013]?\d[\d.\xa0\u202f]*([eE][-+\u2212]?\d+)?")
# What stands in a column of numbers for one that is missing or left to the program.
_NO_NUMBER = partial(
    re.fullmatch,
    r"(?i)|[-.?*]+|#?n[/.]?[ad]\.?|<na>|nan|null|nil|none|missing|[-+]?inf(inity)?|auto|default|off",
)
_BEFORE_HASH = partial(re.match, r"[\s\u200b-\u200f\u2060\ufeff]*(?=#)")
_COMMENT = re.compile(r"#+( |\s*$)").match


def column_key(heading: str) -> str:
    return " ".join(heading.split()).casefold()


def read_lines(path: str) -> Iterator[tuple[int, list[str]]]:
    """The number and value of each line that is neither blank nor a comment."""
    for number, line in enumerate(_lines(read_text(path, MAX_BYTES)), 1):
        value = line.strip()
        if _BEFORE_HASH(line):
            _require_comment(line, path, number, "a table, where it can stand in double quotes")
        elif value:
            yield number, _checked([value], path, number)


def columns_of(text: str, path: str) -> list[str]:
    """The columns of a table whose job names none. Its header is its first row."""
    if not text.strip(f"{_DELIMITERS} \n"):
        raise BadInput(f"{path}: the table is empty")
    _, number, headings = _find_header(text, path, ())
    columns = _keys(headings, ())
    for at, column in enumerate(columns, 1):
        if not column or "{" in column or "}" in column or _NUMBER(column):
            raise BadInput(
                f"{path}:{number}: the first row must name the columns, and its field {at} is "
                f"{printable(column[:40])!r}"
            )
    return columns


def headings_of(text: str, path: str, columns: Sequence[str]) -> list[str]:
    """All of a table's headings as they are written, given the columns that its job uses."""
    first, *others = _find_header(text, path, columns)[2]
    return [first if column_key(first) in columns else first.lstrip("# "), *others]


def read_results(text: str, path: str) -> tuple[list[str], list[list[str]]]:
    """The headings and rows of a table that a workunit has written.

    Lines above the header that are comments, or have one field where the header has more, are
    titles. Below it, comments and repeats of the header are passed over.
    """
    found = []
    for which, delimiter in enumerate(_DELIMITERS):
        rows = [row for row in _rows(text, path, delimiter, after=None) if any(row[1])]
        wide = [at for at, (_, cells) in enumerate(rows[:_HEADER_WITHIN]) if any(cells[1:])]
        at = next((at for at in wide if not rows[at][1][0].startswith("#")), None)
        if at and at - 1 in wide and any(map(_NUMBER, rows[at][1])):
            at -= 1  # a header with a # before it, as numpy writes
        if at is not None and not any(map(_NUMBER, rows[at][1])):
            found.append((0, at, -len(rows[at][1]), which, rows[at:]))
        elif plain := [row for row in rows if not _COMMENT(row[1][0])]:
            found.append((1, 0, -len(plain[0][1]), which, plain))
    if not found:
        raise BadInput(f"{path}: the table is empty")
    (number, headings), *rows = min(found)[-1]
    while not headings[-1]:
        headings.pop()
    headings[0] = headings[0].lstrip("# ")
    if any(map(_NUMBER, headings)) or len(set(headings)) < len(headings):
        raise BadInput(f"{path}:{number}: the first row must give each column a name of its own")
    rows = [row for row in rows if not _COMMENT(row[1][0]) and row[1] != headings]
    for number, cells in rows:
        if any(cells[len(headings) :]) or len(cells) < len(headings):
            raise BadInput(
                f"{path}:{number}: this row has {len(cells)} fields and the header has "
                f"{len(headings)}"
            )
    return headings, [cells for _, cells in rows]


def read_table(
    text: str, path: str, columns: Sequence[str], *, with_all: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """The line number and the wanted values of each row that is not blank.

    The job says which columns it uses, so the header is the first row that has them all. That
    decides the delimiter too, and passes over any title above it. `with_all` adds all of a row's
    cells after its values, unless they are just those.
    """
    delimiter, header_line, headings = _find_header(text, path, columns)
    header = _keys(headings, columns)
    last = 0, ""
    top: list[tuple[int, list[str]]] = []
    places = [header.index(column) for column in columns]
    added = len(header) if with_all and places != list(range(len(header))) else 0

    @cache
    def headings_as_values() -> set[str]:
        rows = (
            cells[: len(header)] for _, cells in _rows(text, path, delimiter, after=header_line)
        )
        others = (cells for cells in rows if not _looks_like(cells, headings))
        return {cell for cells in others for cell in cells if column_key(cell) in header}

    for number, cells in _rows(text, path, delimiter, after=header_line):
        if not any(cells):
            continue
        if any(cells[len(header) :]) or len(cells) < len(header):
            raise BadInput(
                f"{path}:{number}: this row has {len(cells)} fields and the header has "
                f"{len(header)}; put a value that holds {delimiter!r} in double quotes"
            )
        if column_key(cells[0]) in header and _looks_like(row := cells[: len(header)], headings):
            first = top[0][1] if top else []
            if _repeats_header(row, headings, first, headings_as_values(), f"{path}:{number}"):
                continue
        values = [cells[at] for at in places]
        for value in filter(_COMMA_NUMBER, values):
            raise BadInput(
                f"{path}:{number}: {value} looks like a number with a decimal comma or a thousands "
                "separator, which the program would get as it is; save numbers as in 1234.5, or "
                "if the comma is meant, use two columns as in {{a}},{{b}}"
            )
        last = number, next(filter(None, cells))
        if len(top) <= _ROWS_UNDER_UNITS:
            top.append((number, cells))
        yield number, _checked(values, path, number) + cells[:added]
    if unit := _unit([cells for _, cells in top], places):
        raise BadInput(
            f"{path}:{top[0][0]}: this first row looks like units, with {printable(unit[:40])!r} "
            "above numbers; remove it, or move it down if it is a workunit"
        )
    if column_key(last[1]).rstrip(":") in _TOTALS:
        raise BadInput(
            f"{path}:{last[0]}: this last row looks like a spreadsheet's totals; remove it, or "
            "move it up if it is a workunit"
        )


def _looks_like(cells: list[str], headings: list[str]) -> bool:
    """Whether a row has the headings, in any order or case."""
    if len(headings) == 1:
        return cells == headings
    return sorted(_keys(cells, ())) == sorted(_keys(headings, ()))


def _repeats_header(
    cells: list[str], headings: list[str], first: list[str], values: set[str], place: str
) -> bool:
    """Whether a row that looks like the header is that again, as where tables were joined.

    `first` is the first row, and `values` has the headings that other rows hold as values.
    """
    if values.issuperset(cells):
        return False
    if _keys(cells, ()) != _keys(headings, ()):
        raise BadInput(f"{place}: this row is the header again, with the columns in another order")
    is_under_number = any(_NUMBER(above) and not _NUMBER(cell) for above, cell in zip(first, cells))
    is_exact = cells == [headings[0].lstrip("# "), *headings[1:]]
    if len(cells) > 1 and (is_under_number or (is_exact and not values)):
        return True
    raise BadInput(
        f"{place}: {printable(' '.join(cells)[:40])} may be a value or the header again; rename a "
        "column, or remove this row"
    )


def _unit(rows: list[list[str]], places: list[int]) -> str:
    """A word that shows the first row to hold units: it stands above a column of numbers."""
    if len(rows) < 3 or any(map(_NUMBER, rows[0])):
        return ""
    is_all_dashes = set(rows[0]) <= {"", "-"}  # the unit of what has none
    for at in places:
        word = rows[0][at]
        below = [row[at] for row in rows[1:] if not _NO_NUMBER(row[at])]
        is_a_value = not word or (_NO_NUMBER(word) and not is_all_dashes) or word[0].isdigit()
        if below and all(map(_NUMBER, below)) and not is_a_value:
            return word
    return ""


def _keys(headings: list[str], columns: Sequence[str]) -> list[str]:
    """The columns that a header names. A # before it, as numpy writes, is no part of a name."""
    keys = list(map(column_key, headings))
    if keys and keys[0] not in columns:
        keys[0] = keys[0].lstrip("# ")
    return keys


def _find_header(text: str, path: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, and the header's line and headings."""
    found = []
    seen: set[str] = set()
    for delimiter in _DELIMITERS:
        rows = (row for row in _rows(text, path, delimiter, after=None) if any(row[1]))
        candidates = []
        for number, cells in islice(rows, _HEADER_WITHIN):
            header = _keys(cells, columns)
            seen.update(header)
            if set(columns) <= set(header):
                candidates.append((number, cells))
            if candidates and not cells[0].startswith("#"):
                break
        if candidates:
            # A comment may name the columns too, so the row after it comes first.
            number, cells = candidates[-1]
            if len(candidates) > 1:
                above, below = (_keys(row, ()) for _, row in candidates[-2:])
                if len(above) == len(below) and above != below:
                    raise BadInput(
                        f"{path}:{candidates[-2][0]}: this line with # or line {number} could be "
                        "the header; remove the # from a header, or remove a comment"
                    )
            while not cells[-1]:
                cells.pop()
            is_comment = cells[0].startswith("#") and len(cells) == 1
            found.append((is_comment, number, -len(cells), _DELIMITERS.index(delimiter), cells))
    if not found:
        if not columns:
            raise BadInput(f"{path}: the table has no header row")
        missing = next((column for column in columns if column not in seen), columns[0])
        hint = did_you_mean(missing, list(seen - {missing}))
        raise BadInput(f"{path}: no header row names the column {printable(missing)!r}{hint}")
    _, number, _, which, headings = min(found)
    for column in columns:
        if _keys(headings, columns).count(column) > 1:
            raise BadInput(f"{path}:{number}: two columns are named {column!r}")
    return _DELIMITERS[which], number, headings


def _rows(
    text: str, path: str, delimiter: str, *, after: int | None
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row below a line. None gives all that might be a header."""
    start = 0  # the line on which the row being read began

    def lines() -> Iterator[str]:
        nonlocal start
        for number, line in enumerate(_lines(text), 1):
            if not start:
                if after is not None and number < after:
                    continue
                if after is not None and number > after and (indent := _BEFORE_HASH(line)):
                    if delimiter in indent[0]:
                        raise BadInput(
                            f"{path}:{number}: this row starts with # after an empty field; remove "
                            "the tab before a comment, or put a value in double quotes"
                        )
                    _require_comment(line, path, number, "double quotes")
                    continue
                start = number
            yield line

    strict = after is not None
    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=strict):
            if start != after:
                yield start, [cell.strip() for cell in cells]
            start = 0
    except csv.Error as error:
        if strict:
            raise BadInput(f"{path}:{start}: check this row's quotes: {error}") from None


def _require_comment(line: str, path: str, number: int, place_for_value: str) -> None:
    """Refuse a line such as #ff0000, which may be a value or a row that was switched off."""
    if not _COMMENT(line, line.index("#")):
        raise BadInput(
            f"{path}:{number}: {printable(line.strip()[:40])!r} starts with #; put a space after "
            f"the # if it is a comment, or else put the value in {place_for_value}"
        )


def _lines(text: str) -> Iterator[str]:
    """The file's lines, without the byte-order marks that joined files contain."""
    return (found[0].lstrip("\ufeff") for found in re.finditer(r".*\n|.+", text))


def _checked(values: list[str], path: str, number: int) -> list[str]:
    for value in values:
        if "\0" in value:
            raise BadInput(f"{path}:{number}: a NUL character; save the file as UTF-8")
        if not value.isascii() and _TYPESET_NUMBER(value):
            raise BadInput(
                f"{path}:{number}: {value[:40]!a} is a number with a typeset sign, space or digit, "
                "which a program would misread; type it as in -1234.5"
            )
        if len(value) > MAX_VALUE:
            raise BadInput(
                f"{path}:{number}: a value is over the limit of {MAX_VALUE:,} characters"
            )
    return values
