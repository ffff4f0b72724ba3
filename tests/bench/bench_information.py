"""Loading a grid from LDIF, beside the ClassAd form of the same grid, and how that grows."""

import os
import random
import shutil
import subprocess
import sys

from harness import ROOT, gridkit, medians, report
from match_workload import COMMON_TAGS, LARGE_VOS, RELEASES

sys.path.append(str(ROOT / "tests"))
import grids

QUEUES = ["short", "long", "grid", "himem", "mcore"]
JOB = """VirtualOrganisation = "atlas";
Requirements = other.GlueCEPolicyMaxCPUTime > 600 && other.GlueHostMainMemoryRAMSize > 2000
    && Member("CVMFS", other.GlueHostApplicationSoftwareRunTimeEnvironment)"""
CLOSE_AND_FREE = "whichMatch(other.storage.CloseSEs, (target.freespace ?: 0) > %d * 0.9)"
WHICH_MATCH = {
    "Requirements": '[VirtualOrganisation = "atlas"; Requirements = size(@) >= 1]\n',
    "Rank": '[VirtualOrganisation = "atlas"; Rank = max(@.freespace)]\n',
}


def ce_id(site, queue):
    return f"ce.site{site}.example.org:8443/cream-slurm-{queue}"


def traits(rng):
    tags = rng.sample(COMMON_TAGS, 4) + rng.sample(RELEASES, rng.randint(0, 16))
    return rng.sample(LARGE_VOS, 2), tags, 1024 * rng.choice([1, 2, 4, 8, 16])


def glue1_site(rng, site):
    """Five CEs with two views each, a cluster, and an SE with two areas."""
    vos, tags, memory = traits(rng)
    name, se = f"cluster{site}", f"se.site{site}.example.org"
    text = grids.cluster(name, f"SITE-{site}")
    text += grids.subcluster(
        name,
        MainMemoryRAMSize=memory,
        BenchmarkSI00=rng.randint(800, 4000),
        ApplicationSoftwareRunTimeEnvironment=tags,
    )
    text += grids.se(se, {"gsiftp": 2811, "xroot": 1094}, {vo: rng.randrange(10**9) for vo in vos})

    def state():
        names = ("EstimatedResponseTime", "FreeCPUs", "RunningJobs", "WaitingJobs", "TotalJobs")
        return {f"State{name}": rng.randrange(2000) for name in names}

    for ce in (ce_id(site, queue) for queue in QUEUES):
        limit = rng.choice([60, 720, 1440, 2880])
        text += grids.ce(ce, name, [f"VO:{vo}" for vo in vos], PolicyMaxCPUTime=limit, **state())
        text += "".join(grids.view(ce, vo, [f"VO:{vo}"], **state()) for vo in vos)
        text += grids.binding(ce, se, "/data")
    return text


def glue2_site(rng, site):
    """Five CEs with two shares each, and a storage service."""
    vos, tags, memory = traits(rng)
    host = f"ce.site{site}.example.org"
    rules = [f"vo:{vo}" for vo in vos]
    text = grids.computing_service(host, f"SITE-{site}", rules, tags, MainMemorySize=memory)
    text += grids.storage_service(f"se.site{site}.example.org", host, vos[0], rng.randrange(1000))
    names = ("EstimatedAverageWaitingTime", "FreeSlots", "RunningJobs", "WaitingJobs", "TotalJobs")
    for queue in QUEUES:
        for rule in rules:
            state = {name: rng.randrange(2000) for name in names}
            state["MaxCPUTime"] = 60 * rng.choice([60, 720, 1440, 2880])
            text += grids.share(host, f"{host}_{queue}_{rule}", ce_id(site, queue), [rule], **state)
    return text


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.job = folder / "job.jdl"
        self.job.write_text(JOB)
        self.environment = {
            **os.environ,
            "GRIDKIT_HOME": str(folder / "home"),
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def grid(self, make, ces):
        rng, path = random.Random(1), self.folder / f"{make.__name__}-{ces}.ldif"
        path.write_text(grids.searched("".join(make(rng, n) for n in range(ces // len(QUEUES)))))
        return path

    def run(self, *command, output="out", stdin=None):
        """Seconds. The peak memory in MB is left in `self.peak`."""
        return self.measure(gridkit(*command), output, stdin)

    def bare_start(self):
        return self.measure([sys.executable, "-c", "pass"], "out", None)

    def measure(self, command, output, stdin):
        # Through a small process, since a child starts out with its parent's peak.
        measured = [sys.executable, "-Sc", MEASURE, self.folder / output, *command]
        options = {"env": self.environment, "stdin": stdin, "stderr": subprocess.PIPE}
        seconds, peak = subprocess.check_output(measured, **options).split()
        self.peak = int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        return float(seconds)

    def warm(self, path):
        return self.run("gk-match", "--resources", path, "--rank", self.job, output=f"{path}.out")

    def cold(self, path):
        shutil.rmtree(self.folder / "home", ignore_errors=True)
        return self.warm(path)


MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "w"), check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(folder):
    bench = Bench(folder)
    for title, make in (("GLUE 1.3", glue1_site), ("GLUE 2.0", glue2_site)):
        ldif = bench.grid(make, 5000)
        loading(bench, f"{title}, 5,000 CEs", ldif)
        at_the_site(bench, f"{title}, 5,000 CEs", ldif)
        which_match(bench, f"{title}, 5,000 CEs", ldif)
        large = bench.grid(make, 50_000)
        growth(bench, title, ldif, large)
        which_match(bench, f"{title}, 50,000 CEs", large)
        large.unlink()


def loading(bench, title, ldif):
    ads = bench.folder / "ads"
    bench.run("gk-info", "--resources", ldif, "--ads", output=ads)
    as_ads, as_ldif, warm = medians(
        3, lambda: bench.cold(ads), lambda: bench.cold(ldif), lambda: bench.warm(ldif)
    )
    answers = {path.with_name(f"{path.name}.out").read_text() for path in (ads, ldif)}
    assert len(answers) == 1, "the two forms match differently"
    report(f"{title}: size of the LDIF", ldif.stat().st_size / 1e6, "MB")
    report(f"{title}: cold load of the ClassAd form", as_ads, "s")
    report(f"{title}: cold load of the LDIF", as_ldif, "s")
    report(f"{title}: LDIF is slower by", as_ldif / as_ads, "times", at_most=2)
    report(f"{title}: one job, warm", warm * 1000, "ms")


def at_the_site(bench, title, ldif):
    def beside_a_bare_start(what, *command):
        bare, seconds = medians(11, bench.bare_start, lambda: bench.run(*command))
        what = f"{title}: {what} ({seconds * 1000:.0f} ms)"
        report(what, seconds / bare, "bare starts", at_most=4)

    report(f"{title}: gk-info --refresh", bench.run("gk-info", "--refresh", ldif), "s")
    beside_a_bare_start("gk-info", "gk-info")
    beside_a_bare_start("gk-match on the site", "gk-match", bench.job)
    bench.run("gk-admin", "ce", "add", ce_id(7, "long"))
    beside_a_bare_start("the same, one configured", "gk-match", bench.job)


def which_match(bench, title, ldif):
    """What one more job costs. Each has a limit of its own, so that none shares an answer."""
    for place, form in WHICH_MATCH.items():
        rng, seconds = random.Random(place), []
        for count in (1, 1, 201):
            limits = (rng.randrange(10**9) for _ in range(count))
            jobs = bench.folder / "jobs"
            jobs.write_text("".join(form.replace("@", CLOSE_AND_FREE % each) for each in limits))
            with open(jobs) as stdin:
                seconds.append(
                    bench.run("gk-match", "--resources", ldif, "--best", "-", stdin=stdin)
                )
        each = (seconds[2] - seconds[1]) / 200 * 1000
        report(f"{title}: a job with whichMatch in its {place}", each, "ms", at_most=5)


def growth(bench, title, small, large):
    seconds, peak = medians(3, lambda: bench.cold(small), lambda: bench.peak)
    seconds_for_more = bench.cold(large)
    report(f"{title}, 5,000 CEs: peak memory, cold", peak, "MB")
    report(f"{title}, 50,000 CEs: peak memory, cold", bench.peak, "MB", at_most=500)
    title = f"{title}: ten times the CEs is slower by"
    report(title, seconds_for_more / seconds, "times", at_most=12.5)
