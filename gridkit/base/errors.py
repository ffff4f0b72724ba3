"""The failures that gridkit expects, and the exit status of each."""

from __future__ import annotations

import errno

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from gridkit.base.answers import ErrorRecord

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

EXIT_OK = 0
EXIT_NO = 1
EXIT_BAD_INPUT = 2
EXIT_TRY_LATER = 75
EXIT_NOT_ALLOWED = 77

_EXCERPT_WIDTH = 120


class GridError(Exception):
    """A failure whose message is meant for the user. Anything else is a bug."""

    exit_status = EXIT_NO


class BadInput(GridError):
    """Wrong usage, or input that cannot be accepted."""

    exit_status = EXIT_BAD_INPUT


class NoBroker(BadInput):
    def __init__(self) -> None:
        super().__init__(
            "no broker is configured; set GRIDKIT_BROKER=user@host, or see gridkit-remote(7)"
        )


class TryLater(GridError):
    """Nothing is wrong with the request, and it may work later."""

    exit_status = EXIT_TRY_LATER


class NotAllowed(GridError):
    """The caller lacks the right."""

    exit_status = EXIT_NOT_ALLOWED


class SourceError(BadInput):
    """Bad input at a known place. Prints `file:line:column: cause`, the line and a caret."""

    def __init__(self, cause: str, filename: str, text: str, offset: int, first_line: int = 1):
        start = text.rfind("\n", 0, offset) + 1
        end = text.find("\n", offset)
        self.cause = cause
        self.filename = filename
        self.line = first_line + text.count("\n", 0, offset)
        self.column = offset - start + 1
        left = max(start, offset - _EXCERPT_WIDTH * 2 // 3)
        right = min(len(text) if end < 0 else end, left + _EXCERPT_WIDTH)
        excerpt = printable(text[left:right].rstrip("\r").replace("\t", " "))
        caret = " " * (offset - left) + "^"
        super().__init__(f"{filename}:{self.line}:{self.column}: {cause}\n{excerpt}\n{caret}")


def error_record(job_id: str | None, error: GridError) -> ErrorRecord:
    return {"id": job_id, "error": str(error), "exit": error.exit_status}


def is_error(record: object) -> TypeIs[ErrorRecord]:
    return isinstance(record, dict) and "error" in record


def error_for(exit_status: int, message: str) -> GridError:
    """The error that another process has reported."""
    kinds = (kind for kind in (BadInput, TryLater, NotAllowed) if kind.exit_status == exit_status)
    return next(kinds, GridError)("\n".join(map(printable, message.split("\n"))))


def printable(text: str) -> str:
    """Replace each character that could move a terminal's cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else "?" for char in text)


def near_miss(word: str, known: list[str]) -> str | None:
    """The known word that `word` is probably a misspelling of, ignoring case."""
    import difflib

    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.8)
    return by_lower[close[0]] if close else None


def did_you_mean(word: str, known: list[str]) -> str:
    """A suffix for an error message, empty when nothing is close."""
    meant = near_miss(word, known)
    return f"; did you mean {meant}?" if meant else ""
