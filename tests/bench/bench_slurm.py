"""Bundles against one sbatch each, on a real Slurm, and what the head node pays. It needs root."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from harness import ROOT, gridkit, report

sys.path.append(str(ROOT / "tests"))
from servers import slurm as test_bed
from sites import processes_of

WORKUNITS = 20_000
ONE_BY_ONE = 400
WIDE = 32  # cores that each node claims, where workunits only sleep
HELD = 2000


class Site:
    def __init__(self, slurm, *options):
        self.slurm = slurm
        self.folder = slurm.folder / f"site-{os.urandom(4).hex()}"
        self.folder.mkdir()
        self.environment = {**slurm.environment, "GRIDKIT_HOME": str(self.folder / "home")}
        shared = ("--backend", "slurm", "--shared", self.folder / "shared")
        self.run("gk-admin", "ce", "add", "grid", *shared, *options)

    def run(self, name, *args):
        return self.slurm.run(*gridkit(name, *args), env=self.environment).stdout.strip()

    def submit(self, executable, count, arguments=""):
        text = f'Executable = "{executable}"; Arguments = "{arguments}"; Parameters = {count};'
        (self.folder / "job.jdl").write_text(text)
        return self.run("gk-submit", self.folder / "job.jdl")

    def processor_seconds(self, *args):
        """Of a dispatcher, its agents and Slurm's commands."""
        before = self.living_agent_seconds()
        process = subprocess.Popen(
            self.slurm.command(*gridkit("gk-dispatch", *args)), env=self.environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0
        return usage.ru_utime + usage.ru_stime + max(0, self.living_agent_seconds() - before)

    def living_agent_seconds(self):
        """An agent outlives its dispatcher for a moment, or for as long as bundles are out."""
        ticks = 0
        for pid, command in processes_of(self.folder / "home").items():
            if "batch.agent" in command:
                with contextlib.suppress(OSError):
                    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                    ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def work_through(self, executable, count, arguments=""):
        """Seconds, the head node's processor seconds, and the batch jobs that it took."""
        before, start = batch_jobs(self.slurm), time.perf_counter()
        job = self.submit(executable, count, arguments)
        cost = self.processor_seconds("--drain")
        seconds = time.perf_counter() - start
        assert json.loads(self.run("gk-status", "--json", job))["counts"]["done"] == count
        return seconds, cost, batch_jobs(self.slurm) - before


def batch_jobs(slurm, states="all"):
    return len(slurm.run("squeue", "-h", "-r", "-t", states).stdout.splitlines())


def one_sbatch_each(slurm):
    loop = f"for i in $(seq {ONE_BY_ONE}); do sbatch -o /dev/null --wrap /bin/true; done"
    start = time.perf_counter()
    slurm.run("sh", "-c", loop, timeout=600)
    while batch_jobs(slurm, "PD,R,CG"):
        time.sleep(0.1)
    return ONE_BY_ONE / (time.perf_counter() - start)


def rates(slurm):
    plain = one_sbatch_each(slurm)
    seconds, cost, jobs = Site(slurm).work_through("/bin/true", WORKUNITS)
    report("one sbatch for each /bin/true", plain, "a second")
    report(f"{WORKUNITS:,} /bin/true in {jobs} batch jobs", WORKUNITS / seconds, "a second")
    report("  against one sbatch each", WORKUNITS / seconds / plain, "times", at_least=30)
    report("head node: a workunit among many in a report", 1e3 * cost / WORKUNITS, "ms")


def costs(slurm):
    """Each figure has the whole of its run's cost in it, and so is an upper bound."""
    count = 40 * WIDE
    _, cost, _ = Site(slurm).work_through("/bin/sh", count, "-c 'sleep 1; echo result'")
    report("head node: a workunit with its own report and a file", 1e3 * cost / count, "ms")
    _, cost, jobs = Site(slurm, "--bundle-time", "1s").work_through("/bin/sleep", count // 2, "1")
    report("head node: a bundle, from sbatch to its removal", 1e3 * cost / jobs, "ms")
    site = Site(slurm, "--sbatch", "begin=now+3600", "--slots", 10 * HELD)
    idle = site.processor_seconds("--once")
    site.submit("/bin/true", HELD)
    site.run("gk-feed", "--once")
    site.run("gk-dispatch", "--once")
    slurm.wait_for(lambda: batch_jobs(slurm, "PD") == HELD)
    cost = site.processor_seconds("--once") - idle
    report("head node: a pass, for each bundle that is out", 1e3 * cost / HELD, "ms")


def run(folder):
    if os.geteuid():
        print("left out: the test cluster needs root")
        return
    # The end of an epilog wakes the scheduler, which makes single jobs several times faster.
    with test_bed.Slurm("Epilog=/bin/true") as slurm:
        rates(slurm)
    test_bed.CORES = WIDE
    with test_bed.Slurm() as slurm:
        costs(slurm)
