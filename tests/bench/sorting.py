"""A sort for each of many small files: the files, and a job in sandboxes beside xargs in place."""

import os
import random
import shutil
import time

from harness import timed
from scratch_site import ScratchSite

JDL = """Executable = "/usr/bin/sort"; Arguments = "-o sorted _PARAM_";
    ForEach = "in/*.txt"; OutputSandbox = "sorted";"""


def make_files(folder, count):
    """Returns the sorted text of each, by its name."""
    (folder / "in").mkdir(parents=True)
    generator, expected = random.Random(1), {}
    for at in range(count):
        lines = [f"{generator.randrange(10**9):09}\n" for _ in range(100)]
        (folder / f"in/{at:04}.txt").write_text("".join(lines))
        expected[f"{at:04}.txt"] = "".join(sorted(lines))
    return expected


class Sorting:
    """Each run has a new folder. Removing the last one would slow some file systems for it."""

    def __init__(self, folder, count):
        self.first_result = None  # the seconds until one was delivered, in the last run
        self._folder = folder / f"sorting-{count}"
        self._expected = make_files(self._folder, count)
        (self._folder / "job.jdl").write_text(JDL)

    def _new_site(self):
        site = ScratchSite(self._folder)
        site.options["cwd"] = self._folder
        (out := site.folder / "out").mkdir()
        os.sync()
        return site, out

    def in_place(self):
        _, out = self._new_site()
        command = ["xargs", "-P2", "-I{}", "/usr/bin/sort", "-o", f"{out}/{{}}", "in/{}"]
        seconds = timed(command, input="\n".join(self._expected).encode(), cwd=self._folder)
        assert {each.name: each.read_text() for each in out.iterdir()} == self._expected
        return seconds

    def in_sandboxes(self):
        site, out = self._new_site()
        start = time.perf_counter()
        with site.start("gk-run", "--output", out, "job.jdl") as run:
            while run.poll() is None and not (out / "0").exists():
                time.sleep(0.05)
            self.first_result = time.perf_counter() - start
        seconds = time.perf_counter() - start
        assert run.returncode == 0
        for at, text in enumerate(self._expected.values()):
            assert (out / f"{at}/sorted").read_text() == text
        return seconds

    def remove(self):
        shutil.rmtree(self._folder)
