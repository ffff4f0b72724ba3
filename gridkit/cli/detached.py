"""gk-run --detach: going on after the command has returned, and telling gk-wait how that ended.

A detached run has a folder: its job's, or one in the user's state folder if the job is remote or is
to be erased.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

from gridkit.base.errors import EXIT_NO, EXIT_OK, BadInput, printable
from gridkit.base.files import list_folder, read_file, remove_file, remove_tree, write_atomically
from gridkit.base.home import home_folder
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.cli.entry import say
from gridkit.jobs.results.run_notes import kept_runs

_LOG = "detached.log"
_OUTCOME = "detached.status"  # locked while the run goes on; then it holds the exit status
_ERASES = "erases"  # its presence says that the job is gone if the run has ended well
_ARGUMENTS = "GRIDKIT_DETACHED_ARGUMENTS"
_KEPT_SECONDS = 30 * 86400  # for those in the state folder
_TAIL_LINES = 10


def _folder(job_id: str) -> str:
    bare, _, address = job_id.partition("@")
    if address or os.path.exists(f"{kept_runs()}/{bare}/{_ERASES}"):
        return f"{kept_runs()}/{bare}"
    from gridkit.state.layout import Layout

    return Layout(home_folder()).job(bare).path


class Detachment:
    """The run's side. Make it before any input is read, since that may start the command anew."""

    def __init__(self, argv: list[str], *, erases: bool) -> None:
        import signal

        self._erases = erases
        if os.environ.pop(_ARGUMENTS, None) is None:
            _leave_login(argv)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        # The caller's pipes and locks, which it must not have to wait for.
        self._inherited = [
            int(name)
            for name in os.listdir("/proc/self/fd")
            if int(name) > 2 and os.path.exists(f"/proc/self/fd/{name}")
            if os.get_inheritable(int(name))
        ]

    @staticmethod
    def arguments(argv: list[str]) -> list[str]:
        """The command's arguments, also when it has been started anew."""
        if argv or _ARGUMENTS not in os.environ:
            return argv
        import json

        return list(json.loads(os.environ[_ARGUMENTS]))

    def prepare_to_outlive_job(self) -> None:
        """Fail now if the run could keep no log, and remove the logs of old ones."""
        os.makedirs(runs := kept_runs(), 0o700, exist_ok=True)
        for folder in (f"{runs}/{name}" for name in list_folder(runs)):
            with suppress(FileNotFoundError):
                is_old = os.path.getmtime(f"{folder}/{_OUTCOME}") < time.time() - _KEPT_SECONDS
                if is_old and not is_locked(f"{folder}/{_OUTCOME}"):
                    remove_tree(folder)

    def let_go(self, job_id: str) -> None:
        """Print the id and end the command. This process goes on, and writes to the log."""
        from gridkit.cli import background, entry

        if "@" in job_id:  # only now, since ssh may have needed the terminal
            background.continue_in_child()
        if self._erases:
            _mark_erasing(job_id)
        os.makedirs(folder := _folder(job_id), 0o700, exist_ok=True)
        log = os.open(f"{folder}/{_LOG}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        lock = Lock(f"{folder}/{_OUTCOME}")
        lock.acquire()

        def note(status: int) -> None:
            with suppress(OSError):  # then gk-wait cannot vouch for the results
                os.write(lock.fileno(), b"%d\n" % status)
                os.fsync(lock.fileno())

        entry.at_exit.append(note)
        print(job_id, flush=True)
        if sys.stderr.isatty():
            say(f"detached; gk-wait {job_id} shows its progress, and its log is {folder}/{_LOG}")
        background.detach(EXIT_OK)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        for descriptor in self._inherited:
            os.dup2(0, descriptor, inheritable=False)
        os.close(log)


def _leave_login(argv: list[str]) -> None:
    """Start the command anew outside this login, if logind would kill it with the login."""
    import json

    from gridkit.base.unix import logind
    from gridkit.base.unix.programs import ProgramFailed

    try:
        logind.check_survival()
    except ProgramFailed as error:
        raise BadInput(f"cannot detach: {error}") from None
    if wrapper := logind.outside_login():
        os.environ[_ARGUMENTS] = json.dumps(argv)  # systemd-run may expand a $ in an argument
        os.execvp(wrapper[0], [*wrapper, sys.executable, "-Xutf8", sys.argv[0]])


def _mark_erasing(job_id: str) -> str:
    os.makedirs(folder := f"{kept_runs()}/{job_id.partition('@')[0]}", 0o700, exist_ok=True)
    write_atomically(f"{folder}/{_ERASES}", b"", durable=False)
    return folder


def note_erasure(job_id: str) -> None:
    """For a run that finds its job done and delivered already, and only erases it."""
    write_atomically(f"{_mark_erasing(job_id)}/{_OUTCOME}", b"%d\n" % EXIT_OK)


def has_erased(job_id: str) -> bool:
    """Whether a run with --erase has delivered all of this job, which is why it is gone."""
    folder = _folder(job_id)
    is_well = read_file(f"{folder}/{_OUTCOME}") == b"%d\n" % EXIT_OK
    return is_well and os.path.exists(f"{folder}/{_ERASES}")


def is_going(job_id: str) -> bool:
    return is_locked(f"{_folder(job_id)}/{_OUTCOME}")


def report(job_id: str, state: str) -> int:
    """Say how a job's detached run has ended, if it had one. Returns its exit status."""
    folder = _folder(job_id)
    if not os.path.exists(f"{folder}/{_OUTCOME}"):
        return EXIT_OK
    written, log = read_file(f"{folder}/{_OUTCOME}").strip(), f"{folder}/{_LOG}"
    status = int(written) if written.isdigit() else None
    if status == EXIT_OK:
        return EXIT_OK
    if status is None:
        say(f"{job_id}: its gk-run was killed before it had delivered the results; use gk-output")
    elif state in ("done", "cancelled"):  # otherwise the job's status tells the cause
        lines = os.fsdecode(read_file(log)).splitlines()[-_TAIL_LINES:]
        tail = "".join(f"\n  | {printable(line)}" for line in lines)
        what = "could not deliver the results; use gk-output" if state == "done" else "said:"
        say(f"{job_id}: its gk-run {what}{tail}")
    say(f"the log of its gk-run is {log}")
    return status if status and status < 128 else EXIT_NO


def forget(job_id: str) -> None:
    """After a retry or a resume, how an earlier run ended no longer speaks for the job."""
    if not is_going(job_id):
        remove_file(f"{_folder(job_id)}/{_OUTCOME}")
