"""The DSUpload file, which says among a workunit's results where its uploaded files are."""

from __future__ import annotations

from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

MOST_BYTES = 64 << 20

_HEADING = "# Files on storage elements: the file, its name in the replica catalogue, its URL.\n"
_EXECUTABLE = "# executable\t"  # before a file's name, since a server keeps no modes


def format_listing(rows: Iterable[tuple[str, str, str]], executables: Iterable[str] = ()) -> str:
    lines = [f"{printable(file)}\t{name}\t{url}\n" for file, name, url in rows]
    lines += [f"{_EXECUTABLE}{printable(file)}\n" for file in executables]
    return _HEADING + "".join(lines)


def parse_listing(data: bytes) -> list[list[str]]:
    rows = (line.split("\t") for line in data.decode(errors="replace").split("\n"))
    return [row for row in rows if len(row) == 3]


def executables_in(data: bytes) -> set[str]:
    lines = data.decode(errors="replace").split("\n")
    return {line.removeprefix(_EXECUTABLE) for line in lines if line.startswith(_EXECUTABLE)}


def guid_for(url: str) -> str:
    """The catalogue's name for a file that was given none."""
    import uuid

    return f"guid:{uuid.uuid5(uuid.NAMESPACE_URL, url)}"
