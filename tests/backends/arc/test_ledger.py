"""The agent's record of its ARC jobs, after a kill."""

import os

from sites import write

from gridkit.backends.arc.ledger import ArcJob, Ledger


def test_the_next_agent_removes_a_record_that_was_half_written(tmp_path):
    Ledger(str(tmp_path / "jobs")).add(ArcJob(name="gk-s-1", bundle="1", asked=1.0))
    (key,) = os.listdir(tmp_path / "jobs")
    write(tmp_path / f"jobs/.{key}.9aaf36910e56.tmp", '{"name": ')
    assert [job.name for job in Ledger(str(tmp_path / "jobs")).jobs()] == ["gk-s-1"]
    assert os.listdir(tmp_path / "jobs") == [key]
