"""The name and the values of each workunit of a job, as far as they need no reading of its ad."""

from __future__ import annotations

import json
from functools import lru_cache

from gridkit.base.errors import BadInput
from gridkit.base.text import MAX_AD_SIZE
from gridkit.jobs.job import RANGE, ROWS, SCRIPT, Job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_decode = json.JSONDecoder().raw_decode  # loads takes twice as long, to skip blanks


class Labels:
    """Enough for a job with no nodes and no OutputName. Any other needs its Plan."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._uses = sum(map(job.ad.count, (*job.placeholders, *job.path_placeholders)))

    def row(self, index: int, line: str) -> Sequence[str]:
        """The values that the job's source gave."""
        job = self.job
        if job.grid:
            row: list[str] = []
            for axis in reversed(job.grid):
                index, at = divmod(index, len(axis))
                row.append(axis[at])
            return row[::-1]
        if job.source == RANGE and job.placeholders:
            return (str(job.start + index * job.step),)
        if job.source != ROWS:
            return ()
        if self._uses * len(line) > MAX_AD_SIZE:
            raise BadInput(
                f"the values of workunit {index} make it larger than the limit of "
                f"{MAX_AD_SIZE:,} characters"
            )
        return cells_of(line)[: len(job.placeholders)]

    def cells(self, index: int, line: str) -> Sequence[str]:
        """The value of each of the table's columns, used or not; with no table, the row."""
        if self.job.columns and self.job.source == ROWS:
            return cells_of(line)[-len(self.job.columns) :]
        return () if self.job.nodes else self.row(index, line)

    def name(self, index: int, line: str) -> str:
        if self.job.source == SCRIPT:
            from gridkit.jobs.scripts.lines import read_line

            return read_line(line).name if line.lstrip().startswith("{") else ""
        values = self.row(index, line)
        return f"Node_{values[0]}" if self.job.parametric else " ".join(values)

    def output_name(self, index: int, line: str) -> str:
        """The folder for a workunit's results; empty if that is its index."""
        return ""

    def node_of(self, index: int, line: str) -> int:
        """The place of a workunit's node; 0 if the job has none."""
        return 0


@lru_cache(maxsize=1)
def cells_of(line: str) -> Sequence[str]:
    """A stored row, which is asked for several times in turn."""
    return _decode(line)[0]  # type: ignore[no-any-return]
