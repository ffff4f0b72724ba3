"""A grid's information system: GLUE 1.3 and 2.0 LDIF as ads of CEs and SEs. See gridkit-glue(5)."""

from __future__ import annotations

from gridkit.broker.glue import graph, version1, version2
from gridkit.broker.glue.ldif import Directory
from gridkit.broker.glue.searches import check_complete
from gridkit.broker.table.resources import VIEWS
from gridkit.classad import ClassAd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.broker.table.resources import Problem

_UNENDED = "the last line has no end; the text may have been cut off"


def read_ldif(text: str, filename: str) -> tuple[list[ClassAd], list[Problem]]:
    """The ads, and what was wrong with the entries that are left out."""
    if text[: text.find("\n")].endswith((" ", "\t")):
        # Copied from a terminal, every line is padded, and that would end up inside folded values.
        text = "\n".join(map(str.rstrip, text.split("\n")))
    proven = check_complete(text, filename)
    directory = Directory(text, version1.KINDS | graph.KINDS)
    linked = graph.Graph(directory)
    ses = {**version2.storage_elements(linked), **version1.storage_elements(directory)}
    ces = version1.compute_elements(directory, ses)
    for key, ce in version2.compute_elements(linked, ses).items():
        if key in ces:
            ce.pop(VIEWS, None)
            ce.update(ces[key])
        ces[key] = ce
    problems = directory.problems()
    if not proven and not text.endswith("\n"):
        problems.append((text.count("\n") + 1, _UNENDED))
    return [*map(ClassAd.from_entries, ces.values()), *(se.ad() for se in ses.values())], problems
