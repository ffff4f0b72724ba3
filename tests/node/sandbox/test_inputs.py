"""A workunit's inputs are real files of its own."""

import os
import signal
from pathlib import Path

import pytest
from sites import assert_nothing_left, drain, lines_in, shell_job, stdout_of, submit, tree, write
from support import wait_until

from gridkit.node.sandbox import large_inputs


def test_each_workunit_changes_its_own_copy(gk, home):
    write("in.dat", "data\n")
    write("case/deep/state", "0\n")
    body = """stat -c '%F %a %h' in.dat case/deep/state; echo $1 | tee -a in.dat >> case/deep/state
        gzip in.dat; zcat in.dat.gz; cat case/deep/*; touch case/deep/more"""
    more = 'InputSandbox = {"job.sh", "in.dat", "case"}; Arguments = "_PARAM_"; Parameters = 12;'
    gk("gk-run", "--slots", 1, "--output", "out", shell_job(body, more))
    for at in map(str, range(12)):
        assert lines_in(f"out/{at}/stdout") == [*["regular file 644 1"] * 2, "data", at, "0", at]
    assert_nothing_left(home)


def test_an_inputs_mode_does_not_depend_on_the_nodes_umask(gk):
    write("case/state", "0\n")
    job = submit(shell_job("stat -c %a case case/state", 'InputSandbox = {"job.sh", "case"};'))
    gk("gk-feed", "--once")
    umask = os.umask(0o077)
    try:
        drain()
    finally:
        os.umask(umask)
    assert stdout_of(job).split() == ["755", "644"]


def test_an_input_that_is_also_an_output_is_not_changed_by_the_next_workunit(gk):
    write("log", "start\n")
    more = 'InputSandbox = {"job.sh", "log"}; OutputSandbox = "log"; Parameters = 8;'
    job = shell_job("[ $((GRIDKIT_INDEX % 2)) = 0 ] || echo more >> log", more)
    gk("gk-run", "--slots", 1, "--output", "out", job)
    logs = [Path(f"out/{at}/log").read_text() for at in range(8)]
    assert logs == ["start\n", "start\nmore\n"] * 4


def test_a_stored_input_that_is_gone_holds_the_job_until_it_is_released(gk, home):
    write("in.dat", "data\n")
    job = submit(shell_job("cat in.dat", 'InputSandbox = {"job.sh", "in.dat"}; Parameters = 2;'))
    gk("gk-feed", "--once")
    os.unlink(home / "jobs" / job / "unpacked/files/in.dat")
    assert "the stored input in.dat is gone" in drain(status=1).stderr
    gk("gk-release", job)
    drain()
    assert stdout_of(job) == "data\ndata\n"


@pytest.mark.slow
def test_one_large_input_serves_the_node_until_somebody_writes_to_it(gk, home):
    with open("big", "wb") as file:
        file.write(b"good")
        file.truncate(large_inputs.LARGE + 1)
    body = """
        if [ $1 = 4 ]; then
            touch -r big time; chmod u+w big; printf evil | dd of=big conv=notrunc status=none
            touch -r time big; chmod u-w big
        fi
        head -c 4 big; stat -c ' %F %i %a' big"""
    more = """InputSandbox = {"job.sh", "big"}; OutputSandbox = {}; MaxRunning = 1;
        Arguments = "_PARAM_"; Parameters = 7;"""
    gk("gk-run", "--output", "out", shell_job(body, more))
    seen = [tree(f"out/{at}")["stdout"].split() for at in range(7)]
    if seen[0][-1] == "644":
        pytest.skip("this file system clones, so nothing is shared")
    assert [each[:3] for each in seen] == [
        ["evil" if at == 4 else "good", "regular", "file"] for at in range(7)
    ]
    assert len({each[3] for each in seen[:4]}) == 1
    assert [each[4] for each in seen] == ["444"] * 5 + ["644"] * 2
    wait_until(lambda: not list(home.glob("ces/*/gridkit-*")))


@pytest.fixture
def sharing(tmp_path):
    """Makes runners' views of one cache, each with a link to a stored input."""
    source = write("files/big", "good")
    source.chmod(0o444)
    before = signal.getsignal(signal.SIGIO)

    def runner(name):
        large = large_inputs.LargeInputs(f"{tmp_path}/cache", f"{tmp_path}/files")
        return large, large.link(str(source), name)

    yield runner
    signal.signal(signal.SIGIO, before)


def test_every_runner_learns_that_a_large_input_is_about_to_be_written(sharing):
    (one, _), (other, _) = sharing("a"), sharing("b")
    assert os.path.samefile("a", "b") and not one.take_changed()
    os.chmod("a", 0o644)
    with pytest.raises(BlockingIOError):
        os.open("a", os.O_WRONLY | os.O_NONBLOCK)
    os.chmod("a", 0o444)
    assert one.take_changed() and other.take_changed()
    assert not sharing("c")[1]


def test_a_large_input_that_changed_between_two_runners_is_not_used(sharing):
    sharing("a")[0].close()
    found = os.stat("a")
    wait_until(lambda: os.chmod("a", 0o644) or os.stat("a").st_ctime_ns > found.st_ctime_ns)
    Path("a").write_text("evil")
    os.utime("a", ns=(found.st_atime_ns, found.st_mtime_ns))
    os.chmod("a", 0o444)
    assert not sharing("b")[1]
