"""Running a program with a deadline."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until

from gridkit.base.unix import programs
from gridkit.base.unix.programs import NotStarted, ProgramFailed, TimedOut, TooMuchOutput


@pytest.fixture(params=[None, "/"], ids=["posix_spawn", "subprocess"])
def run(request):
    def run(*words, seconds=600, **options):
        return programs.run(words, os.environ, seconds, folder=request.param, **options)

    return run


def is_running(pid):
    try:
        with open(f"/proc/{int(pid)}/stat") as file:
            return file.read().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_threads_get_their_own_output_errors_and_status(run):
    def one(n):
        found = run("sh", "-c", f"cat; echo e{n} >&2; exit {n}", stdin=bytes([n]) * 300_000)
        return found.status, found.output, found.errors

    before = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(one, range(8))) == [
            (n, bytes([n]) * 300_000, f"e{n}") for n in range(8)
        ]
    assert len(os.listdir("/proc/self/fd")) <= before


def test_input_may_go_unread(run):
    assert run("true", stdin=bytes(1 << 20)).status == 0


def test_the_child_has_sigpipe_and_no_blocked_signals(run):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        lines = run("grep", "^Sig", "/proc/self/status").output.decode().splitlines()
    finally:
        assert signal.SIGUSR1 in signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    found = dict(line.split(":\t") for line in lines)
    assert int(found["SigBlk"], 16) == 0
    assert not int(found["SigIgn"], 16) & 1 << signal.SIGPIPE - 1


@pytest.mark.parametrize("leftover", ["sleep 900", "while :; do echo >&2; sleep 0.01; done"])
def test_a_child_that_it_leaves_behind_is_killed(run, leftover, monkeypatch):
    monkeypatch.setattr(programs, "_LEFTOVER_SECONDS", 0.1)
    pid = run("sh", "-c", f"{leftover} & echo $!").output
    wait_until(lambda: not is_running(pid))


def test_each_limit_has_its_own_error(run):
    with pytest.raises(TimedOut, match=r"did not finish in 0\.01 s"):
        run("sleep", "900", seconds=0.01)
    with pytest.raises(TimedOut):
        run("sleep", "900", abandoned=lambda: True)
    with pytest.raises(TooMuchOutput, match="more than 1,000 bytes"):
        run("yes", most_bytes=1000)
    with pytest.raises(NotStarted, match="not installed"):
        run("no-such-program")
    with pytest.raises(NotStarted, match="Permission denied"):
        run("/dev/null")


def test_one_that_outlives_the_kill_is_reaped_by_a_later_call(run, monkeypatch):
    killed = []
    with monkeypatch.context() as patch, pytest.raises(TimedOut):
        patch.setattr(os, "killpg", lambda pid, _: killed.append(pid))
        run("sleep", "900", seconds=0)
    os.kill(killed[0], signal.SIGKILL)
    wait_until(lambda: run("true") and not os.path.exists(f"/proc/{killed[0]}"))


def test_it_gets_a_folder_a_umask_and_descriptors(tmp_path):
    with open(tmp_path / "passed", "w") as file:
        words = ["sh", "-c", f"pwd; umask; readlink /proc/self/fd/{file.fileno()}"]
        found = programs.run(
            words, os.environ, 600, folder=str(tmp_path), umask=0o027, descriptors=[file.fileno()]
        )
    assert found.output.decode().split() == [str(tmp_path), "0027", file.name]


def test_a_failure_is_one_line_that_names_the_program():
    with pytest.raises(ProgramFailed, match=r"^sh: no such queue$"):
        programs.output_of(["sh", "-c", "cat >&2; exit 1"], os.environ, 600, "no such\nqueue\n")
