"""Writing GLUE LDIF that a real directory accepts, and dressing it as ldapsearch does."""

import base64
import io
import re

BASE1 = "Mds-Vo-name=local,o=grid"
BASE2 = "o=glue"


def parse_resources(text, filename):
    from gridkit.broker.table.parsing import parse_source  # a bench needs only the text

    return parse_source(io.BytesIO(text.encode()), filename)


def escaped(value):
    return re.sub(r'[,=+"\\<>;]', lambda found: f"\\{ord(found[0]):02X}", value)


def line(name, value):
    text = str(value).upper() if type(value) is bool else str(value)
    if text.isascii() and text.isprintable() and text == text.strip(" :<"):
        return f"{name}: {text}\n"
    return f"{name}:: {base64.b64encode(text.encode()).decode()}\n"


def entry(kind, key, above, classes, prefix="", **attributes):
    """A name gets the prefix unless it starts with Glue or GLUE."""
    lines = [line("dn", f"{kind}={escaped(key)},{above}")]
    lines += [line("objectClass", name) for name in classes.split()]
    for name, values in {kind: key, **attributes}.items():
        name = name if name.lower().startswith("glue") else prefix + name
        lines += [line(name, each) for each in (values if type(values) is list else [values])]
    return "".join(lines) + "\n"


def folded(text, width=78):
    def fold(whole):
        rest = range(width, len(whole), width - 1)
        return "\n ".join([whole[:width], *(whole[at : at + width - 1] for at in rest)])

    return "\n".join(each if len(each) <= width else fold(each) for each in text.split("\n"))


def searched(entries, result="0 Success"):
    count = entries.count("\n\n")
    commented = re.sub(r"(?m)^dn: (.*)", r"# \1\n\g<0>", entries)
    return (
        "# extended LDIF\n#\n# LDAPv3\n# base <o=grid> with scope subtree\n#\n\n"
        f"{folded(commented)}# search result\nsearch: 2\nresult: {result}\n\n"
        f"# numResponses: {count + 1}\n# numEntries: {count}\n"
    )


def ce(ce_id, cluster, rules=("VO:atlas",), **attributes):
    return entry(
        "GlueCEUniqueID",
        ce_id,
        BASE1,
        "GlueCE GlueCEAccessControlBase GlueCEInfo GlueCEPolicy GlueCEState GlueKey",
        "GlueCE",
        **{
            "InfoHostName": ce_id.partition(":")[0],
            "StateStatus": "Production",
            "StateEstimatedResponseTime": 0,
            "AccessControlBaseRule": list(rules),
            "GlueForeignKey": f"GlueClusterUniqueID={cluster}",
            **attributes,
        },
    )


def view(ce_id, name, rules, **attributes):
    return entry(
        "GlueVOViewLocalID",
        name,
        f"GlueCEUniqueID={ce_id},{BASE1}",
        "GlueVOView GlueCEAccessControlBase GlueCEState GlueKey",
        "GlueCE",
        AccessControlBaseRule=list(rules),
        GlueChunkKey=f"GlueCEUniqueID={ce_id}",
        **attributes,
    )


def cluster(name, site):
    link = f"GlueSiteUniqueID={site}"
    return entry("GlueClusterUniqueID", name, BASE1, "GlueCluster GlueKey", GlueForeignKey=link)


def subcluster(cluster, name="nodes", **attributes):
    classes = "ApplicationSoftware Benchmark MainMemory NetworkAdapter OperatingSystem Processor"
    return entry(
        "GlueSubClusterUniqueID",
        name,
        f"GlueClusterUniqueID={cluster},{BASE1}",
        "GlueSubCluster " + " ".join(f"GlueHost{each}" for each in classes.split()),
        "GlueHost",
        **attributes,
    )


def binding(ce_id, se, mount):
    kind = "GlueCESEBindGroupCEUniqueID"
    group = entry(kind, ce_id, BASE1, "GlueCESEBindGroup", GlueCESEBindGroupSEUniqueID=se)
    return group + entry(
        "GlueCESEBindSEUniqueID",
        se,
        f"{kind}={ce_id},{BASE1}",
        "GlueCESEBind",
        "GlueCESEBind",
        CEUniqueID=ce_id,
        CEAccesspoint=mount,
    )


def se(name, protocols, free_by_vo):
    above = f"GlueSEUniqueID={name},{BASE1}"
    text = entry("GlueSEUniqueID", name, BASE1, "GlueSE", GlueSESizeFree=900)
    for protocol, port in protocols.items():
        kind = "GlueSEAccessProtocol"
        text += entry(f"{kind}LocalID", protocol, above, kind, kind, Type=protocol, Port=port or [])
    for vo, free in free_by_vo.items():
        text += entry(
            "GlueSALocalID",
            vo,
            above,
            "GlueSA GlueSAState GlueSAAccessControlBase",
            "GlueSA",
            StateAvailableSpace=free,
            AccessControlBaseRule=f"VO:{vo.partition(':')[0]}",
        )
    return text


def entry2(kind, key, above, specific, **attributes):
    """`specific` is the class, such as ComputingShare for the kind Share."""
    classes = " ".join(dict.fromkeys([f"GLUE2{kind}", f"GLUE2{specific}"]))
    return entry(f"GLUE2{kind}ID", key, above, classes, "GLUE2", **attributes)


def _under(service):
    return f"GLUE2ServiceID={service},{BASE2}"


def _service(name, specific, site):
    required = {"ServiceType": "org.example", "ServiceQualityLevel": "production"}
    return entry2("Service", name, BASE2, specific, ServiceAdminDomainForeignKey=site, **required)


def _endpoint(service, specific, url, interface, state="production"):
    return entry2(
        "Endpoint",
        f"{service}_door",
        _under(service),
        specific,
        EndpointURL=url,
        EndpointInterfaceName=interface,
        EndpointQualityLevel="production",
        EndpointHealthState="ok",
        EndpointServingState=state,
        EndpointServiceForeignKey=service,
    )


def _policy(owner, service, specific, link, rules):
    attributes = {"PolicyScheme": "basic", "PolicyRule": list(rules), link: owner}
    text = entry2("Policy", f"{owner}_rules", _under(service), specific, **attributes)
    return text if rules else ""


def computing_service(host, site, rules, tags=(), state="production", door=(), **environment):
    """`door` is its endpoint's URL and interface."""
    manager, machines = f"{host}_manager", f"{host}_nodes"
    above = _under(host)
    text = _service(host, "ComputingService", site)
    text += _endpoint(
        host, "ComputingEndpoint", *(door or (f"https://{host}:8443/ce", "CREAM")), state
    )
    text += _policy(f"{host}_door", host, "AccessPolicy", "AccessPolicyEndpointForeignKey", rules)
    text += entry2(
        "Manager",
        manager,
        above,
        "ComputingManager",
        ManagerProductName="slurm",
        ManagerServiceForeignKey=host,
    )
    required = {"Platform": "amd64", "MainMemorySize": 2048, "OSFamily": "linux"}
    required |= {"ConnectivityIn": False, "ConnectivityOut": True}
    text += entry2(
        "Resource",
        machines,
        above,
        "ExecutionEnvironment",
        ResourceManagerForeignKey=manager,
        **{f"ExecutionEnvironment{key}": value for key, value in (required | environment).items()},
    )
    text += entry2(
        "Benchmark",
        f"{host}_si2k",
        above,
        "Benchmark",
        BenchmarkType="specint2000",
        BenchmarkValue="2500.5",
        BenchmarkExecutionEnvironmentForeignKey=machines,
    )
    for tag in tags:
        text += entry2(
            "ApplicationEnvironment",
            f"{host}_{tag}",
            above,
            "ApplicationEnvironment",
            ApplicationEnvironmentAppName=tag,
            ApplicationEnvironmentComputingManagerForeignKey=manager,
        )
    return text


def share(host, name, ce_id=None, rules=(), **attributes):
    attributes = {"ServingState": "production", "EstimatedAverageWaitingTime": 0, **attributes}
    return entry2(
        "Share",
        name,
        _under(host),
        "ComputingShare",
        ShareServiceForeignKey=host,
        ShareResourceForeignKey=f"{host}_nodes",
        ComputingShareComputingEndpointForeignKey=f"{host}_door",
        EntityOtherInfo=[f"CREAMCEId={ce_id}"] if ce_id else [],
        **{f"ComputingShare{key}": value for key, value in attributes.items()},
    ) + _policy(name, host, "MappingPolicy", "MappingPolicyShareForeignKey", rules)


def storage_service(host, close_to, vo, gigabytes):
    name, area = f"{host}/data", f"{host}/{vo}"
    above = _under(name)
    return "".join(
        [
            _service(name, "StorageService", "SITE"),
            _endpoint(name, "StorageEndpoint", f"gsiftp://{host}:2811", "gsiftp"),
            entry2(
                "StorageAccessProtocol",
                f"{host}/gsiftp",
                above,
                "StorageAccessProtocol",
                StorageAccessProtocolType="gsiftp",
                StorageAccessProtocolVersion="2",
                StorageAccessProtocolStorageServiceForeignKey=name,
            ),
            entry2(
                "Share",
                area,
                above,
                "StorageShare",
                ShareServiceForeignKey=name,
                StorageShareServingState="production",
                StorageShareSharingID="dedicated",
                StorageShareAccessLatency="online",
            ),
            _policy(area, name, "MappingPolicy", "MappingPolicyShareForeignKey", [f"vo:{vo}"]),
            entry2(
                "StorageShareCapacity",
                f"{area}/online",
                above,
                "StorageShareCapacity",
                StorageShareCapacityType="online",
                StorageShareCapacityFreeSize=gigabytes,
                StorageShareCapacityStorageShareForeignKey=area,
            ),
            entry2(
                "ToStorageService",
                f"{close_to}_{host}",
                _under(close_to),
                "ToStorageService",
                ToStorageServiceLocalPath="/store",
                ToStorageServiceRemotePath="/",
                ToStorageServiceComputingServiceForeignKey=close_to,
                ToStorageServiceStorageServiceForeignKey=name,
            ),
        ]
    )


NORTH = "ce.north.example:2119/jobmanager-pbs-long-jobs"
SOUTH = "ce.south.example:8443/cream-sge-short"
WEST = "ce.west.example:8443/cream-slurm-grid"

GLUE1 = "".join(
    [
        cluster("north", "NORTH-LCG2"),
        subcluster(
            "north",
            MainMemoryRAMSize=4096,
            BenchmarkSI00=1500,
            OperatingSystemRelease="7",
            NetworkAdapterOutboundIP=True,
            ProcessorModel=" Xeon",
            ApplicationSoftwareRunTimeEnvironment="ROOT",
        ),
        subcluster("north", "older", MainMemoryRAMSize=512),
        ce(
            NORTH,
            "north",
            ["VO:atlas", "VO:cms", "VOMS:/atlas/Role=production"],
            InfoGatekeeperPort=2119,
            PolicyMaxCPUTime=2880,
            StateFreeCPUs=40,
            StateEstimatedResponseTime=100,
        ),
        view(NORTH, "atlas", ["VO:atlas"], StateEstimatedResponseTime=5, StateFreeCPUs=10),
        view(
            NORTH,
            "/atlas/Role=production",
            ["VOMS:/atlas/Role=production"],
            StateEstimatedResponseTime=1,
        ),
        binding(NORTH, "se.north.example", "/data"),
        se("se.north.example", {"gsiftp": 2811, "file": None}, {"atlas": 5000, "cms:disk": 70}),
        cluster("south", "SOUTH"),
        subcluster("south", MainMemoryRAMSize=1024),
        ce(SOUTH, "south", PolicyMaxCPUTime=60, StateFreeCPUs=3, StateEstimatedResponseTime=30),
    ]
)

GLUE2 = "".join(
    [
        computing_service(
            "ce.west.example",
            "Évora",
            ["vo:atlas", "vo:cms", "vo:lhcb"],
            ["ROOT", "Gaudi"],
            LogicalCPUs=8,
            TotalInstances=10,
        ),
        share("ce.west.example", "grid_atlas", WEST, ["vo:atlas"], MaxWallTime=7200, FreeSlots=6),
        share("ce.west.example", "grid_cms", WEST, ["vo:cms"], MaxWallTime=600, FreeSlots=2),
        share("ce.west.example", "urn:west:any", MaxCPUTime=999999999, ServingState="draining"),
        storage_service("se.west.example", "ce.west.example", "atlas", 3),
    ]
)
