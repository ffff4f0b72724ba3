"""The DSUpload file, which says among a workunit's results where its uploaded files are."""

from __future__ import annotations

from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

MOST_BYTES = 64 << 20

_HEADING = "# Files on storage elements: the file, its name in the replica catalogue, its URL.\n"


def format_listing(rows: Iterable[tuple[str, str, str]]) -> str:
    return _HEADING + "".join(f"{printable(file)}\t{name}\t{url}\n" for file, name, url in rows)


def parse_listing(data: bytes) -> list[list[str]]:
    rows = (line.split("\t") for line in data.decode(errors="replace").split("\n"))
    return [row for row in rows if len(row) == 3]


def guid_for(url: str) -> str:
    """The catalogue's name for a file that was given none."""
    import uuid

    return f"guid:{uuid.uuid5(uuid.NAMESPACE_URL, url)}"
