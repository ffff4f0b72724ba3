"""Lines that are redrawn on a terminal, and elsewhere printed when they change."""

from __future__ import annotations

import os
import sys
import unicodedata

# On a screen of its own, neither a key that is pressed nor a resize can leave old lines behind.
_ENTER, _LEAVE = "\x1b[?1049h", "\x1b[?1049l"
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


class LiveView:
    def __init__(self) -> None:
        self._redraws = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._shown: list[str] = []

    def __enter__(self) -> LiveView:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        """Restore the screen. After an interruption, print the last lines again."""
        if self._redraws and self._shown:
            sys.stdout.write(_LEAVE + "".join(f"{line}\n" for line in self._shown if kind))
            sys.stdout.flush()

    def size(self) -> tuple[int, int]:
        """Columns and rows."""
        if not self._redraws:
            return sys.maxsize, sys.maxsize
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
        return columns or 80, max(3, rows or 24)

    def show(self, lines: list[str]) -> None:
        if self._redraws:
            columns, rows = self.size()
            if len(lines) >= rows:
                lines = [*lines[: rows - 2], f"and {len(lines) - rows + 2:,} more lines"]
            lines = [_cut(line, columns - 1) for line in lines]
            frame = "".join(f"{line}{_CLEAR_LINE}\n" for line in lines)
            sys.stdout.write(f"{'' if self._shown else _ENTER}{_HOME}{frame}{_CLEAR_BELOW}")
        elif lines != self._shown:
            sys.stdout.writelines(f"{line}\n" for line in (*lines, ""))
        self._shown = lines
        sys.stdout.flush()


def _cut(line: str, columns: int) -> str:
    for at, char in enumerate(line):
        columns -= 2 if unicodedata.east_asian_width(char) in "WF" else 1
        if columns < 0:
            return line[:at]
    return line
