"""A sweep of 200,000 small inputs with one shared input of 2 GB."""

import os
import subprocess

from harness import report
from scratch_site import ScratchSite

ROWS = 200_000
SHARED_MEGABYTES = 2048
JDL = """Executable = "/usr/bin/head"; Arguments = "-q -c 8 {{file}} shared.dat";
    ParameterTable = "rows.csv"; InputSandbox = {"{{file}}", "shared.dat"};"""


def run(folder):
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
