"""A resume of 100,000 workunits with nothing to do, beside their first run."""

import os

from harness import gridkit, medians, report, timed
from scratch_site import ScratchSite

COUNT = 100_000


def run(folder):
    site = ScratchSite(folder)
    site.write("rows.csv", "n\n" + "".join(f"{at}\n" for at in range(COUNT)))
    site.write(
        "job.jdl", 'Executable = "/bin/true"; Arguments = "{{n}}"; ParameterTable = "rows.csv";'
    )
    options = {"cwd": site.folder, "env": site.options["env"]}
    first = timed(gridkit("gk-run", "--output", "out", "job.jdl"), **options)
    index = os.stat(site.folder / "out/index.csv")
    (again,) = medians(
        3, lambda: timed(gridkit("gk-run", "--resume", "--output", "out", "job.jdl"), **options)
    )
    assert os.stat(site.folder / "out/index.csv").st_mtime_ns == index.st_mtime_ns
    assert len((site.folder / "out/index.csv").read_text().splitlines()) == COUNT + 1
    report("100,000 x /bin/true from a table: gk-run", first, "s")
    report("  gk-run --resume, with nothing to do", again, "s")
    report("    faster than the first run", first / again, "times", at_least=20)
