"""Seeded CEs and jobs for the matching benchmark, shaped like those of the EGI grid."""

import random

LARGE_VOS = ["atlas", "cms", "lhcb", "alice", "biomed", "dteam"]
SMALL_VOS = [f"vo{number}.example.org" for number in range(60)]
COMMON_TAGS = ["GLITE-3_2_0", "LCG-2_7_0", "R-GMA", "MPI-START", "OPENMPI", "MPICH", "CVMFS"]
RELEASES = [f"VO-{vo}-release-{major}.0" for vo in LARGE_VOS for major in range(10, 18)]
COUNTRIES = ["uk", "it", "es", "de", "fr", "nl", "ch", "pl", "pt", "za"]
SYSTEMS = ["ScientificSL", "ScientificCERNSLC", "CentOS", "Debian"]
BATCH_SYSTEMS = ["pbs", "lsf", "sge", "slurm", "condor"]
TAGS = "other.GlueHostApplicationSoftwareRunTimeEnvironment"


def quoted(words):
    return "{" + ", ".join(f'"{word}"' for word in words) + "}"


def ad(attributes):
    return "[ " + "; ".join(f"{name} = {value}" for name, value in attributes.items()) + " ]\n"


def access_rules(rng):
    rules = ["VO:ops"]
    for vo in rng.sample(LARGE_VOS, rng.randint(1, 4)):
        rules.append(f"VO:{vo}" if rng.random() < 0.9 else f"VOMS:/{vo}")
        if rng.random() < 0.02:
            rules.append(f"DENY:/{vo}")
    return rules + [f"VO:{vo}" for vo in rng.sample(SMALL_VOS, rng.randint(0, 5))]


def compute_element(rng, number):
    batch = rng.choice(BATCH_SYSTEMS)
    host = f"ce{number % 3}.site{number // 3}.example.{rng.choice(COUNTRIES)}"
    cpus = rng.choice([8, 32, 64, 200, 500, 1200, 4000]) + 8 * rng.randrange(20)
    running = rng.randint(0, cpus)
    waiting = rng.choice([0, rng.randrange(50), rng.randrange(2000)])
    silent = rng.random() < 0.02
    tags = rng.sample(COMMON_TAGS, rng.randint(2, 6)) + rng.sample(RELEASES, rng.randint(0, 16))
    attributes = {
        "GlueCEUniqueID": f'"{host}:8443/cream-{batch}-grid"',
        "GlueCEInfoLRMSType": f'"{batch}"',
        "GlueCEInfoTotalCPUs": cpus,
        "GlueCEStateStatus": '"Production"' if rng.random() < 0.92 else '"Draining"',
        "GlueCEStateFreeCPUs": cpus - running,
        "GlueCEStateRunningJobs": running,
        "GlueCEStateWaitingJobs": 444444 if silent else waiting,
        "GlueCEStateTotalJobs": running + waiting,
        "GlueCEStateEstimatedResponseTime": 2146660842
        if silent
        else rng.randrange(60 + waiting * 40),
        "GlueCEPolicyMaxCPUTime": rng.choice([60, 720, 1440, 2880, 4320, 10080, 999999999]),
        "GlueCEPolicyMaxTotalJobs": rng.choice([0, 0, 2000, 5000, 999999999]),
        "GlueHostMainMemoryRAMSize": 1024 * rng.choice([1, 2, 4, 8, 16, 24, 32, 64]),
        "GlueHostBenchmarkSI00": rng.randint(800, 4000),
        "GlueHostOperatingSystemName": f'"{rng.choice(SYSTEMS)}"',
        "GlueHostNetworkAdapterOutboundIP": "true" if rng.random() < 0.85 else "false",
        "GlueCEAccessControlBaseRule": quoted(access_rules(rng)),
        "GlueHostApplicationSoftwareRunTimeEnvironment": quoted(tags),
    }
    for optional in ("GlueCEPolicyMaxTotalJobs", "GlueHostBenchmarkSI00"):
        if rng.random() < 0.04:
            del attributes[optional]
    return ad(attributes)


def job(rng, number, **attributes):
    vo = rng.choice(LARGE_VOS if rng.random() < 0.85 else SMALL_VOS)
    head = {"Executable": '"run.sh"', "Arguments": f'"{number}"', "VirtualOrganisation": f'"{vo}"'}
    return ad({**head, **{name: value for name, value in attributes.items() if value is not None}})


def usual_job(rng, number):
    """Limits, tags and a platform, with one of the Ranks that user guides suggest."""
    clauses = [
        f"other.GlueCEPolicyMaxCPUTime >= {rng.randint(10, 4000)}",
        f"other.GlueHostMainMemoryRAMSize >= {rng.randint(500, 16000)}",
        f'Member("{rng.choice(COMMON_TAGS + RELEASES)}", {TAGS})',
    ]
    extras = [
        f"other.GlueHostBenchmarkSI00 > {rng.randint(800, 3000)}",
        f'other.GlueHostOperatingSystemName == "{rng.choice(SYSTEMS)}"',
        f'RegExp("\\\\.{rng.choice(COUNTRIES)}:", other.GlueCEUniqueID)',
        "other.GlueHostNetworkAdapterOutboundIP",
    ]
    clauses += rng.sample(extras, rng.randint(0, 2))
    rng.shuffle(clauses)
    ranks = [
        None,
        None,
        "other.GlueCEStateFreeCPUs",
        "other.GlueCEStateWaitingJobs == 0 ? other.GlueCEStateFreeCPUs"
        " : -other.GlueCEStateWaitingJobs",
        f"other.GlueCEStateFreeCPUs * {rng.randint(1, 1000)} - other.GlueCEStateWaitingJobs",
    ]
    return job(rng, number, Requirements=" && ".join(clauses), Rank=rng.choice(ranks))


def unindexable_job(rng, number):
    """The job's own numbers sit inside the arithmetic, so no two jobs share a result."""
    requirements = [
        "other.GlueCEStateFreeCPUs * Weight - other.GlueCEStateWaitingJobs * Patience > Work / 100"
        " || !(other.GlueHostMainMemoryRAMSize - Memory < other.GlueCEInfoTotalCPUs * 4)",
        "(other.GlueCEStateWaitingJobs * Patience > other.GlueCEStateRunningJobs + Weight"
        " ? other.GlueHostMainMemoryRAMSize / 2 : other.GlueHostMainMemoryRAMSize) >= Memory"
        " && Work * 1000.0 / other.GlueHostBenchmarkSI00 < other.GlueCEPolicyMaxCPUTime",
        "!(other.GlueCEStateRunningJobs + Weight > other.GlueCEInfoTotalCPUs)"
        ' && (other.GlueCEInfoLRMSType == "slurm"'
        " || (other.GlueHostMainMemoryRAMSize - Memory) * other.GlueCEStateFreeCPUs > my.Work)",
    ]
    ranks = [None, "other.GlueCEStateFreeCPUs * Weight - other.GlueCEStateWaitingJobs * Patience"]
    return job(
        rng,
        number,
        Weight=rng.randint(1, 300),
        Patience=rng.randint(1, 300),
        Memory=rng.randint(500, 16000),
        Work=rng.randint(100, 20000),
        Requirements=rng.choice(requirements),
        Rank=rng.choice(ranks),
    )


def regexp_job(rng, number):
    """No two jobs have the same pattern, and nothing else narrows the search."""
    site, country = rng.randrange(1000), rng.choice(COUNTRIES)
    pattern = rng.choice(
        [
            f"site{site % 100}|node{number}",
            f".*site{site % 100}[0-9]*.example.*(8443|{number}).*",
            f"^ce[0-{number % 3}]\\\\.site[0-9]+\\\\.example\\\\.({country}|x{number}):",
            f"{site % 10}.example.{country}:84{number}|{site % 10}.example.{country}",
        ]
    )
    return job(rng, number, Requirements=f'RegExp("{pattern}", other.GlueCEUniqueID)')


def write(path, make, count):
    """Write `count` ads. A longer file begins with the ads of a shorter one."""
    rng = random.Random(make.__name__)
    path.write_text("".join(make(rng, number) for number in range(count)))
    return path
