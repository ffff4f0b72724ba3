"""The type that the GLUE schemas give each attribute. What is not named here is a string.

Only the attributes of the entries that a CE's or SE's ad draws on are covered.
"""

from __future__ import annotations

import re

from gridkit.base.errors import printable
from gridkit.classad.tree import Literal
from gridkit.classad.values import INT_MAX, UNDEFINED

LISTS = frozenset(
    name.lower()
    for name in """
    objectClass GlueChunkKey GlueForeignKey GlueClusterService
    GlueCEAccessControlBaseRule GlueCECapability GlueCEInfoContactString
    GlueHostApplicationSoftwareRunTimeEnvironment
    GlueCESEBindGroupSEUniqueID GlueCESEBindMountInfo GlueCESEBindWeight
    GlueSEHostingSL GlueSEAccessProtocolCapability GlueSEAccessProtocolSupportedSecurity
    GlueSAAccessControlBaseRule GlueSACapability
    GLUE2EntityOtherInfo GLUE2PolicyRule GLUE2PolicyUserDomainForeignKey
    GLUE2AccessPolicyEndpointForeignKey GLUE2MappingPolicyShareForeignKey
    GLUE2ServiceCapability GLUE2ServiceStatusInfo
    GLUE2ServiceAdminDomainForeignKey GLUE2ServiceServiceForeignKey
    GLUE2EndpointCapability GLUE2EndpointInterfaceExtension GLUE2EndpointSemantics
    GLUE2EndpointSupportedProfile GLUE2EndpointTrustedCA GLUE2EndpointWSDL
    GLUE2ComputingEndpointJobDescription GLUE2ComputingManagerNetworkInfo
    GLUE2ShareEndpointForeignKey GLUE2ShareResourceForeignKey GLUE2ComputingShareTag
    GLUE2ComputingShareComputingEndpointForeignKey GLUE2ComputingShareExecutionEnvironmentForeignKey
    GLUE2ExecutionEnvironmentNetworkInfo GLUE2ApplicationEnvironmentBestBenchmark
    GLUE2ApplicationEnvironmentExecutionEnvironmentForeignKey
    GLUE2StorageShareAccessMode GLUE2StorageShareRetentionPolicy
    GLUE2StorageShareStorageEndpointForeignKey GLUE2StorageShareDataStoreForeignKey
    GLUE2StorageShareCapacityStorageShareForeignKey
    """.split()  # noqa: SIM905
)

INTEGERS = re.compile(
    r"""glue(
        cestate(?!status).* | cepolicy.* | ceinfototalcpus | subcluster.*cpus | schemaversion.*
      | host(mainmemory.* | benchmark.* | architecturesmpsize | networkadaptermtu | smpload.*
            | processor(clockspeed | cache.* | load.*))
      | se(port | size.* | state.* | accessprotocol(port | accesstime | maxstreams))
      | sa(state.* | .*size | policy(max.* | quota))
      | 2computing(service|endpoint|share).*jobs
      | 2computingshare.*(time | slots | slotsperjob | streams | memory | diskspace)
      | 2computingmanager(total.* | slotsused.* | .*(total | free | lifetime))
      | 2executionenvironment.*(instances | cpus | clockspeed | memorysize)
      | 2applicationenvironment(max|free).*
      | 2storage.*(size | lifetime | maxstreams)
    )""",
    re.VERBOSE,
)
# GLUE 2 makes these reals. LDAP has no such type, and holds them as strings.
_REALS = re.compile(r"glue2(benchmarkvalue|executionenvironment.*scalingfactor)")
_WORDS = {"true": Literal(True), "false": Literal(False), "undefined": Literal(UNDEFINED)}


def kind_of(key: str) -> type:
    """int, float, list or str, for an attribute's name in lower case."""
    if key in LISTS:
        return list
    return int if INTEGERS.fullmatch(key) else float if _REALS.fullmatch(key) else str


def literal(kind: type, text: str) -> Literal:
    """A single value. Raises ValueError."""
    if word := _WORDS.get(text.lower()):
        return word
    if kind is str:
        return Literal(text)
    try:
        number = kind(text)
        if abs(number) <= INT_MAX:
            return Literal(number)
    except ValueError:
        pass
    wanted = "a whole number of 64 bits" if kind is int else "a number"
    raise ValueError(f"must be {wanted}, not '{printable(text[:40])}'")
