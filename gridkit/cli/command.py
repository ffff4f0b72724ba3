"""What all commands share: argument parsing, messages and the one exit path."""

from __future__ import annotations

import argparse
import errno
import io
import os
import sys

from gridkit import __version__
from gridkit.base.errors import EXIT_BAD_INPUT, EXIT_TRY_LATER, GridError, SourceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

EXIT_INTERRUPTED = 130
EXIT_CLOSED_PIPE = 141

_PASSING_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EAGAIN, errno.ENOMEM, errno.EMFILE)


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        # A fixed width keeps argparse from importing shutil on every start.
        super().__init__(prog, width=79)


class Parser(argparse.ArgumentParser):
    """An argument parser without abbreviations, which a new option would make ambiguous."""

    def __init__(self, prog: str, description: str | None = None, **options: Any) -> None:
        super().__init__(
            prog, description=description, formatter_class=_Formatter, allow_abbrev=False, **options
        )
        if " " not in prog:
            self.add_argument("--version", action="version", version=f"gridkit {__version__}")


def whole_number(least: int, most: int = 2**62) -> Callable[[str], int]:
    """An argument type for integers in a range."""

    def convert(text: str) -> int:
        try:
            number = int(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number") from None
        if not least <= number <= most:
            bound = f"at least {least}" if number < least else f"at most {most}"
            raise argparse.ArgumentTypeError(f"must be {bound}")
        return number

    return convert


def seconds(text: str) -> int:
    """An argument type for durations."""
    from gridkit.base.units import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def say(message: str) -> None:
    """Print a message on standard error, under the command's name."""
    print(f"{os.path.basename(sys.argv[0])}: {message}", file=sys.stderr)


def run(main: Callable[[list[str]], int]) -> NoReturn:
    """Call a command's `main`, and turn its result or failure into an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        try:
            status = main(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except SourceError as error:
        print(error, file=sys.stderr)
        status = error.exit_status
    except GridError as error:
        say(str(error))
        status = error.exit_status
    except BrokenPipeError:
        status = EXIT_CLOSED_PIPE
    except OSError as error:
        say(
            f"{error.filename}: {error.strerror}"
            if error.filename
            else str(error.strerror or error)
        )
        status = EXIT_TRY_LATER if error.errno in _PASSING_FAULTS else EXIT_BAD_INPUT
    except KeyboardInterrupt:
        status = EXIT_INTERRUPTED
    # Output that could not be written must not fail again, noisily, as the interpreter ends.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)
