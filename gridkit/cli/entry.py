"""A command's messages, and the one exit path."""

from __future__ import annotations

import atexit
import errno
import io
import os
import sys

from gridkit.base.command import check_owner, command
from gridkit.base.errors import (
    EXIT_BAD_INPUT,
    NO_ROOM,
    BadInput,
    GridError,
    SourceError,
    TryLater,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

EXIT_INTERRUPTED = 130
EXIT_CLOSED_PIPE = 141

_PASSING_FAULTS = (*NO_ROOM, errno.EAGAIN, errno.ENOMEM, errno.EMFILE)

# Commands, by their modules' names. gk-admin decides for each of its subjects.
_CREATE_A_SITE = ("submit", "run", "send_job", "feed", "dispatch")
_WRITE_BESIDE_THE_STORE = ("submit", "run", "send_job", "info", "match", "list_match")
_FREE_SPACE = ("cancel", "erase", "erase_job", "shell")

# Called with the exit status, when all has been printed.
at_exit: list[Callable[[int], None]] = []
# Large things that a command has finished with. Ending the process is quicker than freeing them.
left_to_exit: list[object] = []


def say(message: str) -> None:
    """Print a message on standard error, under the command's name."""
    print(f"{os.path.basename(sys.argv[0])}: {message}", file=sys.stderr)


def as_failure(error: OSError) -> GridError:
    kind = TryLater if error.errno in _PASSING_FAULTS else BadInput
    cause = str(error.strerror or error)
    return kind(f"{error.filename}: {cause}" if error.filename else cause)


def _restart_in_utf8_mode() -> NoReturn:
    """Run the command again with -X utf8, so that names are the same bytes in every locale."""
    flags = sys.flags
    kept = {
        "-I": flags.isolated,
        "-E": flags.ignore_environment,
        "-s": flags.no_user_site,
        "-S": flags.no_site,
    }
    options = [option for option, is_set in kept.items() if is_set]
    os.execv(sys.executable, [sys.executable, "-X", "utf8", *options, *sys.argv])


def _call(main: Callable[[list[str]], int], argv: list[str]) -> int:
    name = main.__module__.rpartition(".")[2]
    # The store refuses other users, and file modes keep all but root from the rest of the home.
    asks_for_help = not {"--help", "-h", "--version"}.isdisjoint(argv[:1])
    if name in _WRITE_BESIDE_THE_STORE and not os.geteuid() and not asks_for_help:
        from gridkit.base.home import home_folder

        check_owner(home_folder())
    try:
        status = command.run(
            lambda: main(argv), creates_site=name in _CREATE_A_SITE, frees_space=name in _FREE_SPACE
        )
    finally:
        sys.stdout.flush()
    for finish in command.after_success:
        finish()
    return status


def run(main: Callable[[list[str]], int]) -> NoReturn:
    """Call a command's `main`, and turn its result or failure into an exit status."""
    ending: list[int] = []
    # Runs last, and skips the interpreter's teardown: a sixth of a short command's time.
    atexit.register(lambda: os._exit(*ending) if ending else None)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller; no real file may take its number
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
            os.set_inheritable(getattr(sys, name).fileno(), True)
    # Python cannot find itself when `env python3` starts it with no PATH.
    sys.executable = sys.executable or os.path.realpath("/proc/self/exe")
    if sys.getfilesystemencoding() != "utf-8":
        _restart_in_utf8_mode()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        status = _call(main, sys.argv[1:])
    except SourceError as error:
        print(error, file=sys.stderr)
        status = error.exit_status
    except GridError as error:
        say(str(error))
        status = error.exit_status
    except BrokenPipeError:
        status = EXIT_CLOSED_PIPE
    except OSError as error:
        failure = as_failure(error)
        say(str(failure))
        status = failure.exit_status
    except UnicodeEncodeError as error:
        say(f"{error.object[:200]!a} cannot be written in {error.encoding}; use a UTF-8 locale")
        status = EXIT_BAD_INPUT
    except KeyboardInterrupt:
        status = EXIT_INTERRUPTED
    for note in at_exit:
        note(status)
    ending.append(status)
    sys.exit(status)
