"""GLUE 1.3: a CE with its cluster's first subcluster, its VO views and its close storage."""

from __future__ import annotations

from gridkit.broker.glue.joining import (
    attributes,
    finish,
    grouped,
    host_and_port,
    is_usable,
    published,
)
from gridkit.broker.glue.storage import CloseStorage, StorageElement
from gridkit.broker.table.resources import ID, SE_ID

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from gridkit.broker.glue.ldif import Directory, Entry
    from gridkit.broker.glue.storage import Bindings
    from gridkit.classad.parser import Entries

_CLUSTER = "glueclusteruniqueid"
_SUBCLUSTER = "gluesubclusteruniqueid"
_VIEW = "gluevoviewlocalid"
_BIND_GROUP = "gluecesebindgroupceuniqueid"
_BIND = "gluecesebindseuniqueid"
_AREA = "gluesalocalid"
_PROTOCOL = "glueseaccessprotocollocalid"
_TWICE = "is described twice; the first is used"
KINDS = frozenset((ID, _CLUSTER, _SUBCLUSTER, _VIEW, _BIND_GROUP, _BIND, SE_ID, _AREA, _PROTOCOL))


def compute_elements(
    directory: Directory, ses: Mapping[str, StorageElement]
) -> Iterator[tuple[str, Entries]]:
    """Each CE, after its id in lower case."""
    clusters = _by_key(directory, _CLUSTER)
    subclusters = _children(directory, _SUBCLUSTER, _CLUSTER)
    views_of = _children(directory, _VIEW, ID)
    groups_of = _by_key(directory, _BIND_GROUP)
    binds_of = _children(directory, _BIND, _BIND_GROUP)
    close_storage = CloseStorage(ses)
    ids = set()
    for key, (entry, *repeats) in _by_key(directory, ID).items():
        ce_id = entry.word(ID) or entry.name
        cluster_id = _foreign_key(entry, _CLUSTER) or entry.word("glueceinfohostname")
        cluster, subcluster = (of.get(cluster_id.lower(), [])[:1] for of in (clusters, subclusters))
        views, groups, binds = (of.get(key, []) for of in (views_of, groups_of, binds_of))
        if not is_usable(directory, ce_id, [entry, *cluster, *subcluster, *views, *groups, *binds]):
            continue
        # A search for nothing but CEs has no clusters to miss.
        if not subcluster and (clusters or subclusters):
            cause = f"its cluster {cluster_id} has no subcluster" if cluster_id else "no cluster"
            directory.report(entry.offset, f"{ce_id} is left out: {cause}")
            continue
        if ce_id.lower() in ids:
            directory.report(entry.offset, f"{ce_id} {_TWICE}")
            continue
        ids.add(ce_id.lower())
        for repeat in repeats:
            if repeat.attributes != entry.attributes:
                directory.report(repeat.offset, f"{ce_id} {_TWICE}")
        ce = published(entry)
        if subcluster:
            ce.update(published(subcluster[0]))
        if cluster and (site := _foreign_key(cluster[0], "gluesiteuniqueid")):
            ce.update(attributes(GlueSiteUniqueID=site))
        ce.update(close_storage[_bindings(groups, binds)])
        yield ce_id.lower(), finish(ce, ce_id, list(map(published, views)))


def storage_elements(directory: Directory) -> dict[str, StorageElement]:
    """The SEs by their ids in lower case."""
    protocols_of, areas_of = (_children(directory, kind, SE_ID) for kind in (_PROTOCOL, _AREA))
    ses = {}
    for key, (entry, *_) in _by_key(directory, SE_ID).items():
        protocols, areas = protocols_of.get(key, []), areas_of.get(key, [])
        if not directory.are_sound([entry, *protocols, *areas], f"the SE {entry.name} is left out"):
            continue
        offered = [
            (each.word("glueseaccessprotocoltype") or each.name, _port(each)) for each in protocols
        ]
        ses[key] = StorageElement(entry.name, published(entry), offered)
        ses[key].add_areas(
            (area.name, area.words("gluesaaccesscontrolbaserule"), published(area))
            for area in areas
        )
    return ses


def _by_key(directory: Directory, kind: str) -> dict[str, list[Entry]]:
    return grouped(directory.entries(kind), lambda entry: [entry.key])


def _children(directory: Directory, kind: str, parent_kind: str) -> dict[str, list[Entry]]:
    """The entries of a kind, by the key of the entry above them."""

    def parent(entry: Entry) -> list[str]:
        above, key = entry.above
        return [key if above == parent_kind else _foreign_key(entry, parent_kind)]

    groups = grouped(directory.entries(kind), parent)
    groups.pop("", None)
    return groups


def _foreign_key(entry: Entry, kind: str) -> str:
    for link in entry.words("glueforeignkey") + entry.words("gluechunkkey"):
        name, _, key = link.partition("=")
        if name.strip().lower() == kind:
            return key.strip()
    return ""


def _bindings(groups: list[Entry], binds: list[Entry]) -> Bindings:
    listed = [name for group in groups for name in group.words("gluecesebindgroupseuniqueid")]
    close = {name.lower(): (name, "") for name in listed}
    for bind in binds:
        close[bind.key] = bind.name, bind.word("gluecesebindceaccesspoint")
    return tuple(close.values())


def _port(protocol: Entry) -> object:
    endpoint = protocol.word("glueseaccessprotocolendpoint")
    return protocol.get("glueseaccessprotocolport") or host_and_port(endpoint)[1]
