"""What the joins of both GLUE versions share."""

from __future__ import annotations

import re

from gridkit.broker.table.resources import ID, VIEWS
from gridkit.classad import to_expression
from gridkit.classad.tree import List, Literal, NestedAd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gridkit.broker.glue.ldif import Directory, Entry
    from gridkit.classad.parser import Entries
    from gridkit.classad.values import Value

CLASSES = "objectclass"

_CE_ID = re.compile(r"(?P<contact>[^/]+/[^-]+-(?P<lrms>[^-]+))-(?P<queue>.+)")
_URL = re.compile(r"(?:[\w+.-]+://)?(\[[^]]*]|[^/:]*)(?::([0-9]{1,5})\b)?")


def attributes(**values: Value) -> Entries:
    """An ad's entries from these values, without those that are None."""
    return {
        name.lower(): (name, to_expression(value))
        for name, value in values.items()
        if value is not None
    }


def published(entry: Entry) -> Entries:
    """An entry's attributes, as they go into an ad."""
    kept = entry.attributes.copy()
    kept.pop(CLASSES, None)
    return kept


def grouped(
    entries: Iterable[Entry], keys_of: Callable[[Entry], Iterable[str]]
) -> dict[str, list[Entry]]:
    """The entries under each of their keys, in lower case."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        for key in keys_of(entry):
            groups.setdefault(key.lower(), []).append(entry)
    return groups


def host_and_port(url: str) -> tuple[str, int | None]:
    """The host and port of a URL, which may lack its scheme."""
    found = _URL.match(url)
    assert found  # every part is optional
    return found[1], int(found[2]) if found[2] else None


def is_usable(directory: Directory, ce_id: str, parts: list[Entry]) -> bool:
    """Whether a CE can be made of these entries, its own first. If not, that is reported."""
    if not ce_id or not ce_id.isprintable():
        directory.report(parts[0].offset, "a CE's id must be printable text; this CE is left out")
        return False
    return directory.are_sound(parts, f"{ce_id} is left out")


def finish(ce: Entries, ce_id: str, views: list[Entries]) -> Entries:
    """Add the id, what upstream derives from it, and the views."""
    name = Literal(ce_id)
    ce[ID], ce["ceid"] = ("GlueCEUniqueID", name), ("CEid", name)
    if parts := _CE_ID.fullmatch(ce_id):
        ce["globusresourcecontactstring"] = "GlobusResourceContactString", Literal(parts["contact"])
        ce["lrmstype"] = "LRMSType", Literal(parts["lrms"])
        ce["queuename"] = "QueueName", Literal(parts["queue"])
    if views:
        ce[VIEWS] = "GlueVOViews", List([NestedAd(view.values()) for view in views])
    return ce
