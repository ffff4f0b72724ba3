"""Storage elements (SEs), and how a CE's ad shows those that are close to it.

An SE's own ad, as in `Resources.storage`, has its published GlueSE attributes and

    GlueSEUniqueID = "se.example.org";
    protocols = { [name = "gsiftp"; port = 2811], [name = "file"] }

A CE that is bound to SEs has

    GlueCESEBindGroupSEUniqueID = { "se.example.org" };
    CloseStorageElements = { [name = "se.example.org"; mount = "/data"] };
    storage = [ CloseSEs = ...; ... ]

`storage.CloseSEs`, evaluated with the job as `other`, has an ad for each close SE: `name`, `mount`,
the SE's own attributes, and `freespace` (kB) with the GlueSA attributes of the area for the job's
VO. What is not published is left out: a port, a mount, an area, or all that an SE says of itself.
"""

from __future__ import annotations

from gridkit.broker.glue.joining import attributes
from gridkit.classad import ClassAd, parse_expression
from gridkit.classad.tree import List, Literal, NestedAd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from gridkit.classad.parser import Entries

    # Each close SE's id, and its mount point or "".
    Bindings = tuple[tuple[str, str], ...]

_MOST_BINDINGS = 500
_FOR_THE_JOB = parse_expression('ByVO[other.VirtualOrganisation ?: ""] ?: WithoutArea')


class StorageElement:
    def __init__(self, se_id: str, own: Entries, protocols: Iterable[tuple[str, object]]) -> None:
        """Each protocol is its name and its port, if that is known."""
        offered = [
            NestedAd(attributes(name=name, port=port if type(port) is int else None).values())
            for name, port in dict.fromkeys(protocols)
        ]
        self.own = {**own, **attributes(GlueSEUniqueID=se_id, protocols=List(offered))}
        self.areas: dict[str, Entries] = {}

    def add_areas(self, areas: Iterable[tuple[str, Iterable[str], Entries]]) -> None:
        """Each is a name, access rules and attributes.

        A VO's area is the one named after it, or else the first with a rule for the whole VO.
        """
        for local_id, rules, area in areas:
            if free := area.get("gluesastateavailablespace"):
                area["freespace"] = "freespace", free[1]
            vos = [rule.lower().removeprefix("vo:") for rule in rules]
            for vo in vos:
                if vo and ":" not in vo:
                    self.areas.setdefault(vo, area)
            if local_id and ":" not in local_id:
                self.areas[local_id.lower()] = area

    def ad(self) -> ClassAd:
        return ClassAd.from_entries(self.own)


class CloseStorage(dict["Bindings", "Entries"]):
    """The attributes that some bindings give a CE. The CEs of a site share them."""

    def __init__(self, ses: Mapping[str, StorageElement]) -> None:
        self._ses = ses

    def __missing__(self, bindings: Bindings) -> Entries:
        if len(self) >= _MOST_BINDINGS:
            self.clear()
        close = [attributes(name=se_id, mount=mount or None) for se_id, mount in bindings]
        ses = [self._ses.get(se_id.lower()) for se_id, _ in bindings]

        def seen_by(vo: str) -> List:
            return List(
                NestedAd(({**se.own, **se.areas.get(vo, {}), **bound} if se else bound).values())
                for se, bound in zip(ses, close)
            )

        vos = sorted({vo for se in ses if se for vo in se.areas})
        by_vo = NestedAd((vo, seen_by(vo)) for vo in vos)
        storage = attributes(CloseSEs=_FOR_THE_JOB, ByVO=by_vo, WithoutArea=seen_by(""))
        self[bindings] = attributes(
            GlueCESEBindGroupSEUniqueID=List(Literal(se_id) for se_id, _ in bindings),
            CloseStorageElements=List(NestedAd(bound.values()) for bound in close),
            storage=NestedAd(storage.values()),
        )
        return self[bindings]
