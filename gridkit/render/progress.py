"""A line of progress on standard error, when that is a terminal."""

from __future__ import annotations

import os
import sys
import time

from gridkit.base.errors import is_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import TypeVar

    from gridkit.base.answers import StatusOrError

    Line = TypeVar("Line", bound="ProgressLine")

_INTERVAL = 0.1
_BAR = 20
_LARGE = 4 << 20


class ProgressLine:
    def __init__(self) -> None:
        self._enabled = sys.stderr.isatty()
        self._shown_at = 0.0

    def is_due(self) -> bool:
        return self._enabled and time.monotonic() > self._shown_at + _INTERVAL

    def show(self, text: str) -> None:
        if self._enabled:
            self._shown_at = time.monotonic()
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            sys.stderr.write(f"\r{text[: width - 1]}\x1b[K")
            sys.stderr.flush()

    def __enter__(self: Line) -> Line:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        if self._shown_at:
            sys.stderr.write("\n")
            self._shown_at = 0

    def show_jobs(self, answers: Sequence[StatusOrError]) -> None:
        from gridkit.render.jobs import progress
        from gridkit.render.text import duration, rate

        records = [record for record in answers if not is_error(record)]
        if not records:
            return
        total = sum(record["total"] for record in records)
        done, running, failed = (
            sum(record["counts"][name] for record in records)
            for name in ("done", "running", "failed")
        )
        parts = [
            f"{done}/{total} done",
            running and f"{running} running",
            failed and f"{failed} failed",
        ]
        fraction = (done + failed) / total
        if len(records) == 1:
            left = records[0]["seconds_left"]
            if records[0].get("waves"):
                parts.append(progress(records[0]))
                fraction = min(1, records[0]["percent"] / 100)
            parts += [rate(records[0]["rate"]), f"{duration(left)} left" if left else ""]
        self.show(
            f"[{'#' * int(_BAR * fraction):-<{_BAR}}] {', '.join(map(str, filter(None, parts)))}"
        )


class TransferLine(ProgressLine):
    """The progress of a transfer, shown only once it is large."""

    def __init__(self, doing: str, total: int = 0) -> None:
        super().__init__()
        self.total = total
        self._doing = doing
        self._done = 0

    def count(self, size: int) -> None:
        self._done += size
        if self._done > _LARGE and (self.is_due() or self._done - size < self.total <= self._done):
            of = f" of {max(self.total, self._done) >> 20:,}" if self.total else ""
            self.show(f"{self._doing} {self._done >> 20:,}{of} MiB")
