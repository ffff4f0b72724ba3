"""Sweeps of 200,000 small inputs: sorts beside xargs, and one that shares an input of 2 GB."""

import os
import subprocess

from harness import report
from scratch_site import ScratchSite
from sorting import Sorting

ROWS = 200_000
SHARED_MEGABYTES = 2048
JDL = """Executable = "/usr/bin/head"; Arguments = "-q -c 8 {{file}} shared.dat";
    ParameterTable = "rows.csv"; InputSandbox = {"{{file}}", "shared.dat"};"""


def run(folder):
    with_a_shared_input(folder)  # first, since a child starts out with its parent's peak memory
    sorts(folder)


def sorts(folder):
    sorting = Sorting(folder, ROWS)
    in_place, in_sandboxes = sorting.in_place(), sorting.in_sandboxes()
    report("200,000 x sort of a file of its own: xargs -P2, in place", in_place, "s")
    report("  gk-run, in sandboxes, delivered and synced", in_sandboxes, "s")
    report("    against xargs", in_sandboxes / in_place, "times", at_most=1.3)
    report("    until the first result is delivered", sorting.first_result, "s", at_most=10)
    sorting.remove()


def with_a_shared_input(folder):
    site = ScratchSite(folder)
    names = [f"in/{at // 1000}/{at}.txt" for at in range(ROWS)]
    for at, name in enumerate(names):
        (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (site.folder / name).write_text(f"{at:07}\n")
    site.write("rows.csv", "\n".join(["file", *names]))
    with open(site.folder / "shared.dat", "wb") as file:
        for _ in range(SHARED_MEGABYTES):
            file.write(b"shared!\n" + os.urandom((1 << 20) - 8))
    os.sync()
    for title, command in (
        ("gk-submit", ("gk-submit", site.write("job.jdl", JDL))),
        ("gk-feed --once, which unpacks", ("gk-feed", "--once")),
        ("gk-dispatch --drain", ("gk-dispatch", "--drain")),
    ):
        if "--drain" in command:
            large = subprocess.check_output(["find", site.home / "jobs", "-size", "+1G"]).split()
            report("  working copies of the shared input", len(large), "", at_most=1)
        seconds, megabytes = site.measured(*command)
        report(title, seconds, "s")
        report("  peak memory", megabytes, "MB")
    (job,) = os.listdir(site.home / "jobs")
    report("gk-output --stdout", site.timed("gk-output", "--stdout", job), "s")
    expected = "".join(f"{at:07}\nshared!\n" for at in range(ROWS))
    assert site.run("gk-output", "--stdout", job) == expected.strip()
