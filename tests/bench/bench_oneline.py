"""One sort for each of 3,000 files, in place on two slots, beside GNU parallel, rush and xargs."""

import os
import shutil

from harness import TOOLS, gridkit, medians, report, timed
from scratch_site import ScratchSite
from sorting import make_files

COUNT = 3000


def run(folder):
    work = folder / "work"
    expected = make_files(work, COUNT)
    names = "".join(f"in/{name}\n" for name in expected).encode()

    def measured(command, *, prints=False):
        site, out = ScratchSite(folder), work / "out"
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        os.sync()
        # GNU parallel keeps notes in the home folder.
        environment = {**site.options["env"], "HOME": str(site.folder)}
        with open(site.folder / "printed", "wb") as printed:
            seconds = timed(command, input=names, cwd=work, env=environment, stdout=printed)
        if prints:
            assert (site.folder / "printed").read_text() == "".join(expected.values())
        else:
            assert {each.name: each.read_text() for each in out.iterdir()} == expected
        return seconds

    parallel = ["parallel", "--will-cite", "-j2", "--joblog", folder / "joblog"]
    rush = [TOOLS / "rush/bin/rush", "-j2"]
    ours = gridkit("gk-run", "--lines", "-", "--")
    xargs = "cut -d / -f 2 | xargs -P2 -I{} sort -o out/{} in/{}"
    bare, by_parallel, by_rush, by_gridkit, *printing = medians(
        3,
        lambda: measured(["sh", "-c", xargs]),
        lambda: measured([*parallel, "sort", "-o", "out/{/}", "{}"]),
        lambda: measured([*rush, "sort -o out/{%} {}"]),
        lambda: measured([*ours, "sort", "-o", "out/{/}", "{}"]),
        lambda: measured([*rush, "--keep-order", "sort {}"], prints=True),
        lambda: measured([*ours, "sort"], prints=True),
    )
    report("3,000 x sort -o, in place: xargs -P2", bare, "s")
    report("  GNU parallel --joblog", by_parallel, "s")
    report("  rush", by_rush, "s")
    report("  gk-run", by_gridkit, "s")
    report("    faster than GNU parallel", by_parallel / by_gridkit, "times", at_least=3)
    report("    faster than rush", by_rush / by_gridkit, "times", at_least=1)
    report("3,000 x sort to standard output, in order: rush", printing[0], "s")
    report("  gk-run, which also syncs each output", printing[1], "s")
    report("    faster than rush", printing[0] / printing[1], "times")
