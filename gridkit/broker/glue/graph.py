"""GLUE 2.0's entries as a graph, whose links can be followed either way."""

from __future__ import annotations

from gridkit.broker.glue.joining import CLASSES
from gridkit.broker.glue.ldif import Directory, Entry

SERVICE = "glue2serviceid"
ENDPOINT = "glue2endpointid"
SHARE = "glue2shareid"
MANAGER = "glue2managerid"
ENVIRONMENT = "glue2resourceid"
POLICY = "glue2policyid"
BENCHMARK = "glue2benchmarkid"
APPLICATION = "glue2applicationenvironmentid"
TO_STORAGE = "glue2tostorageserviceid"
PROTOCOL = "glue2storageaccessprotocolid"
CAPACITY = "glue2storagesharecapacityid"
KINDS = frozenset(
    (SERVICE, ENDPOINT, SHARE, MANAGER, ENVIRONMENT, POLICY, BENCHMARK, APPLICATION)
) | {TO_STORAGE, PROTOCOL, CAPACITY}

# How an entry of one kind names those of another: by these attributes, or else by lying under one.
_LINKS = {
    (ENDPOINT, SERVICE): "EndpointService ComputingEndpointComputingService",
    (SHARE, SERVICE): "ShareService ComputingShareComputingService StorageShareStorageService",
    (SHARE, ENDPOINT): "ComputingShareComputingEndpoint ShareEndpoint",
    (SHARE, ENVIRONMENT): "ShareResource ComputingShareExecutionEnvironment",
    (MANAGER, SERVICE): "ManagerService ComputingManagerComputingService",
    (ENVIRONMENT, MANAGER): "ResourceManager ExecutionEnvironmentComputingManager",
    (POLICY, ENDPOINT): "AccessPolicyEndpoint",
    (POLICY, SHARE): "MappingPolicyShare",
    (BENCHMARK, ENVIRONMENT): "BenchmarkExecutionEnvironment",
    (BENCHMARK, MANAGER): "BenchmarkComputingManager",
    (APPLICATION, ENVIRONMENT): "ApplicationEnvironmentExecutionEnvironment",
    (APPLICATION, MANAGER): "ApplicationEnvironmentComputingManager",
    (TO_STORAGE, SERVICE): "ToStorageServiceComputingService",
    (PROTOCOL, SERVICE): "StorageAccessProtocolStorageService",
    (CAPACITY, SHARE): "StorageShareCapacityStorageShare",
}
_ONLY_FORWARD = ((SHARE, ENDPOINT), (SHARE, ENVIRONMENT))
_FOREIGN_KEYS = {
    link: tuple(f"glue2{name.lower()}foreignkey" for name in names.split())
    for link, names in _LINKS.items()
}
ABSENT = Entry(None, 0, 0, ("", "", ("", "")))


class Graph:
    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self._by_key = {
            kind: {entry.key: entry for entry in reversed(directory.entries(kind))}
            for kind in KINDS
        }
        self._naming: dict[tuple[str, str], dict[str, list[Entry]]] = {}

    def find(self, kind: str, key: str) -> Entry:
        return self._by_key[kind].get(key.lower(), ABSENT)

    def named_by(self, entry: Entry, kind: str) -> list[Entry]:
        known = self._by_key[kind]
        return [known[key] for key in map(str.lower, keys_to(entry, kind)) if key in known]

    def naming(self, kind: str, entry: Entry) -> list[Entry]:
        """The entries of a kind that link to this one."""
        if entry is ABSENT:
            return []
        if (kind, entry.kind) not in self._naming:
            self._index(kind)
        return self._naming[kind, entry.kind].get(entry.key, [])

    def _index(self, kind: str) -> None:
        """Note all that the entries of a kind link to, in one pass over their text."""
        links = [link for link in _LINKS if link[0] == kind and link not in _ONLY_FORWARD]
        keys = tuple(key for link in links for key in _FOREIGN_KEYS[link])
        groups = [(link[1], self._naming.setdefault(link, {})) for link in links]
        for entry in self.directory.entries(kind):
            excerpt = entry.excerpt(keys)
            for target, group in groups:
                for key in keys_to(excerpt, target):
                    group.setdefault(key.lower(), []).append(entry)


def keys_to(entry: Entry, kind: str) -> tuple[str, ...]:
    above, key = entry.above
    return entry.words(*_FOREIGN_KEYS[entry.kind, kind]) or ((key,) if above == kind else ())


def first(entries: list[Entry]) -> Entry:
    return entries[0] if entries else ABSENT


def is_a(entry: Entry, kind: str) -> bool:
    """Whether an entry is of a kind: by its object classes, or else by its attributes."""
    return kind in map(str.lower, entry.words(CLASSES)) or any(
        key.startswith(kind) for key in entry.attributes
    )
