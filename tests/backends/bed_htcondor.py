"""HTCondor: stand-ins for its commands, and a real pool with and without a shared folder."""

import atexit
import shutil
from functools import cache
from pathlib import Path

import pytest
from backends.batch_beds import BatchBed, StandInBed, with_a_ce
from servers.htcondor import Pool
from servers.htcondor_standins import CondorStandIns
from servers.namespace import PYTHON, Namespace
from support import HANG_SECONDS

_SETTINGS = """
MAX_JOBS_PER_SUBMISSION = 4
MACHINE_RESOURCE_GPUs = CUDA2, CUDA3
ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES=/CUDA//
USER_JOB_WRAPPER = /pool/wrapper
SUBMIT_REQUIREMENT_NAMES = Network Quiet
SUBMIT_REQUIREMENT_Quiet = Network =!= "slow" || StreamOut =!= true
SUBMIT_REQUIREMENT_Quiet_REASON = "stream_output is not allowed"
SUBMIT_REQUIREMENT_Network = Network =!= "none"
SUBMIT_REQUIREMENT_Network_REASON = "must name an interconnect"
"""


def _install_wrapper(pool):
    """A site's wrapper, which prints a line without its end."""
    pool.write("/pool/wrapper", '#!/bin/sh\nprintf welcome\nexec "$@"\n')
    pool.run("chmod", "755", "/pool/wrapper")


@cache
def _pool():
    namespace = Namespace("chroot")
    atexit.register(namespace.close)
    pool = Pool(namespace, _SETTINGS, _install_wrapper)
    return pool, pool.install_gridkit()


class PoolBed(BatchBed):
    """The site is alice's. Her home, with the site and its files, is hidden from jobs."""

    kind = "htcondor"

    def __init__(self, *, is_shared=False):
        self.pool, programs = _pool()
        self.bin = programs
        self.folder = Path(self.pool.make_folder(self.pool.shared, "alice"))
        self.home = Path(self.pool.make_folder(self.pool.homes / "alice", "alice"), "site")
        self.shared = self.folder / "shared" if is_shared else self.home / "ces/htcondor/files"
        self.ce_options = ("--shared", self.shared, "--transfer", "no") if is_shared else ()

    def words_to_add(self, name):
        return ["add", name, "--backend", self.kind, *self.ce_options]

    def on_a_node(self, program, folder):
        words = self.pool.words(program, cwd=folder)
        return self.pool.namespace.command(*words)

    def run(self, name, *args, status=0):
        words, environment = (PYTHON, self.bin / name, *args), {"GRIDKIT_HOME": str(self.home)}
        done = self.pool.run(
            *words,
            user="alice",
            cwd=self.folder,
            env=environment,
            status=status,
            timeout=HANG_SECONDS,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def close(self):
        self.kill_agents()
        self.pool.run("condor_rm", "-all", status=None)
        self.pool.namespace.wait_for(lambda: not self.pool.jobs("JobStatus"))
        super().close()
        shutil.rmtree(self.folder)


def htcondor_stand_ins(request):
    yield from with_a_ce(StandInBed(CondorStandIns))


def real_htcondor(request):
    yield from with_a_ce(PoolBed())


def real_htcondor_with_a_shared_folder(request):
    yield from with_a_ce(PoolBed(is_shared=True))


STAND_INS = [CondorStandIns]
BEDS = [
    pytest.param(htcondor_stand_ins, marks=pytest.mark.slow),
    pytest.param(real_htcondor, marks=pytest.mark.htcondor),
    pytest.param(real_htcondor_with_a_shared_folder, marks=pytest.mark.htcondor),
]
