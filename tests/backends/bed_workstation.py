"""A workstation, reached through a stand-in for ssh."""

from pathlib import Path

import pytest
from backends.beds import Bed
from servers.ssh_standin import StandInSsh
from sites import processes_of
from support import HANG_SECONDS, wait_until


class WorkstationBed(Bed):
    def __init__(self):
        super().__init__()
        self.ssh = StandInSsh(self.folder / "ssh").install()
        self.far = Path(self.ssh.home("box"))

    def leftovers(self):
        """The agent cleans up there and leaves, and so does all that ran on the workstation."""
        wait_until(lambda: not (processes_of(self.home) or processes_of(self.far)), HANG_SECONDS)
        patterns = ("*/*/bundles/*", "*/*/inputs/*", "*/workstation/*/waiting/*")
        kept = (path for pattern in patterns for path in self.far.glob(pattern))
        return [*kept, *(self.home / "bundles").iterdir()]


def workstation(request):
    bed = WorkstationBed()
    request.getfixturevalue("monkeypatch").setenv("GRIDKIT_SSH", bed.ssh.command)
    bed.run("gk-admin", "ce", "remove", "local")
    bed.run("gk-admin", "ce", "add", "ce", "--ssh", "box", "--slots", 2)
    yield bed
    assert not any(log.read_text() for log in bed.far.glob("*/workstation/*/log"))


BEDS = [pytest.param(workstation, marks=pytest.mark.slow)]
