"""A grid's information system: GLUE 1.3 and 2.0 LDIF as ads of CEs and SEs. See gridkit-glue(5)."""

from __future__ import annotations

import io

from gridkit.broker.glue import graph, version1, version2
from gridkit.broker.glue.ldif import Directory
from gridkit.broker.glue.searches import check_complete
from gridkit.broker.table.resources import VIEWS
from gridkit.broker.table.source import blocks_of, last_bytes, line_numbers, new_source, pieces
from gridkit.classad import ClassAd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.broker.table.resources import Problem
    from gridkit.broker.table.source import Source

_UNENDED = "the last line has no end; the text may have been cut off"


def read_ldif(text: str, filename: str) -> tuple[list[ClassAd], list[Problem]]:
    """The ads, and what was wrong with the entries that are left out."""
    problems: list[Problem] = []
    return list(ads_in(io.BytesIO(text.encode()), filename, problems)), problems


def ads_in(source: Source, filename: str, problems: list[Problem]) -> Iterator[ClassAd]:
    """The ads, each made when it is asked for. After the last, `problems` is filled."""
    source.seek(0)
    if not source.readline().endswith((b" \n", b"\t\n")):
        yield from _ads(source, filename, problems)
        return
    # Copied from a terminal, every line is padded, and that would end up inside folded values.
    with new_source() as stripped:
        for piece in pieces(blocks_of(source), b"\n"):
            stripped.write(b"\n".join(map(bytes.rstrip, piece.split(b"\n"))))
        yield from _ads(stripped, filename, problems)


def _ads(source: Source, filename: str, problems: list[Problem]) -> Iterator[ClassAd]:
    proven = check_complete(source, filename)
    directory = Directory(source, version1.KINDS | graph.KINDS)
    linked = graph.Graph(directory)
    ses = {**version2.storage_elements(linked), **version1.storage_elements(directory)}
    newer = version2.ComputeElements(linked, ses)
    for key, ce in version1.compute_elements(directory, ses):
        twin = newer.take(key) or {}
        twin.pop(VIEWS, None)
        yield ClassAd.from_entries(twin | ce)
    yield from map(ClassAd.from_entries, newer.rest())
    yield from (se.ad() for se in ses.values())
    problems += directory.problems()
    directory.close()
    if not proven and last_bytes(source, 1) != b"\n":
        problems.append((next(line_numbers(source, [source.tell()])), _UNENDED))
