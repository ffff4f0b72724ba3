"""Reading a sweep: one workunit for each line of a file, or each row of a table."""

from __future__ import annotations

import csv
import re
from itertools import islice

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.base.text import read_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

MAX_BYTES = 256 << 20
MAX_VALUE = 100_000

_DELIMITERS = ",;\t"
_TOTALS = ("total", "totals", "totales", "grand total")
_HEADER_WITHIN = 50  # rows
_ROWS_UNDER_UNITS = 10  # so many are looked at to tell that a column holds numbers
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?").fullmatch
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]*\d,\d+([eE][-+]?\d+)?").fullmatch


def column_key(heading: str) -> str:
    return " ".join(heading.split()).casefold()


def read_lines(path: str) -> Iterator[tuple[int, list[str]]]:
    """The number and value of each line that is not blank."""
    for number, line in enumerate(_lines(read_text(path, MAX_BYTES)), 1):
        if value := line.strip():
            yield number, _checked([value], path, number)


def read_table(path: str, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """The line number and the wanted values of each row that is not blank.

    The job says which columns it uses, so the header is the first row that has them all. That
    settles the delimiter too, and passes over any title above it.
    """
    text = read_text(path, MAX_BYTES)
    delimiter, header_line, header = _find_header(text, path, columns)
    last = 0, ""
    top: list[tuple[int, list[str]]] = []
    places = [header.index(column) for column in columns]
    for number, cells in _rows(text, path, delimiter):
        if number <= header_line or not any(cells):
            continue
        if any(cells[len(header) :]) or len(cells) < len(header):
            raise BadInput(
                f"{path}:{number}: this row has {len(cells)} fields and the header has "
                f"{len(header)}; put a value that holds {delimiter!r} in double quotes"
            )
        values = [cells[at] for at in places]
        if column_key(values[0]) == columns[0] and list(map(column_key, values)) == list(columns):
            continue  # the header again, where tables were joined
        for value in filter(_DECIMAL_COMMA, values if delimiter == ";" else ()):
            raise BadInput(
                f"{path}:{number}: {value} looks like a number with a decimal comma, which the "
                "program would get as it is; save the table with decimal points, or with tabs "
                "between the fields if the comma is meant"
            )
        last = number, next(filter(None, cells))
        if len(top) <= _ROWS_UNDER_UNITS:
            top.append((number, cells))
        yield number, _checked(values, path, number)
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


def _unit(rows: list[list[str]], places: list[int]) -> str:
    """A word in a first row without numbers, at a place where all the other rows have one."""
    if len(rows) < 3 or any(map(_NUMBER, rows[0])):
        return ""
    numeric = (at for at in places if all(_NUMBER(row[at]) for row in rows[1:]))
    return next((rows[0][at] for at in numeric if rows[0][at] and not rows[0][at][0].isdigit()), "")


def _find_header(text: str, path: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    found = []
    headings: set[str] = set()
    for delimiter in _DELIMITERS:
        for number, cells in islice(_rows(text, path, delimiter, strict=False), _HEADER_WITHIN):
            header = list(map(column_key, cells))
            headings.update(header)
            if set(columns) <= set(header):
                while not header[-1]:
                    header.pop()
                found.append((number, -len(header), _DELIMITERS.index(delimiter), header))
                break
    if not found:
        missing = next((column for column in columns if column not in headings), columns[0])
        hint = did_you_mean(missing, list(headings - {missing}))
        raise BadInput(f"{path}: no header row names the column {printable(missing)!r}{hint}")
    number, _, which, header = min(found)
    for column in columns:
        if header.count(column) > 1:
            raise BadInput(f"{path}:{number}: two columns are named {column!r}")
    return _DELIMITERS[which], number, header


def _rows(
    text: str, path: str, delimiter: str, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for cells in reader:
            yield number + 1, [cell.strip() for cell in cells]
            number = reader.line_num
    except csv.Error as error:
        if strict:
            raise BadInput(f"{path}:{number + 1}: check this row's quotes: {error}") from None


def _lines(text: str) -> Iterator[str]:
    return (found[0] for found in re.finditer(r".*\n|.+", text))


def _checked(values: list[str], path: str, number: int) -> list[str]:
    for value in values:
        if "\0" in value:
            raise BadInput(f"{path}:{number}: a NUL character; save the file as UTF-8")
        if len(value) > MAX_VALUE:
            raise BadInput(
                f"{path}:{number}: a value is over the limit of {MAX_VALUE:,} characters"
            )
    return values
