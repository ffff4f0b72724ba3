"""What the dispatcher costs among many owners, and how soon it starts a job among many others."""

import os
import resource
import sys
import time

from harness import ROOT, medians, report
from scratch_site import ScratchSite

sys.path.insert(0, str(ROOT))

from gridkit.flow.intake import submit as intake
from gridkit.flow.site import Site
from gridkit.jobs.reading.input_files import InputFiles
from gridkit.state.tables import registry

OWNERS = 500
CROWD = 20_000


def opened(site):
    """For set-up in this process, since thousands of commands would take minutes."""
    os.environ["GRIDKIT_HOME"] = str(site.home)
    return Site()


def submit(site, text, **chosen):
    job = intake.new_local_job(**chosen)
    intake.accept(site, intake.check(site, job, text, "job.jdl", InputFiles([""], []), None))


def drain_cpu(folder, owners):
    site = ScratchSite(folder)
    inside = opened(site)
    store = inside.store
    with store:
        for number in range(owners):
            registry.add(store, registry.Subproject, f"p{number}")
            registry.add(store, registry.Scientist, f"s{number}")
            registry.grant(store, f"s{number}", f"p{number}")
    for number in (each % owners for each in range(OWNERS)):
        text = 'Executable = "/bin/true"; Parameters = 2;'
        submit(inside, text, owner=f"s{number}", subproject=f"p{number}")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    site.run("gk-dispatch", "--drain")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def crowded(folder, tag, count):
    """Jobs that want a CE with this tag. The one with the tag "busy" has its only slot taken."""
    site = ScratchSite(folder)
    site.run("gk-admin", "ce", "add", "busy", "--slots", 1, "--tag", "busy")
    wants = 'Requirements = member("{}", other.GlueHostApplicationSoftwareRunTimeEnvironment);'
    sleep = f'Executable = "/bin/sleep"; Arguments = "3600"; {wants.format("busy")}'
    site.blocker = site.run("gk-submit", site.write("sleep.jdl", sleep))
    inside = opened(site)
    for _ in range(count):
        submit(inside, f'Executable = "/bin/true"; {wants.format(tag)}')
    site.write("new.jdl", 'Executable = "/bin/date"; Arguments = "+%s.%N";')
    site.run("gk-feed", "--once")
    site.run("gk-dispatch", "--once")
    return site


def start_delay(site):
    """From the start of gk-submit to the start of the program."""
    time.sleep(0.37)  # so that the samples fall all over the daemon's periods
    began = time.time()
    job = site.run("gk-submit", "new.jdl")
    site.run("gk-wait", job)
    return float(site.run("gk-output", "--stdout", job)) - began


def mean_start_delay(site):
    with site.start("gk-dispatch") as daemon:
        try:
            time.sleep(20)  # a new dispatcher first matches every job again
            delays = [start_delay(site) for _ in range(25)]
        finally:
            daemon.terminate()
    site.run("gk-cancel", site.blocker)
    return sum(delays) / len(delays), max(delays)


def run(folder):
    one, many = medians(3, lambda: drain_cpu(folder, 1), lambda: drain_cpu(folder, OWNERS))
    report(f"CPU for {OWNERS} jobs under one owner", one, "s")
    report(f"  under {OWNERS} owners and subprojects", many / one, "times", at_most=1.5)
    empty, slowest = mean_start_delay(crowded(folder, "busy", 0))
    report("a new job's start on an empty site, the mean of 25", 1000 * empty, "ms")
    report("  the slowest", 1000 * slowest, "ms")
    for kind, tag in (("queued", "busy"), ("unmatched", "absent")):
        mean, slowest = mean_start_delay(crowded(folder, tag, CROWD))
        report(f"  with {CROWD:,} {kind} jobs", mean / empty, "times", at_most=2)
        report("    the slowest", 1000 * slowest, "ms")
