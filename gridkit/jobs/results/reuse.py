"""ReusedResults: the workunits of a job that take over what an earlier job has done.

gk-run --resume writes it. Each entry is "HOW ID FIRST:THEIRS:COUNT ...": COUNT workunits from
index FIRST on are those of the job ID from index THEIRS on. In a DAG they are nodes.
"""

from __future__ import annotations

import re

from gridkit.base.errors import BadInput
from gridkit.jobs.job import is_job_id
from gridkit.jobs.results.names import MOST_ROWS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

ATTRIBUTE = "ReusedResults"

SAME = "same"  # it is done, with that job's results
ONWARD = "onward"  # it goes on from there: with further waves, or with the rest of a node's sweep
EMPTY = "empty"  # it is done and left nothing, and that job is gone
DELIVERED = "delivered"  # it is done, that job is gone, and only the submitter has the results

WAYS = (SAME, ONWARD, EMPTY, DELIVERED)

_STRETCH = re.compile(r"([0-9]{1,13}):([0-9]{1,13}):([0-9]{1,13})").fullmatch


def entries_for(reused: Iterable[tuple[str, str, int, int]]) -> list[str]:
    """The entries for workunits in order, each as how, the earlier job, its index and theirs."""
    groups: dict[tuple[str, str], list[list[int]]] = {}
    expected = None
    for how, job_id, index, theirs in reused:
        if (how, job_id, index, theirs) != expected:
            groups.setdefault((how, job_id), []).append(stretch := [index, theirs, 0])
        stretch[2] += 1
        expected = how, job_id, index + 1, theirs + 1
    return [
        " ".join([*source, *(":".join(map(str, each)) for each in stretches)])
        for source, stretches in groups.items()
    ]


def read_entries(entries: Iterable[str]) -> list[Sequence[Any]]:
    """The stretches in order, each as first, count, how, the earlier job and theirs."""
    stretches: list[list[Any]] = []
    for entry in entries:
        how, job_id, *rest = [*entry.split(" "), ""]
        found = [each for each in map(_STRETCH, rest[:-1]) if each]
        if how not in WAYS or not is_job_id(job_id) or len(found) < len(rest) - 1:
            raise BadInput(f"{ATTRIBUTE} is for gk-run --resume to write")
        stretches += [[int(each[1]), int(each[3]), how, job_id, int(each[2])] for each in found]
    if any(first + count > MOST_ROWS for first, count, *_ in stretches):
        raise BadInput(f"{ATTRIBUTE} covers at most {MOST_ROWS:,} workunits")
    return [*sorted(stretches)]
