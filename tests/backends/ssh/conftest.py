import os
from pathlib import Path

import pytest
from servers.ssh_standin import StandInSsh

from gridkit.backends.batch.place import SharedPaths
from gridkit.backends.interface import BackendPaths
from gridkit.backends.ssh import login
from gridkit.backends.ssh.far_host import FarHost
from gridkit.backends.ssh.link import Link


class Far:
    """A far place behind the stand-in ssh, without an agent."""

    def __init__(self, monkeypatch, preamble="", **settings):
        self.ssh = StandInSsh(Path.cwd() / "ssh").install(**settings)
        monkeypatch.setenv("GRIDKIT_SSH", self.ssh.command)
        self.paths = SharedPaths(f"{self.ssh.home('far')}/shared", "site")
        self.options = {"ssh": "far", "preamble": preamble}
        self.place = self.another()

    def another(self):
        """As a new process would have it."""
        site = BackendPaths(common=f"{os.getcwd()}/ces/kind")
        return FarHost(Link(login.Login(site, self.options)))


@pytest.fixture
def far(monkeypatch):
    made = []
    monkeypatch.setitem(login._PAUSES, login.CUT, (0,))

    def make(**settings):
        made.append(Far(monkeypatch, **settings))
        return made[-1]

    yield make
    for each in made:
        each.place.link.close()
