"""Helpers that tests share."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Public corpora and recorded answers. The tests that read them are skipped where they are absent.
REFERENCE = Path(os.environ.get("GRIDKIT_REFERENCE") or ROOT.parent / "shared")
HANG_SECONDS = 300  # no drain takes so long, even on a slow and busy machine
PATIENCE = 50  # for a single event. Less than the minute for which a stand-in for a hang sleeps.
# What a command says only if something takes more than a second or two.
_DELAY_NOTICE = re.compile(
    r"(?m)^gk-\w+: (waiting for |workunit \d+ has not started|\S+ is still queued: no dispatcher).*\n"
)


def command_line(name, *args):
    return [sys.executable, str(ROOT / "bin" / name), *map(str, args)]


def run_command(name, *args, stdin="", status=0, timeout=120, **options):
    """Run a command as its user would, and check its exit status (any, if `status` is None)."""
    done = subprocess.run(
        command_line(name, *args),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def without_delay_notices(text):
    return _DELAY_NOTICE.sub("", text)


def read_terminal(descriptor):
    """All that is written to a terminal until its other end is closed. One read may get a part."""
    shown = b""
    with open(descriptor, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while more := screen.read(4096):
            shown += more
    return shown


def kill_all(pids):
    """Kill processes so that none sees another die. Some may have ended since they were listed."""
    pids = list(pids)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def copy_code(source, target):
    """Another pytest's commands may be writing bytecode there, under names that soon go."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.pyc.*"))
