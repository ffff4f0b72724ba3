"""gk-match --best beside a C++ loop over HTCondor's libclassad, both as whole processes."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from harness import TOOLS, gridkit, medians, report, timed
from match_workload import compute_element, regexp_job, unindexable_job, usual_job, write


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.peer_program = folder / "match_peer"
        # An installed gridkit has its bytecode, whatever this shell's settings.
        self.environment = {
            **os.environ,
            "GRIDKIT_HOME": str(folder / "home"),
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        library = TOOLS / "classads"
        source = Path(__file__).with_name("match_peer.cpp")
        compiler = [os.environ.get("CXX", "c++"), "-O2", "-std=c++20", f"-I{library}/include"]
        linking = [f"-L{library}/lib", f"-Wl,-rpath,{library}/lib", "-lclassad"]
        subprocess.run([*compiler, source, *linking, "-o", self.peer_program], check=True)

    def ads(self, make, count):
        return write(self.folder / f"{make.__name__}-{count}", make, count)

    def peer(self, ces, jobs):
        with open(jobs) as stdin, open(self.folder / "peer.out", "w") as stdout:
            return timed([self.peer_program, ces], stdin=stdin, stdout=stdout)

    def ours(self, ces, jobs):
        """Seconds. The peak memory in MB is left in `self.peak`."""
        command = gridkit("gk-match", "--resources", ces, "--best", "--json", "-")
        with open(jobs) as stdin, open(self.folder / "ours.out", "w") as stdout:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdin=stdin, stdout=stdout, env=self.environment)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode in (0, 1)  # 1: a few jobs match nothing
        self.peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        return seconds

    def cold(self, ces, jobs):
        shutil.rmtree(self.folder / "home", ignore_errors=True)
        return self.ours(ces, jobs)

    def check_ranks(self, count):
        """The latest runs of both must agree on the first `count` jobs."""
        theirs = list(map(json.loads, (self.folder / "peer.out").read_text().splitlines()))
        lines = (self.folder / "ours.out").read_text().splitlines()
        assert len(theirs) == count, "the peer left out some jobs"
        assert [json.loads(line)["rank"] for line in lines[:count]] == theirs, "best ranks differ"
        assert theirs.count(None) <= count // 10, "too few jobs match for a fair measure"

    def compare(self, title, ces, make, count, at_least):
        jobs = self.ads(make, count)
        before, peer, after = self.ours(ces, jobs), self.peer(ces, jobs), self.ours(ces, jobs)
        self.check_ranks(count)
        ours = (before + after) / 2
        report(f"{title}: libclassad", peer, "s")
        report(f"{title}: gk-match", ours, "s")
        report(f"{title}: gk-match is faster by", peer / ours, "times", at_least=at_least)


def run(folder):
    bench = Bench(folder)
    ces = bench.ads(compute_element, 5000)
    one_job(bench, ces)
    bench.compare("10,000 jobs, 5,000 CEs", ces, usual_job, 10_000, at_least=150)
    bench.compare("2,000 unindexable jobs", ces, unindexable_job, 2000, at_least=25)
    bench.compare("500 jobs, each with its own regexp", ces, regexp_job, 500, at_least=1)
    growth(bench, ces)


def one_job(bench, ces):
    job = bench.ads(usual_job, 1)
    bench.ours(ces, job)
    peer, cold, warm = medians(
        11, lambda: bench.peer(ces, job), lambda: bench.cold(ces, job), lambda: bench.ours(ces, job)
    )
    bench.check_ranks(1)
    report("one job, 5,000 CEs: libclassad", peer * 1000, "ms")
    report("one job, warm snapshot: gk-match", warm * 1000, "ms")
    report("one job, warm snapshot: gk-match is faster by", peer / warm, "times", at_least=2)
    report("one job, cold load: gk-match is slower by", cold / peer, "times", at_most=6)


def growth(bench, ces):
    many_ces, jobs = bench.ads(compute_element, 50_000), bench.ads(usual_job, 100_000)
    sample = bench.ads(usual_job, 100)
    bench.ours(many_ces, sample)
    report("50,000 CEs, cold load: peak memory", bench.peak, "MB", at_most=500)
    small, large = bench.ours(ces, jobs), bench.ours(many_ces, jobs)
    bench.peer(many_ces, sample)
    bench.check_ranks(100)
    report("100,000 jobs, 50,000 CEs: time per job", large * 10, "us")
    report("100,000 jobs: ten times the CEs is slower by", large / small, "times", at_most=10)
    report("100,000 jobs, 50,000 CEs: peak memory", bench.peak, "MB", at_most=500)
