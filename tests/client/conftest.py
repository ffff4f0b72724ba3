import os
import shlex
import sys

import minishell
import pytest
from support import run_command

from gridkit.state.store import Store
from gridkit.state.tables import registry


class Broker:
    """A site that the scientist ana reaches through the stand-in for ssh."""

    def __init__(self, folder, name):
        self.home = folder / name
        self.address = f"ana@{name}"
        with Store(str(self.home)) as store:
            registry.add(store, registry.Scientist, "ana", vos="atlas")
            registry.grant(store, "ana", "default")
            for app in ("echo", "cat"):
                registry.install(store, registry.APP, "default", app, f"/bin/{app}")
        store.close()

    def run(self, name, *args, **options):
        return run_command(name, *args, env={"GRIDKIT_HOME": str(self.home)}, **options)

    def fail(self, *faults):
        """For the next connections: "down 0", or a cut after so many bytes "up N" or "back N"."""
        self.home.with_suffix(".cuts").write_text("".join(f"{each}\n" for each in faults))

    def requests(self):
        log = self.home.with_suffix(".connections")
        return log.read_text().splitlines() if log.exists() else []

    def job_ids(self):
        names = (name for part in ("new", "admitted") for name in self.home.glob(f"spool/{part}/*"))
        return [f"{name.name[:22]}@{self.address}" for name in names]


@pytest.fixture
def brokers(gk, tmp_path_factory, monkeypatch):
    """Two of them. The first is configured."""
    folder = tmp_path_factory.mktemp("brokers")
    monkeypatch.setenv("BROKERS", os.fspath(folder))
    monkeypatch.setenv("GRIDKIT_SSH", shlex.join([sys.executable, "-S", minishell.__file__]))
    monkeypatch.setenv("GRIDKIT_BROKER", "ana@one")
    return Broker(folder, "one"), Broker(folder, "two")
