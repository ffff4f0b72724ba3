"""GLUE 2.0: a computing share with the entries that it links to. Shares of one CE id are views."""

from __future__ import annotations

import re
from functools import lru_cache, partial

from gridkit.broker.glue import aliases
from gridkit.broker.glue.graph import (
    ABSENT,
    APPLICATION,
    BENCHMARK,
    CAPACITY,
    ENDPOINT,
    ENVIRONMENT,
    MANAGER,
    POLICY,
    PROTOCOL,
    SERVICE,
    SHARE,
    TO_STORAGE,
    Graph,
    first,
    is_a,
    keys_to,
)
from gridkit.broker.glue.joining import (
    CLASSES,
    attributes,
    finish,
    grouped,
    host_and_port,
    is_usable,
)
from gridkit.broker.glue.storage import CloseStorage, StorageElement
from gridkit.broker.table.resources import RULES, rules_of
from gridkit.classad import ClassAd
from gridkit.classad.tree import List, NestedAd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from gridkit.broker.glue.ldif import Entry
    from gridkit.classad import Expr
    from gridkit.classad.parser import Entries

_PREFIX = re.compile(
    r"glue2(entity|(computing)?(service|endpoint|share|manager)|resource|executionenvironment"
    r"|benchmark)(?=.)",
    re.IGNORECASE,
)
_KB_IN_GB = 10**6
_MOST_SETTINGS = 2000


class _Setting:
    """All that a computing share draws on. The shares of one service mostly have the same."""

    def __init__(self, graph: Graph, service: Entry, endpoint: Entry, environment: Entry) -> None:
        manager = first(graph.naming(MANAGER, service))
        if environment is ABSENT:
            environment = first(graph.naming(ENVIRONMENT, manager))

        def of_these_machines(kind: str) -> list[Entry]:
            general = [
                each for each in graph.naming(kind, manager) if not keys_to(each, ENVIRONMENT)
            ]
            return general + graph.naming(kind, environment)

        benchmarks, applications = of_these_machines(BENCHMARK), of_these_machines(APPLICATION)
        policies, mounts = graph.naming(POLICY, endpoint), graph.naming(TO_STORAGE, service)
        parts = [service, endpoint, manager, environment, *benchmarks, *applications, *policies]
        self.faulty = [entry for entry in parts + mounts if entry.fault]
        self._endpoint = endpoint
        self._rules = aliases.access_rules(policies)
        self.bindings = tuple(dict(_binding(graph, mount) for mount in mounts).items())
        names = (each.word("glue2applicationenvironmentappname") for each in applications)
        tags = List.of_strings(dict.fromkeys(filter(None, names)))
        self._aliases = {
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
            ("ApplicationEnvironment", NestedAd([("AppName", tags)])),
            ("Benchmark", List(map(_record, benchmarks))),
        ]

    def describe(self, share: Entry, policies: list[Entry]) -> Entries:
        rules = aliases.access_rules(policies)
        computing = NestedAd([*self._computing, ("Share", _record(share, _policy(policies)))])
        ad = self._aliases | aliases.of_share(share, self._endpoint)
        ad["glue2"] = "GLUE2", NestedAd([("Computing", computing), *self._machines])
        if rules or self._rules:
            common = aliases.rules_in_common(self._rules, rules)
            ad[RULES] = "GlueCEAccessControlBaseRule", List.of_strings(common)
        return ad


class ComputeElements:
    """The CEs, each made when it is taken."""

    def __init__(self, graph: Graph, ses: Mapping[str, StorageElement]) -> None:
        self._graph = graph
        self._close_storage = CloseStorage(ses)
        self._setting = lru_cache(_MOST_SETTINGS)(partial(_Setting, graph))
        # A directory answers in no set order.
        shares = sorted(graph.directory.entries(SHARE), key=lambda share: share.key)
        self._shares = grouped(shares, _ce_ids)

    def rest(self) -> Iterator[Entries]:
        return filter(None, map(self.take, list(self._shares)))

    def take(self, key: str) -> Entries | None:
        """The CE with this id in lower case, if there is a usable one that is not yet taken."""
        graph, shares = self._graph, self._shares.pop(key, None)
        if not shares:
            return None
        ce_id = _ce_id(shares[0])
        drawn = [(share, self._setting_of(share), graph.naming(POLICY, share)) for share in shares]
        parts = [part for _, setting, policies in drawn for part in setting.faulty + policies]
        if not is_usable(graph.directory, ce_id, shares + parts):
            return None
        views = [setting.describe(share, policies) for share, setting, policies in drawn]
        ce = {**views[0], **self._close_storage[drawn[0][1].bindings]}
        if len(views) > 1 and (rules := _allowing_rules(views)):
            ce.update(attributes(GlueCEAccessControlBaseRule=List.of_strings(rules)))
        return finish(ce, ce_id, views if len(views) > 1 else [])

    def _setting_of(self, share: Entry) -> _Setting:
        graph = self._graph
        service = first(graph.named_by(share, SERVICE))
        endpoints = graph.named_by(share, ENDPOINT) or [
            each for each in graph.naming(ENDPOINT, service) if is_a(each, "glue2computingendpoint")
        ]
        endpoints = sorted(endpoints, key=_is_not_for_jobs)
        serving = [each for each in endpoints if aliases.serving_state(each) == "production"]
        environment = first(graph.named_by(share, ENVIRONMENT))
        return self._setting(service, first(serving or endpoints), environment)


def storage_elements(graph: Graph) -> dict[str, StorageElement]:
    """The SEs by their ids in lower case."""
    directory = graph.directory
    ses = {}
    for service in directory.entries(SERVICE):
        protocols = graph.naming(PROTOCOL, service)
        if not protocols and not is_a(service, "glue2storageservice"):
            continue
        se_id = _se_id(graph, service.name)
        endpoints, shares = graph.naming(ENDPOINT, service), graph.naming(SHARE, service)
        capacities = [each for share in shares for each in graph.naming(CAPACITY, share)]
        parts = [service, *protocols, *endpoints, *shares, *capacities]
        if directory.are_sound(parts, f"the SE {se_id} is left out"):
            ses[se_id.lower()] = se = StorageElement(se_id, {}, _offered(protocols, endpoints))
            se.add_areas(_area(graph, share) for share in shares)
    return ses


def _is_not_for_jobs(endpoint: Entry) -> bool:
    """An ARC CE has many endpoints, of which gridkit speaks to one."""
    return endpoint.word("glue2endpointinterfacename").lower() != "org.nordugrid.arcrest"


def _allowing_rules(views: list[Entries]) -> list[str]:
    """The access rules without denials, which on the CE would hold for all its shares."""
    rules = dict.fromkeys(rule for view in views for rule in rules_of(ClassAd.from_entries(view)))
    return [rule for rule in rules if not rule.startswith("DENY:")]


def _ce_ids(share: Entry) -> list[str]:
    """Its CE's id, or none for a share of storage."""
    excerpt = share.excerpt((CLASSES, "glue2entityotherinfo", SHARE))
    is_computing = is_a(excerpt, "glue2computingshare") or is_a(share, "glue2computingshare")
    return [_ce_id(excerpt)] if is_computing else []


def _ce_id(share: Entry) -> str:
    for info in share.words("glue2entityotherinfo"):
        name, _, value = info.partition("=")
        if name.strip().lower() == "creamceid":
            return value.strip()
    return share.word(SHARE) or share.name


def _se_id(graph: Graph, service_id: str) -> str:
    """An SE's id, which is its host, as in a replica's URL."""
    endpoint = first(graph.naming(ENDPOINT, graph.find(SERVICE, service_id)))
    return host_and_port(endpoint.word("glue2endpointurl"))[0] or service_id


def _binding(graph: Graph, mount: Entry) -> tuple[str, str]:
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


def _area(graph: Graph, share: Entry) -> tuple[str, list[str], Entries]:
    rules = aliases.access_rules(graph.naming(POLICY, share))
    capacities = grouped(
        graph.naming(CAPACITY, share), lambda each: each.words("glue2storagesharecapacitytype")
    )

    def kilobytes(which: str) -> int | None:
        size = first(capacities.get("online", [])).get(f"glue2storagesharecapacity{which}size")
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


def _record(entry: Entry, *more: tuple[str, Expr]) -> NestedAd:
    pairs = [_unprefixed(pair) for key, pair in entry.attributes.items() if key != CLASSES]
    return NestedAd((*pairs, *more))


@lru_cache(maxsize=1 << 14)
def _unprefixed(pair: tuple[str, Expr]) -> tuple[str, Expr]:
    prefix = _PREFIX.match(pair[0])
    return (pair[0][prefix.end() :], pair[1]) if prefix else pair
