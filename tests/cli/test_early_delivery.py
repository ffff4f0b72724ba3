"""gk-run delivers what is done while the rest runs, and writes a large job's record meanwhile."""

import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from sites import Background, lines_in, shell_job, status, submit, tree, write
from support import PATIENCE, wait_until

from gridkit.cli.resume.content import _read_file
from gridkit.cli.resume.record import Header, write_record
from gridkit.cli.resume.run import _FEWEST_FOR_A_HELPER
from gridkit.cli.run import early
from gridkit.flow.reports import output

RUN = ("gk-run", "--slots", "1", "--output", "out")
ALL = {
    f"{at}/{name}": f"{at}\n" * (name == "stdout") for at in "012" for name in ("stdout", "stderr")
}


def gated_job(more=""):
    gate = f"[ $1 != 2 ] || until [ -e {os.getcwd()}/go ]; do sleep 0.05; done"
    return shell_job(f"{gate}; echo $1", f'Parameters = 3; Arguments = "_PARAM_"; {more}')


@pytest.mark.slow
def test_results_come_before_the_end_and_again_if_they_were_removed():
    with Background(*RUN, gated_job()) as run:
        wait_until(Path("out/1").exists)
        assert lines_in("out/0/stdout") == ["0"]
        shutil.rmtree("out/0")
        Path("go").touch()
        assert run.process.wait(PATIENCE) == 0
    assert Path("out/index.csv").exists()
    assert tree("out") == ALL


@pytest.mark.slow
def test_a_resume_reuses_what_a_killed_run_had_delivered(gk):
    with Background(*RUN, job := gated_job()) as run:
        wait_until(Path("out/1").exists)
        run.stop(signal.SIGKILL)
    Path("go").touch()
    assert "reused 0" not in gk(*RUN, "--resume", job).stderr
    assert tree("out") == ALL


@pytest.mark.slow
def test_named_folders_that_a_killed_run_had_delivered_count_as_earlier_results(gk):
    with Background(*RUN, gated_job('OutputName = "old_PARAM_";')) as run:
        wait_until(Path("out/old1").exists)
        run.stop(signal.SIGKILL)
    Path("go").touch()
    job = gated_job('OutputName = "new_PARAM_";')
    assert "holds earlier results" in gk(*RUN, job, status=2).stderr
    gk(*RUN, "--force", job)
    assert tree("out") == {f"new{path}": text for path, text in ALL.items()}


def test_a_step_does_not_read_the_rows_of_reused_results(monkeypatch):
    job, starts = SimpleNamespace(done=900, unfinished=1, ended=None), []
    monkeypatch.setattr(early, "_SECONDS", -1)
    monkeypatch.setattr(output, "results", lambda _site, _job, at, **_: starts.append(at) or ())
    early.EarlyDelivery("out", range(900)).step(SimpleNamespace(look_up=lambda _: job), "id")
    assert starts == [900]


@pytest.mark.slow
def test_a_record_that_was_written_beside_the_job_serves_a_resume(gk):
    for at in range(_FEWEST_FOR_A_HELPER):
        write(f"in/{at}", f"{at}\n")
    job = write("job.jdl", 'Executable = "/bin/cat"; Arguments = "_PARAM_"; ForEach = "in/*";')
    gk("gk-run", "--output", "out", job)
    write("in/7", "changed\n")
    assert "running 1: 1 new or changed" in gk("gk-run", "--resume", "--output", "out", job).stderr
    printed = [lines_in(f"out/{at}/stdout") for at in range(_FEWEST_FOR_A_HELPER)]
    assert printed == [lines_in(f"in/{at}") for at in range(_FEWEST_FOR_A_HELPER)]


@pytest.mark.slow
def test_a_resume_ends_a_job_whose_record_was_never_completed(gk):
    job = write("job.jdl", 'Executable = "/bin/true"; Parameters = 2;')
    os.makedirs("out/.gridkit")
    write_record("out/.gridkit/run", Header(job=(killed := submit(job)), total=0), ())
    assert "reused 0 of" in gk("gk-run", "--resume", "--output", "out", job).stderr
    assert status(killed)["state"] == "cancelled"
    assert len(lines_in("out/index.csv")) == 3


def test_an_input_that_changed_after_it_was_listed_matches_no_later_run():
    path = str(write("input", "text"))
    changed_at = os.stat(path).st_ctime_ns
    assert _read_file(path, changed_at) == _read_file(path)
    assert _read_file(path, changed_at - 1) not in (_read_file(path), _read_file(path, 0))
