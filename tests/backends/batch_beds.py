"""Beds for the CEs of any batch system: on stand-ins for its commands, or on a real cluster.

A bed_KIND.py that names its STAND_INS also goes through batch/test_every_system.py.
"""

import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

from backends.beds import Bed
from servers.batch_standins import CANCELLED
from servers.namespace import PYTHON, USERS
from sites import processes_of
from support import HANG_SECONDS

QUICK = ("--poll", 1, "--shared-delay", 1)


class BatchBed(Bed):
    kind: str
    ce_options = ()

    def leftovers(self):
        """The agent removes what is in the shared folder, and then leaves."""
        self.await_agents()
        kept = (path for name in ("bundles", "inputs") for path in self.shared.glob(f"*/{name}/*"))
        return [*kept, *(self.home / "bundles").iterdir()]

    def kill_agents(self):
        for pid, command in processes_of(self.home).items():
            if "batch.agent" in command or "arc.agent" in command:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def words_to_add(self, name):
        return ["add", name, "--backend", self.kind, "--shared", self.shared, *self.ce_options]

    def add(self, name, *options, status=0):
        return self.run("gk-admin", "ce", *self.words_to_add(name), *QUICK, *options, status=status)

    def close(self):
        assert not any(log.read_text() for log in self.home.glob(f"ces/{self.kind}/*/log"))


class StandInBed(BatchBed):
    """`stand_ins` is a subclass of BatchStandIns, and `cluster` is its instance."""

    def __init__(self, stand_ins, **settings):
        super().__init__()
        self.kind = stand_ins.KIND
        self.shared = self.folder / "shared"
        self.cluster = stand_ins(self.folder / self.kind)
        self.cluster.install(bells=str(self.home / "bells"), **settings)
        self.ce_options = ("--commands", self.cluster.folder, *stand_ins.CE_OPTIONS)

    def close(self):
        self.cluster.set(fault="")
        for job in self.cluster.jobs():
            self.cluster.end(job, CANCELLED)
        super().close()


class RealBed(BatchBed):
    """The site is alice's, who is not root. The shared folder is another file system.

    `cluster` is a Namespace, and `programs` is what its `install_gridkit` gave.
    """

    def __init__(self, cluster, programs):
        self.cluster, self.bin = cluster, programs
        self.folder = Path(tempfile.mkdtemp(dir=cluster.home("alice")))
        self.shared = Path(tempfile.mkdtemp(prefix="gk-shared-", dir="/dev/shm"))
        self.home = self.folder / "home"
        for folder in (self.folder, self.shared):
            os.chown(folder, USERS["alice"], USERS["alice"])
        self.environment = {"GRIDKIT_HOME": str(self.home)}

    def empty_cluster(self):
        """Cancel every job, and wait until they have gone."""
        raise NotImplementedError

    def run(self, name, *args, status=0):
        words = (PYTHON, self.bin / name, *args)
        done = self.cluster.run(
            *words,
            user="alice",
            cwd=self.folder,
            env=self.environment,
            status=status,
            timeout=HANG_SECONDS,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def close(self):
        self.kill_agents()
        self.empty_cluster()
        shutil.rmtree(self.shared)
        super().close()


def with_a_ce(bed, *options):
    """The body of a function in BEDS."""
    bed.add("ce", *options)
    yield bed
    bed.close()
