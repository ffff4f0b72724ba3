"""GLUE 2.0: a computing share with the entries that it links to. Shares of one CE id are views."""

from __future__ import annotations

import re
from functools import lru_cache

from gridkit.broker.glue import aliases
from gridkit.broker.glue.joining import (
    CLASSES,
    attributes,
    finish,
    grouped,
    host_and_port,
    is_usable,
)
from gridkit.broker.glue.ldif import Entry
from gridkit.broker.glue.storage import CloseStorage, StorageElement
from gridkit.classad.tree import List, Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.broker.glue.ldif import Directory
    from gridkit.classad import Expr
    from gridkit.classad.parser import Entries

_SERVICE = "glue2serviceid"
_ENDPOINT = "glue2endpointid"
_SHARE = "glue2shareid"
_MANAGER = "glue2managerid"
_ENVIRONMENT = "glue2resourceid"
_POLICY = "glue2policyid"
_BENCHMARK = "glue2benchmarkid"
_APPLICATION = "glue2applicationenvironmentid"
_TO_STORAGE = "glue2tostorageserviceid"
_PROTOCOL = "glue2storageaccessprotocolid"
_CAPACITY = "glue2storagesharecapacityid"
KINDS = frozenset(
    (_SERVICE, _ENDPOINT, _SHARE, _MANAGER, _ENVIRONMENT, _POLICY, _BENCHMARK, _APPLICATION)
) | {_TO_STORAGE, _PROTOCOL, _CAPACITY}

# How an entry of one kind names those of another: by these attributes, or else by lying under one.
_LINKS = {
    (_ENDPOINT, _SERVICE): "EndpointService ComputingEndpointComputingService",
    (_SHARE, _SERVICE): "ShareService ComputingShareComputingService StorageShareStorageService",
    (_SHARE, _ENDPOINT): "ComputingShareComputingEndpoint ShareEndpoint",
    (_SHARE, _ENVIRONMENT): "ShareResource ComputingShareExecutionEnvironment",
    (_MANAGER, _SERVICE): "ManagerService ComputingManagerComputingService",
    (_ENVIRONMENT, _MANAGER): "ResourceManager ExecutionEnvironmentComputingManager",
    (_POLICY, _ENDPOINT): "AccessPolicyEndpoint",
    (_POLICY, _SHARE): "MappingPolicyShare",
    (_BENCHMARK, _ENVIRONMENT): "BenchmarkExecutionEnvironment",
    (_BENCHMARK, _MANAGER): "BenchmarkComputingManager",
    (_APPLICATION, _ENVIRONMENT): "ApplicationEnvironmentExecutionEnvironment",
    (_APPLICATION, _MANAGER): "ApplicationEnvironmentComputingManager",
    (_TO_STORAGE, _SERVICE): "ToStorageServiceComputingService",
    (_PROTOCOL, _SERVICE): "StorageAccessProtocolStorageService",
    (_CAPACITY, _SHARE): "StorageShareCapacityStorageShare",
}
_FOREIGN_KEYS = {
    link: [f"glue2{name.lower()}foreignkey" for name in names.split()]
    for link, names in _LINKS.items()
}
_PREFIX = re.compile(
    r"glue2(entity|(computing)?(service|endpoint|share|manager)|resource|executionenvironment"
    r"|benchmark)(?=.)",
    re.IGNORECASE,
)
_KB_IN_GB = 10**6
_ABSENT = Entry(0, "", "", ("", ""))


class _Graph:
    """The entries, with their links followed either way."""

    def __init__(self, directory: Directory) -> None:
        self._by_key = {
            kind: {entry.key: entry for entry in reversed(directory.entries(kind))}
            for kind in KINDS
        }
        self._naming = {
            (kind, named): grouped(directory.entries(kind), lambda each, to=named: _keys(each, to))  # type: ignore[misc]
            for kind, named in _LINKS
        }

    def find(self, kind: str, key: str) -> Entry:
        return self._by_key[kind].get(key.lower(), _ABSENT)

    def named_by(self, entry: Entry, kind: str) -> list[Entry]:
        found = (self.find(kind, key) for key in _keys(entry, kind))
        return [each for each in found if each is not _ABSENT]

    def naming(self, kind: str, entry: Entry) -> list[Entry]:
        return [] if entry is _ABSENT else self._naming[kind, entry.kind].get(entry.key, [])


def _keys(entry: Entry, kind: str) -> tuple[str, ...]:
    above, key = entry.above
    return entry.words(*_FOREIGN_KEYS[entry.kind, kind]) or ((key,) if above == kind else ())


def _first(entries: list[Entry]) -> Entry:
    return entries[0] if entries else _ABSENT


def _is_a(entry: Entry, kind: str) -> bool:
    """By its classes, or if the search did not ask for those, by its attributes."""
    return kind in map(str.lower, entry.words(CLASSES)) or any(
        key.startswith(kind) for key in entry.attributes
    )


class _Setting:
    """All that a computing share draws on. The shares of one service mostly have the same."""

    def __init__(self, graph: _Graph, service: Entry, endpoint: Entry, environment: Entry) -> None:
        manager = _first(graph.naming(_MANAGER, service))
        if environment is _ABSENT:
            environment = _first(graph.naming(_ENVIRONMENT, manager))

        def of_these_machines(kind: str) -> list[Entry]:
            general = [
                each for each in graph.naming(kind, manager) if not _keys(each, _ENVIRONMENT)
            ]
            return general + graph.naming(kind, environment)

        benchmarks, applications = of_these_machines(_BENCHMARK), of_these_machines(_APPLICATION)
        policies, mounts = graph.naming(_POLICY, endpoint), graph.naming(_TO_STORAGE, service)
        parts = [service, endpoint, manager, environment, *benchmarks, *applications, *policies]
        self.faulty = [entry for entry in parts + mounts if entry.fault]
        self.endpoint = endpoint
        self.rules = aliases.access_rules(policies)
        self.bindings = tuple(dict(_binding(graph, mount) for mount in mounts).items())
        names = (each.word("glue2applicationenvironmentappname") for each in applications)
        tags = List.of_strings(dict.fromkeys(filter(None, names)))
        self.aliases = {
            **aliases.of_service(service, endpoint),
            **aliases.of_machines(manager, environment, benchmarks),
            **attributes(GlueHostApplicationSoftwareRunTimeEnvironment=tags),
        }
        self._computing: list[tuple[str, Expr]] = [
            ("Service", _record(service)),
            ("Manager", _record(manager)),
            ("Endpoint", _record(endpoint, _policy(policies))),
        ]
        self._machines: list[tuple[str, Expr]] = [
            ("ExecutionEnvironment", _record(environment)),
            ("ApplicationEnvironment", Record([("AppName", tags)])),
            ("Benchmark", List(map(_record, benchmarks))),
        ]

    def describe(self, share: Entry, policies: list[Entry]) -> Entries:
        """What differs between the shares of one CE."""
        rules = aliases.access_rules(policies)
        computing = Record([*self._computing, ("Share", _record(share, _policy(policies)))])
        return aliases.of_share(share, self.endpoint) | attributes(
            GlueCEAccessControlBaseRule=List.of_strings(aliases.rules_in_common(self.rules, rules))
            if rules or self.rules
            else None,
            GLUE2=Record([("Computing", computing), *self._machines]),
        )


def compute_elements(directory: Directory, ses: Mapping[str, StorageElement]) -> dict[str, Entries]:
    """The CEs by their ids in lower case."""
    graph = _Graph(directory)
    close_storage = CloseStorage(ses)
    settings: dict[tuple[Entry, Entry, Entry], _Setting] = {}

    def setting_of(share: Entry) -> _Setting:
        service = _first(graph.named_by(share, _SERVICE))
        endpoints = graph.named_by(share, _ENDPOINT) or [
            each
            for each in graph.naming(_ENDPOINT, service)
            if _is_a(each, "glue2computingendpoint")
        ]
        serving = [each for each in endpoints if aliases.serving_state(each) == "production"]
        key = service, _first(serving or endpoints), _first(graph.named_by(share, _ENVIRONMENT))
        if key not in settings:
            settings[key] = _Setting(graph, *key)
        return settings[key]

    computing = [each for each in directory.entries(_SHARE) if _is_a(each, "glue2computingshare")]
    ces = {}
    for key, shares in grouped(computing, lambda share: [_ce_id(share)]).items():
        ce_id = _ce_id(shares[0])
        drawn = [(share, setting_of(share), graph.naming(_POLICY, share)) for share in shares]
        parts = [part for _, setting, policies in drawn for part in setting.faulty + policies]
        if not is_usable(directory, ce_id, shares + parts):
            continue
        first = drawn[0][1]
        own, *others = (setting.describe(share, policies) for share, setting, policies in drawn)
        ce = {**first.aliases, **own, **close_storage[first.bindings]}
        views = [each.aliases | described for (_, each, _), described in zip(drawn[1:], others)]
        ces[key] = finish(ce, ce_id, views)
    return ces


def storage_elements(directory: Directory) -> dict[str, StorageElement]:
    """The SEs by their ids in lower case."""
    graph = _Graph(directory)
    ses = {}
    for service in directory.entries(_SERVICE):
        protocols = graph.naming(_PROTOCOL, service)
        if not protocols and not _is_a(service, "glue2storageservice"):
            continue
        se_id = _se_id(graph, service.name)
        endpoints, shares = graph.naming(_ENDPOINT, service), graph.naming(_SHARE, service)
        capacities = [each for share in shares for each in graph.naming(_CAPACITY, share)]
        parts = [service, *protocols, *endpoints, *shares, *capacities]
        if directory.are_sound(parts, f"the SE {se_id} is left out"):
            ses[se_id.lower()] = se = StorageElement(se_id, {}, _offered(protocols, endpoints))
            se.add_areas(_area(graph, share) for share in shares)
    return ses


def _ce_id(share: Entry) -> str:
    for info in share.words("glue2entityotherinfo"):
        name, _, value = info.partition("=")
        if name.strip().lower() == "creamceid":
            return value.strip()
    return share.word(_SHARE) or share.name


def _se_id(graph: _Graph, service_id: str) -> str:
    """An SE goes by its host, which is how a replica's URL names it."""
    endpoint = _first(graph.naming(_ENDPOINT, graph.find(_SERVICE, service_id)))
    return host_and_port(endpoint.word("glue2endpointurl"))[0] or service_id


def _binding(graph: _Graph, mount: Entry) -> tuple[str, str]:
    se_id = _se_id(graph, mount.word("glue2tostorageservicestorageserviceforeignkey"))
    return se_id, mount.word("glue2tostorageservicelocalpath")


def _offered(protocols: list[Entry], endpoints: list[Entry]) -> list[tuple[str, int | None]]:
    ports = {
        each.word("glue2endpointinterfacename").lower(): host_and_port(url)[1]
        for each in endpoints
        if (url := each.word("glue2endpointurl"))
    }
    names = [each.word("glue2storageaccessprotocoltype") or each.name for each in protocols]
    return [(name, ports.get(name.lower())) for name in names]


def _area(graph: _Graph, share: Entry) -> tuple[str, list[str], Entries]:
    rules = aliases.access_rules(graph.naming(_POLICY, share))
    capacities = grouped(
        graph.naming(_CAPACITY, share), lambda each: each.words("glue2storagesharecapacitytype")
    )

    def kilobytes(which: str) -> int | None:
        size = _first(capacities.get("online", [])).get(f"glue2storagesharecapacity{which}size")
        return size * _KB_IN_GB if type(size) is int and abs(size) < 2**40 else None

    area = attributes(
        GlueSALocalID=share.name,
        GlueSAPath=share.get("glue2storagesharepath"),
        GlueSAAccessControlBaseRule=rules,
        GlueSAStateAvailableSpace=kilobytes("free"),
        GlueSAStateUsedSpace=kilobytes("used"),
    )
    return "", rules, area


def _policy(policies: list[Entry]) -> tuple[str, Expr]:
    return "Policy", List.of_strings(r for each in policies for r in each.words("glue2policyrule"))


def _record(entry: Entry, *more: tuple[str, Expr]) -> Record:
    pairs = [_unprefixed(pair) for key, pair in entry.attributes.items() if key != CLASSES]
    return Record((*pairs, *more))


@lru_cache(maxsize=1 << 14)
def _unprefixed(pair: tuple[str, Expr]) -> tuple[str, Expr]:
    prefix = _PREFIX.match(pair[0])
    return (pair[0][prefix.end() :], pair[1]) if prefix else pair
