"""CEs over ssh: Slurm's stand-ins behind a stand-in ssh, and a workstation behind a real sshd."""

import atexit
import os
import tempfile
from functools import cache
from pathlib import Path

import pytest
from backends.batch_beds import QUICK
from backends.beds import Bed
from servers.namespace import PYTHON, USERS
from servers.slurm_standins import StandIns
from servers.ssh_host import SshHost
from servers.ssh_standin import StandInSsh
from support import HANG_SECONDS


class FarBed(Bed):
    def leftovers(self):
        self.await_agents()
        kept = (path for name in ("bundles", "inputs") for path in self.shared.glob(f"*/{name}/*"))
        return [*kept, *(self.home / "bundles").iterdir()]

    def close(self):
        said = "".join(log.read_text() for log in self.home.glob("ces/*/*/log"))
        assert not said, said


class StandInBed(FarBed):
    """The far host's PATH has Slurm's commands, and ours does not."""

    def __init__(self, monkeypatch, **settings):
        super().__init__()
        self.slurm = StandIns(self.folder / "slurm").install(bells=str(self.home / "bells"))
        path = f"{self.slurm.folder}:/usr/bin:/bin"
        self.ssh = StandInSsh(self.folder / "ssh").install(**{"path": path, **settings})
        self.shared = Path(self.ssh.home("far"), "gridkit-shared")
        monkeypatch.setenv("GRIDKIT_SSH", self.ssh.command)

    def add(self, name, *options, ssh="far", status=0):
        words = ("ce", "add", name, "--backend", "slurm", "--ssh", ssh, *QUICK, *options)
        return self.run("gk-admin", *words, status=status)

    def close(self):
        for job in self.slurm.jobs():
            self.slurm.end(job, "CANCELLED")
        super().close()


@cache
def _host():
    host = SshHost()
    atexit.register(host.close)
    return host


class RealBed(FarBed):
    """The site is in alice's home, which is closed to bob. `folder` is open to both."""

    def __init__(self):
        self.host = _host()
        self.bin = self.host.bin
        self.folder = Path(tempfile.mkdtemp(dir=self.host.folder))
        self.folder.chmod(0o777)
        os.chown(self.folder, USERS["alice"], USERS["alice"])
        self.home = self.host.home("alice") / self.folder.name
        self.shared = self.host.home("bob") / self.folder.name

    def run(self, name, *args, status=0):
        words, variables = (PYTHON, self.bin / name, *args), {"GRIDKIT_HOME": str(self.home)}
        done = self.host.run(
            *words,
            user="alice",
            cwd=self.folder,
            env=variables,
            status=status,
            timeout=HANG_SECONDS,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def add(self, name, *options, ssh="far", status=0):
        words = ("ce", "add", name, "--ssh", ssh, "--shared", self.shared.name, *options)
        done = self.run("gk-admin", *words, status=status)
        self.run("gk-admin", "ce", "remove", "local", status=None)
        return done


def _with_a_ce(bed):
    bed.add("ce")
    yield bed
    bed.close()


def slurm_over_stand_in_ssh(request):
    yield from _with_a_ce(StandInBed(request.getfixturevalue("monkeypatch")))


def real_sshd(request):
    yield from _with_a_ce(RealBed())


BEDS = [
    pytest.param(slurm_over_stand_in_ssh, marks=pytest.mark.slow),
    pytest.param(real_sshd, marks=pytest.mark.ssh),
]
