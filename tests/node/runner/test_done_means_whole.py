"""A workunit is done only if its program and helpers ended well, within its limits."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sites import (
    admin,
    assert_nothing_left,
    drain,
    lines_in,
    records,
    shell_job,
    status,
    submit,
    tree,
    write,
)
from support import ROOT, wait_until

from gridkit.bundle.folder import BundleFolder, read_report
from gridkit.bundle.records import Manifest
from gridkit.node.runner.disk_watch import DiskWatch

# A runner that gives helpers little time, or has been told of a kill for want of memory.
IMPATIENT = "from gridkit.node.runner import helpers as h; h.HELPER_SECONDS = h.WRITING_SECONDS = 0"
MEMORY_KILL = (
    "import itertools, gridkit.node.usage as u; u.memory_kills = itertools.count().__next__"
)


def run_bundle(setting, *bodies, **fields):
    """The outcome of each bash script, from a runner that has run `setting` first."""
    folder = BundleFolder(os.path.abspath("bundle"))
    tasks = [{"index": at, "command": ["/bin/bash", "-c", each]} for at, each in enumerate(bodies)]
    shared = {"keeps_changes": True, **fields}
    variables = {"GRIDKIT_CPUS": "1", "UP": os.path.abspath("up")}
    folder.create(
        Manifest(shared=shared, tasks=tasks, variables=variables, input_folder="/", patience=600)
    )
    code = f"{setting}\nfrom gridkit.node.runner.runner import main; main([{folder.path!r}])"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, timeout=60)
    return [each for path in folder.report_paths() for each in read_report(path).outcomes]


def left_running(command):
    """A script that exits once a helper has run `command`, and gone to sleep."""
    return f"({command}; touch $UP; exec sleep 600) & until rm $UP 2> /dev/null; do sleep .01; done"


def test_a_helper_gets_time_to_finish(gk):
    script = "#!/bin/bash\nseq 50000 > >(sleep 0.2; gzip > r.gz)\n"
    write("job.sh", script, executable=True)
    job = write("job.jdl", 'Executable = "job.sh"; InputSandbox = "job.sh"; Parameters = 2;')
    assert gk("gk-run", "--output", "out", job).stderr == ""
    assert gzip.decompress(Path("out/1/r.gz").read_bytes()).split()[-1] == b"50000"


def test_what_is_left_running_is_ended_before_the_next_workunit_whatever_its_session():
    stray = f"setsid env -i sh -c 'echo $$ > {Path.cwd()}/pid; exec sleep 600' &"
    first, second = run_bundle(
        IMPATIENT,
        f"{stray} until [ -s {Path.cwd()}/pid ]; do sleep .01; done",
        f"! kill -0 $(cat {Path.cwd()}/pid)",
    )
    assert (first.verdict, first.cause) == ("done", "processes that it left running were ended")
    assert (second.verdict, second.cause) == ("done", "")


@pytest.mark.parametrize(
    ("command", "outputs", "cut_short"),
    [
        ("exec 3> r.dat", [], "r.dat"),
        ("mkdir d; exec 3>> d/r", ["d"], "d/r"),
        ("exec 3> scratch.dat; touch r", ["r"], ""),
        ("exec 3> $TMPDIR/r", [], ""),
        ("touch r; exec 3< r", [], ""),
        ("exec < <(sleep 600)", [], "stdout, stderr"),
    ],
)
def test_a_result_that_was_still_being_written_fails_the_workunit(command, outputs, cut_short):
    fields = {"outputs": outputs, "keeps_changes": not outputs}
    (outcome,) = run_bundle(IMPATIENT, left_running(command), **fields)
    assert outcome.verdict == ("failed" if cut_short else "done")
    assert outcome.detail.startswith(f"{cut_short}, by " if cut_short else "")


def test_a_helper_that_fails_after_the_program_fails_the_workunit():
    after = "(while kill -0 $$; do sleep .01; done 2> /dev/null; {}) &"
    # The program's exit is reaped before its helpers are looked at, so the kill waits for that.
    killed = "until [ -e $UP ]; do sleep .01; done; kill -9 $BASHPID"
    tell = (
        "from gridkit.node.runner.helpers import Helpers as H\n"
        f"H.have_time = lambda _: bool(open({os.path.abspath('up')!r}, 'w'))"
    )
    outcomes = run_bundle(tell, *map(after.format, (killed, "exit 3", "exit 1")))
    assert [(each.verdict, each.cause.partition(": ")[2]) for each in outcomes] == [
        ("failed", "killed by signal 9 (Killed)"),
        ("failed", "exit status 3"),
        ("failed", "exit status 1"),
    ]


def test_a_grep_that_finds_nothing_and_a_monitor_that_the_program_kills_fail_nothing():
    bodies = ["exec > >(exec grep b); echo a", "sleep 600 & kill -9 $!"] * 5
    assert {(each.verdict, each.cause) for each in run_bundle("", *bodies)} == {("done", "")}


def test_a_kill_is_for_want_of_memory_only_if_the_kernel_has_counted_one():
    (outcome,) = run_bundle(MEMORY_KILL, "echo so far; kill -9 $$")
    assert (outcome.cause, outcome.exhausted) == ("it ran out of memory", True)
    assert tree("bundle/results") == {"0/stdout": "so far\n"}


@pytest.mark.parametrize(("asks", "runs"), [("", 1), ("RetryCount = 1;", 2)])
def test_a_missed_deadline_is_retried_only_if_the_job_asks(gk, tmp_path, asks, runs):
    job = shell_job(f"echo x >> {tmp_path}/runs; echo so far; sleep 600", f"Deadline = 1; {asks}")
    errors = gk("gk-run", "--output", "out", job, status=1).stderr
    assert "ran past its deadline of 1 s" in errors
    assert (len(lines_in("runs")), lines_in("out/0/stdout")) == (runs, ["so far"])


def test_a_workunit_that_meets_a_ces_wall_limit_moves_to_one_with_more_time(gk):
    admin("ce set local --wall-limit 1 --attribute Speed=2")
    admin("ce add long --attribute Speed=1")
    job = shell_job("[ $GRIDKIT_CE = long ] || sleep 600; echo $GRIDKIT_CE", "Rank = other.Speed;")
    gk("gk-run", "--output", "out", job)
    assert lines_in("out/0/stdout") == ["long"]


def test_a_job_waits_where_its_memory_does_not_fit(gk):
    admin("ce set local --total-memory 1G")
    job = submit(shell_job("true", 'RequestMemory = "2G";'))
    drain(status=1)
    assert "it has 1,024 MiB of memory, and RequestMemory is 2,048" in status(job)["reason"]
    admin("ce set local --total-memory none")
    drain()


def test_memory_is_counted_as_slots_are(gk, home, tmp_path):
    admin("ce set local --slots 8 --total-memory 1000M")
    body = f"echo 1 >> {tmp_path}/log; until [ -e {tmp_path}/go ]; do sleep .01; done; echo -1 >> {tmp_path}/log"
    for _ in "ab":
        submit(shell_job(body, "RequestMemory = 400; Parameters = 3;"))
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    wait_until(lambda: len(lines_in("log")) >= 2)
    Path("go").touch()
    drain()
    steps = list(map(int, lines_in("log")))
    assert (len(steps), max(sum(steps[:at]) for at in range(13))) == (12, 2)
    assert_nothing_left(home)


def test_words_about_a_full_disk_fail_no_workunit_whose_own_had_room(gk):
    errors = gk("gk-run", shell_job("echo x > /dev/full; /bin/echo x > /dev/full; true")).stderr
    assert "it has reported a full disk" in errors


@pytest.fixture(params=["tmpfs", "ext4"])
def small_scratch(request, tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    if request.param == "tmpfs":
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8M", "small", folder], check=True)
    else:
        subprocess.run(["/sbin/mkfs.ext4", "-q", "-m0", "image", "16M"], check=True)
        subprocess.run(["mount", "-o", "loop", "image", folder], check=True)
    admin("ce set local --scratch", folder)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


FILL_IN_SILENCE = """
import os
with open(os.environ["TMPDIR"] + "/spill", "wb", buffering=0) as file:
    try:
        while True:
            file.write(bytes(1 << 18))
    except OSError:
        file.truncate(0)
"""


@pytest.mark.fulldisk
def test_an_attempt_that_filled_the_disk_for_a_moment_is_not_done(gk, small_scratch):
    write("fill.py", f"#!{sys.executable}{FILL_IN_SILENCE}", executable=True)
    more = "Parameters = 20; RetryCount = 0; MaxRunning = 1;"
    job = write("job.jdl", f'Executable = "fill.py"; InputSandbox = "fill.py"; {more}')
    assert "the disk was full" in gk("gk-run", job, status=1).stderr
    counts = records("gk-status")[0]["counts"]
    assert (counts["done"], counts["failed"]) == (0, 0)


@pytest.mark.fulldisk
def test_a_small_disk_that_never_filled_fails_nothing(gk, small_scratch):
    body = "for _ in 1 2 3 4; do head -c 1M /dev/zero > part; rm part; done"
    gk("gk-run", shell_job(body, "Parameters = 20; RetryCount = 0; MaxRunning = 1;"))


@pytest.mark.fulldisk
def test_pipes_fill_no_disk(gk, small_scratch):
    body = "head -c 200M /dev/zero | wc -c; dd if=/dev/zero of=/dev/null bs=1M count=999 2>&-; true"
    gk("gk-run", shell_job(body, "Parameters = 3; RetryCount = 0; MaxRunning = 1;"))


@pytest.mark.fulldisk
@pytest.mark.parametrize("log", ["log", "$TMPDIR/log"])
def test_a_full_disk_that_only_a_log_names_is_noticed(gk, small_scratch, log):
    # ext4 keeps what it could allocate, so there is room for the log only once that is removed.
    body = f'said=$(LC_ALL=C fallocate -l 100M r 2>&1); rm r; echo "$said" > {log}'
    job = shell_job(body, "RetryCount = 0;")
    assert "the disk was full" in gk("gk-run", job, status=1).stderr


@pytest.mark.parametrize(
    ("mount", "verdict"), [("ext4 /dev/a rw", "done"), ("ext4 /dev/a rw,usrquota", "lost"), ("nfs a:/ rw", "lost")]
)  # fmt: skip
def test_words_about_a_quota_count_only_where_there_may_be_one(mount, verdict):
    device = os.stat(".").st_dev
    line = f"1 0 {os.major(device)}:{os.minor(device)} / / rw - {mount}"
    setting = f"from gridkit.node.runner import disk_watch as d; d.text_of = lambda _: {line!r}"
    (outcome,) = run_bundle(setting, "echo 'cache: Disk quota exceeded' >&2")
    assert outcome.verdict == verdict


@pytest.mark.parametrize(("free", "was_full"), [(100_000, True), (2 << 20, False)])
def test_a_disk_that_another_writer_has_all_but_filled_counts_as_full(monkeypatch, free, was_full):
    watch, room = DiskWatch(["."]), iter([40 << 20] * 3)
    monkeypatch.setattr(watch, "_least_free", lambda: next(room, free))
    monkeypatch.setattr("gridkit.node.runner.disk_watch.bytes_written_by_tree", lambda *_: 0)
    assert not watch.is_low()
    watch.begin(["."])
    assert not watch.was_full
    watch.look()
    assert watch.was_full == was_full
