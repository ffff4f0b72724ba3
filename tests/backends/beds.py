"""What the conformance suite needs of a CE under test."""

import json
import os
import re
from pathlib import Path

from sites import processes_of, script, write
from support import HANG_SECONDS, ROOT, run_command, wait_until

_AGENT = re.compile(r" gridkit\.backends\.\w+\.agent\b")
_SUBMIT_ALL = """
import sys
sys.path.insert(0, sys.argv[1])
from gridkit.cli.commands.jobs.submit import main
sys.exit(max(main([path]) for path in sys.argv[2:]))
"""


class Bed:
    """A site with one CE, named `ce`. Commands run in `folder`, which workunits can reach too."""

    bin = ROOT / "bin"
    runs_only_apps = False

    def __init__(self):
        self.folder, self.home = Path.cwd(), Path(os.environ["GRIDKIT_HOME"])

    def run(self, name, *args, status=0):
        return run_command(name, *args, status=status, timeout=HANG_SECONDS)

    def install_app(self, path):
        """Make the script at `path` the app `app` of the subproject `lab`."""
        self.run("gk-admin", "app", "add", "lab", "app", path)

    def leftovers(self):
        """Whatever the CE still keeps of jobs that have ended."""
        raise NotImplementedError

    def await_agents(self, named=""):
        """Until they have left. Their locks would not show one that has only just been started."""

        def any_left():
            lines = processes_of(self.home).values()
            return any(_AGENT.search(line) and named in line for line in lines)

        wait_until(lambda: not any_left(), HANG_SECONDS)

    def submit(self, body, more=""):
        """A job whose app is this shell script."""
        self.run("gk-admin", "subproject", "add", "lab")
        self.install_app(script(self.folder / "app.sh", body))
        jdl = write(self.folder / "job.jdl", f'Subproject = "lab"; Executable = "app"; {more}')
        return self.run("gk-submit", jdl).stdout.strip()

    def submit_all(self, paths):
        """The ids of a job for each JDL file. One process submits them all, to save time."""
        program = write(self.folder / "submit_all.py", _SUBMIT_ALL)
        return self.run(program, self.bin.parent, *paths).stdout.split()

    def drain(self, status=0):
        return self.run("gk-dispatch", "--drain", status=status)

    def cancel(self, job):
        """gk-cancel leaves the rest to a dispatcher once any call to the CE has been slow."""
        said = self.run("gk-cancel", job)
        if "stop when it answers" in said.stdout + said.stderr:
            self.drain(status=None)

    def status(self, job):
        return json.loads(self.run("gk-status", "--json", job).stdout)

    def passes_until(self, condition):
        """Run the site as cron would."""

        def after_a_pass():
            self.run("gk-feed", "--once")
            self.run("gk-dispatch", "--once")
            return condition()

        wait_until(after_a_pass, HANG_SECONDS)

    def output(self, job, status=0):
        """The text of each result file, by its path."""
        folder = self.folder / f"out-{job}"
        self.run("gk-output", "--dir", folder, job, status=status)
        files = (path for path in folder.glob("*/**/*") if path.is_file() and path.stat().st_size)
        return {"/".join(path.parts[-2:]): path.read_text() for path in files}
