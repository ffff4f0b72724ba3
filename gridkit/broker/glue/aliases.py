"""What a GLUE 2 computing share and the entries around it say, in GLUE 1.3's names and units."""

from __future__ import annotations

from gridkit.broker.glue.joining import attributes, host_and_port
from gridkit.broker.placeholders import NO_LIMIT, is_placeholder
from gridkit.classad.fqan import fqan_matches, vo_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.broker.glue.ldif import Entry
    from gridkit.classad.parser import Entries
    from gridkit.classad.values import Value

_SCHEMES = {"vo": "VO", "voms": "VOMS", "fqan": "VOMS", "deny": "DENY"}


def _table(prefix: str, **sources: str) -> list[tuple[str, str, str]]:
    return [(name.lower(), name, f"glue2{prefix}{each}".lower()) for name, each in sources.items()]


_SHARE = _table(
    "ComputingShare",
    GlueCEName="MappingQueue",
    GlueCEInfoDefaultSE="DefaultStorageService",
    GlueCEStateEstimatedResponseTime="EstimatedAverageWaitingTime",
    GlueCEStateWorstResponseTime="EstimatedWorstWaitingTime",
    GlueCEStateFreeJobSlots="FreeSlots",
    GlueCEStateFreeCPUs="FreeSlots",
    GlueCEStateRunningJobs="RunningJobs",
    GlueCEStateWaitingJobs="WaitingJobs",
    GlueCEStateTotalJobs="TotalJobs",
    GlueCEPolicyMaxTotalJobs="MaxTotalJobs",
    GlueCEPolicyMaxRunningJobs="MaxRunningJobs",
    GlueCEPolicyMaxWaitingJobs="MaxWaitingJobs",
    GlueCEPolicyMaxSlotsPerJob="MaxSlotsPerJob",
)
_ENDPOINT = _table(
    "Endpoint",
    GlueCEImplementationName="ImplementationName",
    GlueCEImplementationVersion="ImplementationVersion",
)
_MANAGER = _table(
    "Manager", GlueCEInfoLRMSType="ProductName", GlueCEInfoLRMSVersion="ProductVersion"
)
_ENVIRONMENT = _table(
    "ExecutionEnvironment",
    GlueHostMainMemoryRAMSize="MainMemorySize",
    GlueHostMainMemoryVirtualSize="VirtualMemorySize",
    GlueHostOperatingSystemName="OSName",
    GlueHostOperatingSystemRelease="OSVersion",
    GlueHostArchitecturePlatformType="Platform",
    GlueHostArchitectureSMPSize="LogicalCPUs",
    GlueHostProcessorVendor="CPUVendor",
    GlueHostProcessorModel="CPUModel",
    GlueHostProcessorClockSpeed="CPUClockSpeed",
    GlueHostNetworkAdapterOutboundIP="ConnectivityOut",
    GlueHostNetworkAdapterInboundIP="ConnectivityIn",
)


def of_share(share: Entry, endpoint: Entry) -> Entries:
    # A share cannot serve through an endpoint that does not.
    states = share.word("glue2computingshareservingstate"), serving_state(endpoint)
    state = states[1] if states[0].lower() == "production" and states[1] else states[0]
    return _renamed(share, _SHARE) | attributes(
        GlueCEStateStatus=state.capitalize() or None,
        GlueCEPolicyMaxWallClockTime=_minutes(share.get("glue2computingsharemaxwalltime")),
        GlueCEPolicyMaxCPUTime=_minutes(share.get("glue2computingsharemaxcputime")),
    )


def serving_state(endpoint: Entry) -> str:
    return endpoint.word("glue2endpointservingstate").lower()


def of_service(service: Entry, endpoint: Entry) -> Entries:
    return _renamed(endpoint, _ENDPOINT) | attributes(
        GlueCEInfoHostName=host_and_port(endpoint.word("glue2endpointurl"))[0] or None,
        GlueSiteUniqueID=service.word("glue2serviceadmindomainforeignkey") or None,
    )


def of_machines(manager: Entry, environment: Entry, benchmarks: list[Entry]) -> Entries:
    def in_all(kind: str) -> int | None:
        """A total over all machines, as GLUE 1.3 counts CPUs. GLUE 2 counts those of one."""
        each = environment.get(f"glue2executionenvironment{kind}cpus")
        machines = environment.get("glue2executionenvironmenttotalinstances") or 1
        return min(each * machines, 2**62) if type(each) is int and each >= 0 < machines else None

    scores = {
        each.word("glue2benchmarktype").lower(): round(value)
        for each in benchmarks
        if type(value := each.get("glue2benchmarkvalue")) is float
    }
    return {
        **_renamed(manager, _MANAGER),
        **_renamed(environment, _ENVIRONMENT),
        **attributes(
            GlueCEInfoTotalCPUs=manager.get("glue2computingmanagertotallogicalcpus")
            or manager.get("glue2computingmanagertotalslots")
            or in_all("logical"),
            GlueSubClusterLogicalCPUs=in_all("logical"),
            GlueSubClusterPhysicalCPUs=in_all("physical"),
            GlueHostBenchmarkSI00=scores.get("specint2000"),
            GlueHostBenchmarkSF00=scores.get("specfp2000"),
        ),
    }


def access_rules(policies: Iterable[Entry]) -> list[str]:
    """The rules of GLUE 2's basic and gLite schemes, as 1.3 writes them."""
    rules = []
    for rule in (rule for policy in policies for rule in policy.words("glue2policyrule")):
        scheme, _, subject = ("vo:*" if rule.upper() == "ALL" else rule).partition(":")
        known = _SCHEMES.get(scheme.lower())
        rules.append(f"{known}:{subject}" if known else rule)
    return rules


def rules_in_common(of_endpoint: list[str], of_share: list[str]) -> list[str]:
    """The rules that both the endpoint and the share allow. An empty list allows all."""

    def passing(rules: list[str], others: list[str]) -> list[str]:
        allowing = [rule for rule in others if not rule.startswith("DENY:")]
        allowed = set(map(str.lower, allowing))
        groups = [rule.removeprefix("VOMS:") for rule in allowing if rule.startswith("VOMS:")]
        return [
            rule
            for rule in rules
            if rule.startswith("DENY:")
            or not allowed
            or not allowed.isdisjoint(_as_wide_as(rule))
            or any(fqan_matches(rule.removeprefix("VOMS:"), group) for group in groups)
        ]

    return list(dict.fromkeys(passing(of_endpoint, of_share) + passing(of_share, of_endpoint)))


def _as_wide_as(rule: str) -> tuple[str, ...]:
    vo = vo_of(rule.partition(":")[2])
    return rule.lower(), f"vo:{vo.lower()}", "vo:*"


def _renamed(entry: Entry, table: list[tuple[str, str, str]]) -> Entries:
    found = entry.attributes
    return {key: (name, found[source][1]) for key, name, source in table if source in found}


def _minutes(seconds: Value) -> int | None:
    if type(seconds) is not int:
        return None
    return NO_LIMIT if seconds >= NO_LIMIT or is_placeholder(seconds) else seconds // 60
