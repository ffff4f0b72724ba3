"""Short workunits on two slots, from submission to collected, beside xargs and HyperQueue."""

import os
import shutil
import subprocess
import sys
import time

from harness import ROOT, TOOLS, medians, report, timed
from scratch_site import ScratchSite
from sorting import Sorting

COUNT = 5000
TRUE = f'Executable = "/bin/true"; Parameters = {COUNT};'
COPY = f"""Executable = "/bin/cp"; Arguments = "in.dat out.dat"; Parameters = {COUNT};
    InputSandbox = "in.dat"; OutputSandbox = "out.dat";"""
SHARING = f"""Executable = "/bin/true"; Parameters = {COUNT};
    InputSandbox = {{"../shared/large.dat", "../shared/folder"}};"""
LARGE_MEGABYTES = 2048
SMALL_FILES = 3000


def make_shared_inputs(folder):
    (folder / "shared/folder").mkdir(parents=True)
    with open(folder / "shared/large.dat", "wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(LARGE_MEGABYTES))
    for at in range(SMALL_FILES):
        (folder / f"shared/folder/{at}.dat").write_bytes(os.urandom(1024))


def hyperqueue(folder, streams):
    """It binds every interface, so it runs where there is only loopback."""
    peer = [sys.executable, ROOT / "tests/bench/hyperqueue_peer.py", str(COUNT), streams]
    setup = 'ip link set lo up && hostname localhost && exec "$@"'
    printed = subprocess.check_output(
        ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c", setup, "sh", *peer],
        cwd=ScratchSite(folder).folder,
        env={**os.environ, "PYTHONPATH": str(TOOLS / "hyperqueue")},
        stderr=subprocess.DEVNULL,
        timeout=300,
    )
    return float(printed.split()[-1])


def xargs(folder, *command):
    site = ScratchSite(folder)
    site.write("in.dat", "x" * 4096)
    lines = "".join(f"{at}\n" for at in range(COUNT)).encode()
    return timed(["xargs", "-P2", "-I{}", *command], input=lines, cwd=site.folder)


def pipeline(folder, jdl, drive):
    site = ScratchSite(folder)
    site.write("in.dat", "x" * 4096)
    site.write("job.jdl", jdl)
    os.sync()
    start = time.perf_counter()
    job = drive(site)
    seconds = time.perf_counter() - start
    assert site.status(job)["counts"]["done"] == COUNT
    if jdl == SHARING:
        shutil.rmtree(site.folder)  # it has a copy of the large input
    return seconds


def drained(site):
    job = site.run("gk-submit", "job.jdl")
    site.run("gk-dispatch", "--drain")
    return job


def delivered(site):
    return site.run("gk-run", "job.jdl").removeprefix("output-")


def by_daemon(site):
    with site.start("gk-dispatch") as daemon:
        job = site.run("gk-submit", "job.jdl")
        site.run("gk-wait", job)
        daemon.terminate()
    return job


def by_cron(site):
    """One pass starts it all. The next, made as soon as the runners are through, collects."""
    job = site.run("gk-submit", "job.jdl")
    site.run("gk-feed", "--once")
    site.run("gk-dispatch", "--once")
    while any(site.home.glob("ces/*/waiting/*")) or any(site.home.glob("ces/*/running/*")):
        time.sleep(0.02)
    site.run("gk-dispatch", "--once")
    return job


def run(folder):
    sorting = Sorting(folder, 3000)
    in_place, in_sandboxes = medians(5, sorting.in_place, sorting.in_sandboxes)
    report("3,000 x sort of a file of its own: xargs -P2, in place", in_place, "s")
    report("  gk-run, in sandboxes, delivered and synced", in_sandboxes, "s")
    report("    against xargs", in_sandboxes / in_place, "times", at_most=1.3)
    bare, hq, hq_silent, drain, gk_run, daemon, cron, bare_copy, copy = medians(
        3,
        lambda: xargs(folder, "/bin/true"),
        lambda: hyperqueue(folder, "keep"),
        lambda: hyperqueue(folder, "discard"),
        *(
            lambda drive=drive: pipeline(folder, TRUE, drive)
            for drive in (drained, delivered, by_daemon, by_cron)
        ),
        lambda: xargs(folder, "/bin/cp", "in.dat", "out.{}"),
        lambda: pipeline(folder, COPY, drained),
    )
    report("5,000 x /bin/true: xargs -P2", bare, "s")
    report("  HyperQueue", hq, "s")
    report("  HyperQueue, with the output thrown away", hq_silent, "s")
    report("  gk-submit and gk-dispatch --drain", drain, "s")
    report("    against xargs", drain / bare, "times", at_most=1.2)
    report("    faster than HyperQueue", hq / drain, "times", at_least=2)
    report("  gk-run, which also delivers, against xargs", gk_run / bare, "times")
    report("  with the daemon, against xargs", daemon / bare, "times")
    report("  by cron alone, against xargs", cron / bare, "times")
    report("5,000 x cp of a shared input to a kept output: xargs -P2", bare_copy, "s")
    report("  gridkit, synced, against xargs", copy / bare_copy, "times")
    make_shared_inputs(folder)
    plain, sharing = medians(
        3, lambda: pipeline(folder, TRUE, drained), lambda: pipeline(folder, SHARING, drained)
    )
    report("5,000 x /bin/true that share 2 GB and a 3,000-file folder", sharing, "s")
    report("  more for each workunit", (sharing - plain) / COUNT * 1000, "ms", at_most=20)
