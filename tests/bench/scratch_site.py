"""A throwaway site for a benchmark, driven through its commands."""

import json
import os
import subprocess
import time

from harness import gridkit, timed


class ScratchSite:
    def __init__(self, folder):
        self.folder = folder / f"site-{os.urandom(4).hex()}"
        self.folder.mkdir()
        self.home = self.folder / "home"
        self.options = {"cwd": self.folder, "env": {**os.environ, "GRIDKIT_HOME": str(self.home)}}
        self.run("gk-admin", "ce", "set", "local", "--slots", 2)

    def write(self, name, text, mode=0o644):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(mode)
        return self.folder / name

    def run(self, name, *args):
        return subprocess.check_output(gridkit(name, *args), text=True, **self.options).strip()

    def timed(self, name, *args):
        return timed(gridkit(name, *args), **self.options)

    def start(self, name, *args):
        return subprocess.Popen(gridkit(name, *args), stdout=subprocess.DEVNULL, **self.options)

    def measured(self, name, *args):
        """Seconds and peak megabytes."""
        start = time.perf_counter()
        process = self.start(name, *args)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0
        return time.perf_counter() - start, usage.ru_maxrss / 1024

    def status(self, job):
        return json.loads(self.run("gk-status", "--json", job))

    def install(self, maker, least=1000, most=10_000):
        """A subproject lab, with the app /bin/true and this script."""
        self.run("gk-admin", "subproject", "add", "lab", "--min", least, "--max", most)
        self.run("gk-admin", "app", "add", "lab", "app", "/bin/true")
        script = self.write("make.sh", f"#!/bin/sh\n{maker}\n", 0o755)
        self.run("gk-admin", "script", "add", "lab", "make", script)

    def campaign(self, workunits):
        text = f"proyecto=lab\nscript=make\nnwus={workunits}\n"
        return self.run("gk-submit", self.write("job.txt", text))
