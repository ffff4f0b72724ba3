"""A worker node in a folder: its settings, its installed hooks, and stand-ins for what they ask."""

import os
import subprocess
import sys

from sites import script, write
from support import ROOT

HOST = os.uname().nodename


def features(folder, **keys):
    folder.mkdir(parents=True, exist_ok=True)
    for key, value in keys.items():
        write(folder / key, f"{value}\n")
    return str(folder)


def keys_in(folder):
    return {path.name: path.read_text().removesuffix("\n") for path in folder.iterdir()}


def shown(text):
    """The keys that SHOW printed."""
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


SHOW = '(cd "$JOBFEATURES" && grep . *)'


class Node:
    """Its cores score 10 each. Its hooks find only the programs given to `answer`."""

    def __init__(self, folder, python=sys.executable, commands=ROOT / "bin", path=None):
        self.folder = folder
        self.jobs = folder / (f"jobs-{os.geteuid()}" if os.geteuid() else "jobs")
        self.machine = features(folder / "machine", hs06=80, total_cpu=8)
        self._path = path or folder / "programs"
        self._command = f"{python} -I {commands}/gk-jobfeatures hook --config {folder}/node.conf"
        self.configure()

    def configure(self, more=""):
        text = f"[jobs]\nfolder = {self.folder}/jobs\nmachinefeatures = {self.machine}\n"
        write(self.folder / "node.conf", f"{text}path = {self._path}\n{more}\n")

    def install(self, name):
        """One of the shipped hooks, with this node's paths, logging on standard error."""
        text = (ROOT / "conf/hooks" / name).read_text()
        shipped = "/usr/bin/python3 -I /usr/bin/gk-jobfeatures hook --syslog"
        assert shipped in text
        return write(self.folder / name, text.replace(shipped, self._command), executable=True)

    def answer(self, program, text):
        """The program prints this, and notes its arguments in PROGRAM.asked."""
        place = self.folder / "programs" / program
        script(place, f'echo "$*" >> {place}.asked; exec /bin/cat {place}.answer')
        place.with_suffix(".answer").write_text(text)

    def run(self, name, *arguments, stdin="", **environment):
        """Run a hook with no variables but these. It must exit 0."""
        return subprocess.run(
            [self.install(name), *map(str, arguments)],
            env={name: str(value) for name, value in environment.items()},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=30,
            check=True,
        )

    def keys(self, job):
        return keys_in(self.jobs / job)
