"""Running another program to its end, with a deadline and a bound on its output.

Any thread may do so. The program gets a process group of its own, which is killed afterwards.
"""

from __future__ import annotations

import os
import select
import time

from gridkit.base.errors import GridError, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

_SIGKILL, _SIGPIPE, _SIGXFSZ = 9, 13, 25  # importing signal would cost a node's hook 3 ms
_ERROR_BYTES = 4096
_CAUSE_LENGTH = 400
_POLL = 0.05
_EXIT_POLL = 0.0005
_LEFTOVER_SECONDS = 1.0  # for which its children may go on printing after it has ended
_unreaped: list[int] = []


class ProgramFailed(GridError):
    """A program gave no usable answer. `errors` is the end of its standard error."""

    too_much = False  # whether a smaller request might have succeeded

    def __init__(self, cause: str, errors: str = "") -> None:
        super().__init__(f"{cause}\n{errors}".rstrip())
        self.cause = cause
        self.errors = errors


class NotStarted(ProgramFailed):
    """It is missing, or cannot be executed."""


class TimedOut(ProgramFailed):
    """It was killed at its deadline, or when its caller abandoned it."""

    too_much = True


class TooMuchOutput(ProgramFailed):
    """It was killed for printing more than its caller allows."""

    too_much = True


class Finished:
    def __init__(self, status: int, output: bytes, errors: str) -> None:
        self.status = status  # negative for a signal
        self.output = output
        self.errors = errors  # the end of its standard error


def find_program(name: str, path: str) -> str | None:
    places = [name] if "/" in name else [f"{each}/{name}" for each in path.split(":") if each]
    return next(
        (each for each in places if os.access(each, os.X_OK) and os.path.isfile(each)), None
    )


def output_of(
    command: Sequence[str],
    environment: Mapping[str, str],
    seconds: float,
    stdin: str = "",
    harmless: Sequence[int] = (),
) -> str:
    """The output of a program that exits with 0 or a `harmless` status.

    Otherwise it raises ProgramFailed, with one line that names the program.
    """
    name = os.path.basename(command[0])
    try:
        finished = run(command, environment, seconds, stdin=os.fsencode(stdin))
    except TimedOut:
        raise TimedOut(f"{name} gave no answer in {seconds:.3g} s") from None
    except TooMuchOutput as error:
        raise TooMuchOutput(f"{name}: {error.cause}") from None
    output = finished.output.decode(errors="replace")
    if finished.status and finished.status not in harmless:
        from gridkit.base.unix.processes import describe_exit

        said = printable(" ".join((finished.errors or output).split())[-_CAUSE_LENGTH:])
        raise ProgramFailed(f"{name}: {said or describe_exit(finished.status)}")
    return output


def run(
    command: Sequence[str],
    environment: Mapping[str, str],
    seconds: float,
    *,
    stdin: bytes = b"",
    folder: str | None = None,
    descriptors: Sequence[int] = (),
    umask: int = -1,
    before: Callable[[], None] | None = None,
    abandoned: Callable[[], bool] = lambda: False,
    most_bytes: int = 16 << 20,
    take: Callable[[bytes], object] | None = None,
) -> Finished:
    """Run a program from the PATH of `environment`. It inherits `descriptors`.

    Its process calls `before` first, which must import nothing and take no lock.
    With `take`, the output goes to that as it comes, and is not kept.
    Raises NotStarted, TimedOut or TooMuchOutput. The caller judges the exit status.
    """
    with _Child(take) as child:
        child.start(command, environment, folder, descriptors, umask, before)
        status = child.exchange(stdin, time.monotonic() + seconds, abandoned, most_bytes)
    errors = child.errors.decode(errors="replace").rstrip()
    if child.printed > most_bytes:
        raise TooMuchOutput(f"it printed more than {most_bytes:,} bytes", errors)
    if status is None:
        raise TimedOut(f"it did not finish in {seconds:g} s", errors)
    return Finished(status, bytes(child.output), errors)


class _Child:
    """One process and its three pipes."""

    def __init__(self, take: Callable[[bytes], object] | None) -> None:
        self.output, self.errors = bytearray(), bytearray()
        self.printed = 0
        self._take = take or self.output.extend
        self._pid = 0
        self._status: int | None = None
        self._open: list[int] = []

    def __enter__(self) -> _Child:
        return self

    def __exit__(self, *_: object) -> None:
        self._close(*self._open)
        if not self._pid:
            return
        try:
            os.killpg(self._pid, _SIGKILL)
        except (ProcessLookupError, PermissionError):
            pass
        # One that is stuck on a dead file server outlives SIGKILL, so a later call reaps it.
        deadline = time.monotonic() + _POLL
        while not self._has_ended() and time.monotonic() < deadline:
            time.sleep(_EXIT_POLL)
        _reap_earlier()
        if self._status is None:
            _unreaped.append(self._pid)

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        folder: str | None,
        descriptors: Sequence[int],
        umask: int,
        before: Callable[[], None] | None,
    ) -> None:
        for _ in range(3):
            self._open += os.pipe()
        its_input, self._feed, self._stdout, its_output, self._stderr, its_errors = self._open
        program, streams = command[0], (its_input, its_output, its_errors)
        if "/" not in program:
            program = find_program(program, environment.get("PATH", SYSTEM_PATH)) or ""
        try:
            if not program:
                raise NotStarted(f"{command[0]} is not installed, or not in the PATH")
            words = [program, *command[1:]]
            if folder is None and umask < 0 and not descriptors and not before:
                self._pid = _spawn(words, environment, streams)
            else:
                self._pid = spawn_with(
                    folder, words, environment, streams, descriptors, umask, before
                )
        except OSError as error:
            raise NotStarted(f"cannot start {command[0]}: {error.strerror}") from None
        # Its end of the input stays open here too, so that feeding it never raises SIGPIPE.
        self._close(its_output, its_errors)

    def exchange(
        self, stdin: bytes, deadline: float, abandoned: Callable[[], bool], most_bytes: int
    ) -> int | None:
        """Feed it and read from it. Returns its exit status, or None if it is still running."""
        unsent = memoryview(stdin)
        unread = {self._stdout: self._take, self._stderr: self.errors.extend}
        os.set_blocking(self._feed, False)
        poller = select.poll()
        poller.register(self._feed, select.POLLOUT)
        for each in unread:
            poller.register(each, select.POLLIN)
        last_read = float("inf")
        while self.printed <= most_bytes:
            now = time.monotonic()
            if ended := self._has_ended():
                last_read = min(last_read, now + _LEFTOVER_SECONDS)
            elif now >= deadline or abandoned():
                break
            if ended and not unread:
                break
            events = poller.poll(1000 * (_POLL if unread else _EXIT_POLL))
            for each, _ in events:
                if each == self._feed:
                    unsent = unsent[os.write(each, unsent) :]
                    if not unsent:
                        poller.unregister(each)
                        self._close(each)
                elif chunk := os.read(each, 1 << 20):
                    unread[each](chunk)
                    self.printed += len(chunk) if each == self._stdout else 0
                else:
                    poller.unregister(each)
                    del unread[each]
            del self.errors[:-_ERROR_BYTES]
            if ended and (not events or now > last_read):
                break  # what still holds the pipes is a child that it left behind
        return self._status

    def _has_ended(self) -> bool:
        if self._status is None and (found := os.waitpid(self._pid, os.WNOHANG))[0]:
            self._status = os.waitstatus_to_exitcode(found[1])
        return self._status is not None

    def _close(self, *descriptors: int) -> None:
        for each in descriptors:
            self._open.remove(each)
            os.close(each)


def _spawn(words: list[str], environment: Mapping[str, str], streams: Sequence[int]) -> int:
    """Start a process without importing subprocess, which a node's hook has no time for."""
    return os.posix_spawn(
        words[0],
        words,
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, each, at) for at, each in enumerate(streams)],
        setpgroup=0,
        setsigmask=(),
        setsigdef=(_SIGPIPE, _SIGXFSZ),  # Python ignores these two
    )


def spawn_with(
    folder: str | None,
    words: list[str],
    environment: Mapping[str, str],
    streams: Sequence[int],
    descriptors: Sequence[int] = (),
    umask: int = -1,
    before: Callable[[], None] | None = None,
) -> int:
    """Start a process with the settings that posix_spawn lacks."""
    import signal
    import subprocess

    # The child takes this thread's mask.
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        process = subprocess.Popen(
            words,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            cwd=folder,
            env=environment,
            pass_fds=descriptors,
            umask=umask,
            start_new_session=True,
            preexec_fn=before,  # noqa: PLW1509
        )
    except subprocess.SubprocessError:
        raise PermissionError(0, "it could not be confined") from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    process.returncode = 0  # so that subprocess leaves the reaping to the caller
    return process.pid


def _reap_earlier() -> None:
    for _ in range(len(_unreaped)):
        try:
            if not os.waitpid(pid := _unreaped.pop(0), os.WNOHANG)[0]:
                _unreaped.append(pid)
        except (IndexError, ChildProcessError):
            pass  # another thread has taken it
