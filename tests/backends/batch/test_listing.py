"""Which of a batch system's jobs is which bundle's."""

import subprocess
from itertools import permutations
from types import SimpleNamespace

import pytest

from gridkit.backends.batch.agent import listing
from gridkit.backends.batch.agent.job_request import request_for
from gridkit.backends.batch.agent_folder import BatchSubmission
from gridkit.backends.batch.place import SharedPaths
from gridkit.backends.batch.scheduler import ACTIVE, ENDED, HELD, ListedJob
from gridkit.backends.batch.systems.slurm import Slurm
from gridkit.backends.batch.workstation.scheduler import Workstation
from gridkit.base.unix.programs import ProgramFailed


def job(name="gk-s-10", state=ACTIVE, indexes=(), number="7"):
    fields = {"status": "", "reason": "", "node": "", "cores": 1}
    return ListedJob(id=number, indexes=indexes, name=name, state=state, **fields)


@pytest.mark.parametrize("spans", [[range(1_000_001)], [range(600_000)] * 2])
def test_a_listing_of_more_elements_than_there_can_be_is_not_unfolded(spans):
    with pytest.raises(ProgramFailed, match="more than 1,000,000"):
        listing.by_bundle([job(indexes=[each]) for each in spans], "gk-s-")


def test_figures_of_any_size_are_no_verdict():
    with pytest.raises(ProgramFailed):
        listing.by_bundle([job(indexes=[range(10**30)])], "gk-s-")
    assert listing.by_bundle([job(name=f"gk-s-{'1' * 5000}")], "gk-s-") == {}
    with pytest.raises(ProgramFailed):
        Slurm(lambda *_, **__: f"grid|PENDING|1|0-{10**30}|x", str).crowd("gk-s-")


def test_of_two_jobs_for_one_bundle_the_one_that_runs_is_followed():
    for states in permutations([ACTIVE, HELD, ENDED]):
        ours = listing.by_bundle([job(state=each) for each in states], "gk-s-")
        assert ours["10"][0].state == ACTIVE


@pytest.mark.parametrize(("name", "found"), [("gk-s-10", ["10"]), ("gk-s-3", []), ("thesis", [])])
def test_the_record_of_an_older_job_with_the_same_id_ends_nothing(name, found):
    system = SimpleNamespace(history=lambda ids: [job(name, ENDED)])
    assert list(listing.on_record(system, {"7": "10"}, "gk-s-")) == found


def test_a_job_takes_no_start_or_cores_from_the_logins_variables(tmp_path):
    (python := tmp_path / "python").write_text('#!/bin/sh\necho "$GRIDKIT_JOB_CORES" "$5"\n')
    python.chmod(0o755)
    asked = BatchSubmission(ce="ce", options={"shared_delay": 0, "python": str(python)}, cpus=2)
    shared = SharedPaths(str(tmp_path), "s")
    bundle = SimpleNamespace(submission=asked, shared=shared, number="10", shared_path="")
    script = request_for([bundle], Workstation(None, None), "gk-s-").script
    variables = {"start": "here", "cores": "64", "PATH": "/usr/bin:/bin"}
    cores, start = subprocess.check_output(["sh", "-c", script], env=variables).split()[-2:]
    assert cores == b"2" and start.isdigit()
