"""Slurm: stand-ins for its commands, and a real cluster whose shared folder is another file system."""

import atexit
import contextlib
import os
import shutil
import signal
import tempfile
from functools import cache
from pathlib import Path

import pytest
from backends.beds import Bed
from servers.namespace import PYTHON, USERS
from servers.slurm import Slurm
from servers.slurm_standins import StandIns
from sites import processes_of, script
from support import wait_until

from gridkit.base.unix.locks import is_locked

QUICK = ("--poll", 1, "--shared-delay", 1)

_SETTINGS = """
MaxArraySize=4
MessageTimeout=2
KillWait=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=task=1
TaskProlog=$D/task-prolog
"""
_PARTITIONS = """
PartitionName=one Nodes=wn1 Default=YES MaxTime=2-00:00:00 DefaultTime=60
PartitionName=two Nodes=wn2 MaxTime=INFINITE
PartitionName=urgent Nodes=wn1 PriorityTier=2
"""


class SlurmBed(Bed):
    def leftovers(self):
        """The agent removes what is in the shared folder, and then leaves."""
        wait_until(lambda: not any(map(is_locked, self.home.glob("ces/slurm/*/lock"))), 60)
        kept = (path for name in ("bundles", "inputs") for path in self.shared.glob(f"*/{name}/*"))
        return [*kept, *(self.home / "bundles").iterdir()]

    def kill_agents(self):
        for pid, command in processes_of(self.home).items():
            if "batch.agent" in command:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def add(self, name, *options, status=0):
        words = ("ce", "add", name, "--backend", "slurm", "--shared", self.shared, *QUICK)
        return self.run("gk-admin", *words, *options, status=status)


class StandInBed(SlurmBed):
    def __init__(self, **settings):
        super().__init__()
        self.home, self.shared = Path(os.environ["GRIDKIT_HOME"]), self.folder / "shared"
        self.slurm = StandIns(self.folder / "slurm")
        self.slurm.install(bells=str(self.home / "bells"), **settings)

    def add(self, name, *options, status=0):
        return super().add(name, "--commands", self.slurm.folder, *options, status=status)

    def close(self):
        self.slurm.set(fault="")
        for job in self.slurm.jobs():
            self.slurm.end(job, "CANCELLED")
        assert not any(log.read_text() for log in self.home.glob("ces/slurm/*/log"))


@cache
def _cluster():
    slurm = Slurm(_SETTINGS, partitions=_PARTITIONS)
    atexit.register(slurm.close)
    (slurm.folder / "machine").mkdir()
    script(slurm.folder / "task-prolog", f"echo export MACHINEFEATURES={slurm.folder}/machine")
    return slurm, slurm.install_gridkit()


class RealBed(SlurmBed):
    """The site is alice's, who is not root."""

    def __init__(self, slurm=None):
        self.slurm, self.bin = (slurm, slurm.install_gridkit()) if slurm else _cluster()
        self.folder = Path(tempfile.mkdtemp(dir=self.slurm.home("alice")))
        self.shared = Path(tempfile.mkdtemp(prefix="gk-shared-", dir="/dev/shm"))
        self.home = self.folder / "home"
        for folder in (self.folder, self.shared):
            os.chown(folder, USERS["alice"], USERS["alice"])
        self.environment = {"GRIDKIT_HOME": str(self.home)}

    def run(self, name, *args, status=0):
        words = (PYTHON, self.bin / name, *args)
        done = self.slurm.run(
            *words, user="alice", cwd=self.folder, env=self.environment, status=status, timeout=90
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def close(self):
        self.kill_agents()
        for user in USERS:
            self.slurm.run("scancel", f"--user={user}")
        self.slurm.wait_for(lambda: not self.slurm.run("squeue", "-h").stdout, 20)
        shutil.rmtree(self.shared)
        said = "".join(log.read_text() for log in self.home.glob("ces/slurm/*/log"))
        assert not said, said


def _with_a_ce(bed):
    bed.add("ce")
    yield bed
    bed.close()


def slurm_stand_ins(request):
    yield from _with_a_ce(StandInBed())


def real_slurm(request):
    yield from _with_a_ce(RealBed())


BEDS = [slurm_stand_ins, pytest.param(real_slurm, marks=pytest.mark.slurm)]
