"""Reading a sweep's stored rows."""

from __future__ import annotations

from itertools import islice

from gridkit.base.errors import BadInput


def read_rows(path: str, offset: int, count: int) -> list[str]:
    with open(path, "rb") as file:
        file.seek(offset)
        rows = [line[:-1].decode() for line in islice(file, count)]
    if len(rows) < count:
        raise BadInput("its unpacked list of rows is cut short")
    return rows
