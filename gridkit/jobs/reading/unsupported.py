"""Naming each standard attribute that gridkit does not honour.

It is refused where data would go missing or the job would run wrongly, and else draws a warning.
"""

from __future__ import annotations

from itertools import islice

from gridkit.base.errors import near_miss
from gridkit.classad import walk
from gridkit.classad.tree import Reference, Select
from gridkit.jobs.placeholders import text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from gridkit.jobs.attributes import Attributes

# Without one of these that the author meant to give, the job would do something else.
_VITAL = """Executable Arguments Environment StdInput InputSandbox OutputSandbox Requirements
    Prologue Epilogue PrologueArguments EpilogueArguments CpuNumber Parameters ParameterStart
    ParameterStep ParameterFile ParameterTable Dependencies InputData DataRequirements
    OutputData OutputSandboxDestURI OutputSandboxBaseDestURI
    VirtualOrganisation Subproject Workunits GetEnv RequestGPUs GPUNumber
    WorkingDirectory ParameterValues ParameterGrid ParameterLines ForEach""".split()  # noqa: SIM905
_OTHERS = """Type JobType JobName StdOutput StdError Rank FuzzyRank fuzzy_factor RetryCount Notify
    ShallowRetryCount RetryOnFailure NodeNumber SMPGranularity ExpiryTime SubmitTo OutputSE
    DataAccessProtocol DataCatalog DataCatalogType InputSandboxBaseURI Nodes NodeName VOMS_FQAN
    DefaultNodeRetryCount DefaultNodeShallowRetryCount Max_Nodes_Running MaxRunning Script Waves
    MaxWaves Deadline MaxFailurePercent WholeNodes HostNumber
    Node_Type CpuLimit MyProxyServer
    OutputName ReusedResults
    RequestMemory AllowMissingOutputs Command NullSeparated""".split()  # noqa: SIM905
_NO_PERUSAL = "output cannot be read while a workunit runs"
_IGNORED = {
    "PerusalFileEnable": _NO_PERUSAL,
    "PerusalTimeInterval": _NO_PERUSAL,
    "PerusalFilesDestURI": _NO_PERUSAL,
    "UserTags": "jobs cannot be searched by tag; use JobName",
    "SignificantAttributes": "the broker finds out by itself which nodes match alike",
    "NodesCollocation": "each node is brokered by itself",
    "ShortDeadlineJob": "there are no short-deadline queues; use a priority",
    "EnableWmsFeedback": "work is sent to a CE only when it has room",
    "AllowZippedISB": "the input sandbox always travels in one archive",
    "ZippedISB": "the input sandbox always travels in one archive",
    "HLRLocation": "there is no accounting server",
    "LBAddress": "the broker keeps its own log",
    "BatchSystem": "the broker chooses the CE; use Requirements",
    "QueueName": "the broker chooses the CE; use Requirements",
    "LRMS_Type": "the broker chooses the CE; use Requirements",
    "CERequirements": "nothing is forwarded to the batch system; use Requirements",
    "MWVersion": "there is no middleware version to choose",
    "ReplicaCatalog": "the site's own catalogue is consulted",
    "StorageIndex": "the site's own catalogue is consulted",
    "MaxOutputSandboxSize": "the whole output sandbox comes back",
    "CertificateSubject": "a job's owner is the account or the ssh key that sends it",
    "NodeRetryCount": "give the node a RetryCount",
    "Node_Retry_Count": "give the node a RetryCount",
    "JobSteps": "it is for checkpointable jobs; use Waves",
    "CurrentStep": "it is for checkpointable jobs; use Waves",
    "ListenerPort": "it is for interactive jobs",
    "ListenerHost": "it is for interactive jobs",
}
_REFUSED = {
    "GPUModel": "select a CE that has that model with Requirements",
}
# Each means something only beside another.
_COMPANIONS = {
    "ParameterStart": "Parameters",
    "ParameterStep": "Parameters",
    "PrologueArguments": "Prologue",
    "EpilogueArguments": "Epilogue",
    "Dependencies": "Nodes",
    "DefaultNodeRetryCount": "Nodes",
    "DefaultNodeShallowRetryCount": "Nodes",
}
# In a collection or DAG, these are read only in a node, and those only in the whole.
_OF_A_NODE = """Arguments Environment StdInput StdOutput StdError OutputSandbox Prologue Epilogue
    CpuNumber NodeNumber SMPGranularity RequestMemory InputData DataRequirements OutputSE
    OutputData OutputSandboxDestURI
    DataAccessProtocol RetryCount ShallowRetryCount RequestGPUs GPUNumber""".split()  # noqa: SIM905
_OF_THE_WHOLE = (
    "ExpiryTime",
    "Subproject",
    "MaxRunning",
    "MaxFailurePercent",
    "AllowMissingOutputs",
)
_KNOWN = {name.lower(): name for name in (*_VITAL, *_OTHERS, *_IGNORED, *_REFUSED)}


def review(attributes: Attributes, inherited: Collection[str] = ()) -> list[str]:
    """The warnings about a job. Raises BadInput for what must be refused."""
    _refuse_what_cannot_run(attributes)
    warnings = [f"{name} is ignored: {why}" for name, why in _IGNORED.items() if name in attributes]
    warnings += [
        f"{name} is ignored: the job has no {needed}"
        for name, needed in _COMPANIONS.items()
        if name in attributes and needed not in attributes
    ]
    warnings += _repeats(attributes) + _destinations(attributes)
    return warnings + _misspellings(attributes, inherited)


def review_levels(whole: Attributes, nodes: Sequence[Attributes]) -> list[str]:
    """Warn of or refuse attributes at the wrong level of a collection or DAG."""
    warnings = [
        f"{name} is ignored in a node: it belongs to the whole job"
        for name in _OF_THE_WHOLE
        if any(name in node for node in nodes)
    ]
    for name in _OF_A_NODE:
        if name in whole and not any(name in node for node in nodes):
            why = f"nodes do not inherit it; write {name} = root.{name} in those that need it"
            if name in _VITAL:
                raise whole.error(name, f"{name} would have no effect: {why}")
            warnings.append(f"{name} is ignored: {why}")
    return warnings


def _refuse_what_cannot_run(attributes: Attributes) -> None:
    for name, why in _REFUSED.items():
        if name in attributes:
            raise attributes.error(name, f"{name} is not supported: {why}")
    for kind in attributes.texts("JobType"):
        if kind.lower() not in ("normal", "parametric"):
            cause = f'JobType "{kind}" is not supported; a job is "normal" or "parametric"'
            raise attributes.error("JobType", cause)
    one_node = "a workunit runs on one node, with the cores that CpuNumber asks for"
    if attributes.flag("WholeNodes"):
        raise attributes.error("WholeNodes", f"WholeNodes is not supported: {one_node}")
    if attributes.integer("HostNumber", 1, 1) > 1:
        raise attributes.error("HostNumber", f"HostNumber above 1 is not supported: {one_node}")
    if any(entry.lower().startswith("i2g_mpi_") for entry in attributes.texts("Environment")):
        raise attributes.error("Environment", f"MPI jobs are not supported: {one_node}")


def _repeats(attributes: Attributes) -> list[str]:
    warnings = []
    for name, is_an_ad, error in islice(attributes.ad.repeats(), 100):
        if is_an_ad or name.lower() in ("nodes", "dependencies"):
            raise error(f"{name} is set twice, and the first would be lost")
        warnings.append(f"{name} is set twice, and only the last counts")
    return warnings


def _destinations(attributes: Attributes) -> list[str]:
    """To CREAM, this host meant "keep the files until I fetch them"."""
    return [
        f"{name} is ignored: output stays with the job until it is fetched"
        for name in ("OutputSandboxDestURI", "OutputSandboxBaseDestURI")
        if name in attributes
        and any(
            f"{text_of(n)}/".startswith("gsiftp://localhost/") for n in walk(attributes.ad[name])
        )
    ]


def _misspellings(attributes: Attributes, inherited: Collection[str]) -> list[str]:
    entries = attributes.ad.entries
    unknown = {key for key in entries if key not in _KNOWN and key not in inherited}
    if unknown:
        nodes = (node for _, expr in entries.values() for node in walk(expr))
        unknown -= {node.key for node in nodes if isinstance(node, (Reference, Select))}
    warnings = []
    absent = [name for name in _KNOWN.values() if name not in attributes] if unknown else []
    for key in sorted(unknown)[:100]:
        name = entries[key][0]
        meant = near_miss(name, absent)
        if meant in _VITAL:
            raise attributes.error(name, f"{name} is no JDL attribute; did you mean {meant}?")
        hint = f"; did you mean {meant}?" if meant else ""
        warnings.append(f"{name} is no JDL attribute, and nothing refers to it{hint}")
    return warnings


def is_standard(name: str) -> bool:
    return name.lower() in _KNOWN
