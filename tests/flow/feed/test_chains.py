"""Jobs that are submitted with --after."""

import os

import pytest
from sites import Background, drain, lines_in, shell_job, status, submit
from support import PATIENCE, wait_until

from gridkit.flow.feed import chains
from gridkit.flow.site import Site


def step(name, tmp_path, *options):
    body = f"[ ! -e {tmp_path}/{name}.breaks ] && echo {name} >> {tmp_path}/order"
    return submit(*options, shell_job(body, name=name))


@pytest.mark.slow
def test_a_job_starts_when_those_before_it_are_done(gk, tmp_path):
    a, b = step("a", tmp_path), step("b", tmp_path)
    c = step("c", tmp_path, "--after", a, "--after", b, "--priority", "9")
    gk("gk-hold", b)
    drain(status=1)
    reason = f"it waits for {b} to end well; no dispatcher is running; start gk-dispatch"
    assert (status(c)["state"], status(c)["reason"]) == ("queued", reason)
    gk("gk-erase", a)
    gk("gk-hold", c), gk("gk-release", c)
    drain(status=1)
    gk("gk-release", b)
    drain()
    assert lines_in("order") == ["a", "b", "c"]


@pytest.mark.slow
def test_a_chain_fails_with_its_first_job_and_can_be_taken_up(gk, tmp_path):
    (tmp_path / "a.breaks").touch()
    a = step("a", tmp_path)
    b = step("b", tmp_path, "--after", a)
    c = step("c", tmp_path, "--after", b)
    drain(status=1)
    assert f"after {b}, which has failed" in status(c)["reason"]
    assert status(b)["state"] == status(c)["state"] == "failed"
    (tmp_path / "a.breaks").unlink()
    gk("gk-retry", a)
    gk("gk-retry", b, c)
    drain()
    assert lines_in("order") == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "how"), [("gk-cancel", "cancelled"), ("gk-erase", "erased")])
def test_it_fails_if_the_other_is_cancelled_or_erased(gk, tmp_path, command, how):
    a = step("a", tmp_path)
    b = step("b", tmp_path, "--after", a)
    gk(command, a)
    drain(status=1)
    assert status(b)["state"] == "failed"
    assert f"which was {how}" in status(b)["reason"]
    assert not lines_in("order")


@pytest.mark.slow
def test_gk_run_says_what_it_waits_for(tmp_path):
    a = step("a", tmp_path)
    with Background("gk-run", "--after", a, "--", "cat", "order") as run:
        assert f"it waits for {a} to end well" in run.process.stderr.readline()
        drain()
        assert run.process.stdout.read() == "a\n"
        assert run.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("erases", [False, True])
def test_it_starts_only_once_gk_run_has_delivered(gk, tmp_path, erases):
    body = f"until [ -e {tmp_path}/go ]; do sleep 0.01; done; echo whole"
    a = gk("gk-run", "--detach", "--output", "out", *["--erase"] * erases, shell_job(body))
    b = submit("--after", a.stdout.strip(), "--", "cat", "out/index.csv")
    (tmp_path / "go").touch()
    site = Site()
    wait_until(lambda: chains.follow(site) or not site.look_up(b).stop)
    assert (site.look_up(b).stop, os.path.exists("out/index.csv")) == (None, True)
    gk("gk-wait", a.stdout.strip())


@pytest.mark.slow
def test_it_waits_for_gk_output_if_gk_run_did_not_deliver_all(gk, tmp_path):
    (tmp_path / "a.breaks").touch()
    body = f"[ ! -e {tmp_path}/a.breaks ] && echo whole"
    gk("gk-run", "--name", "a", "--output", "out", shell_job(body), status=1)
    (tmp_path / "a.breaks").unlink()
    gk("gk-retry", "a")
    b = submit("--after", "a", "--", "sh", "-c", "cat $(find again -name stdout)")
    drain(status=None)
    assert "to be delivered, by its gk-run or else by gk-output" in status(b)["reason"]
    gk("gk-output", "--dir", "again", "a")
    drain()
    assert gk("gk-output", "--stdout", b).stdout == "whole\n"


@pytest.mark.parametrize("values", [["x"], ["x", "y"]])
def test_a_resume_knows_a_file_of_the_earlier_job_for_an_input(gk, tmp_path, values):
    a = submit("--", "sh", "-c", "echo old > data; sleep 0.05")
    command = ["--each", *values, "--", "sh", "-c", "cat data; : {}"]
    with Background("gk-run", "--after", a, *command) as run:
        assert f"it waits for {a}" in run.process.stderr.readline()
        drain(status=None)
        assert run.process.wait(PATIENCE) == 0
    (tmp_path / "data").write_text("newer\n")
    assert gk("gk-run", "--resume", *command).stdout == "newer\n" * len(values)


@pytest.mark.slow
def test_a_resume_reuses_nothing_that_the_earlier_job_may_yet_outdate(gk, tmp_path):
    (tmp_path / "data").write_text("old\n")
    gk("gk-run", "--", "cat", "data")
    a = submit("--", "sh", "-c", "echo newer > data")
    resume = ["gk-run", "--resume", "--after", a, "--", "cat", "data"]
    refused = gk(*resume, status=75)
    assert (refused.stdout, f"run gk-wait {a} first" in refused.stderr) == ("", True)
    drain()
    assert gk(*resume).stdout == "newer\n"


@pytest.mark.slow
@pytest.mark.parametrize("retry", ["gk-retry", "gk-retry --cancelled"])
def test_a_resume_after_a_job_that_ended_badly_says_to_retry_that(gk, tmp_path, retry):
    (tmp_path / "data").write_text("old\n")
    gk("gk-run", "--", "cat", "data")
    a = submit("--", "sh", "-c", "test -e mended && echo newer > data")
    if retry == "gk-retry":
        drain(status=1)
    else:
        gk("gk-cancel", a)
    resume = ["gk-run", "--resume", "--after", a, "--", "cat", "data"]
    said = gk(*resume, status=1).stderr
    assert f"run {retry} {a} " in said and "gk-wait" not in said
    (tmp_path / "mended").touch()
    gk(*retry.split(), a)
    drain()
    assert gk(*resume).stdout == "newer\n"
