"""OutputName, which names each workunit's folder of results."""

from __future__ import annotations

import os

from gridkit.base.errors import printable
from gridkit.jobs.job import RANGE, SCRIPT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.plan import Plan

INDEX_FILE = "index.csv"
ASSIMILATING = "assimilating"  # a row's state, in place of done, until the assimilator has seen it
MOST_ROWS = 1_000_000  # that are gone through one by one, before they are made

_NAME = "OutputName"
_LONGEST = 255  # bytes
_MOST_FAULTS = 10


def fault_of(name: str) -> str:
    """Why a result's folder cannot have this name; empty if it can."""
    if not name.strip():
        return "is empty"
    if name == ".." or name.startswith(("/", "../")) or "/../" in name:
        return "would leave the folder"
    if "/" in name:
        return "has a slash"
    if name.startswith("."):
        return "starts with a dot"
    if not name.isprintable():
        return "has a character that cannot be printed"
    if len(os.fsencode(name)) > _LONGEST:
        return f"is over the limit of {_LONGEST} bytes"
    return "is the name of the index" if name.lower() == INDEX_FILE else ""


def is_fit(name: str) -> bool:
    """Whether a broker may name a result so: as OutputName can, or as NODE/NUMBER."""
    top, slash, number = name.partition("/")
    return not fault_of(top) and (not slash or number.isdecimal())


class NameCheck:
    """Refuses a job whose names are unfit or clash, with their rows."""

    def __init__(self, attributes: Attributes, plan: Plan) -> None:
        from gridkit.classad.tree import Literal

        self._attributes = attributes
        self._plan = plan
        self._places: dict[str, str] = {}  # by name, as a file system that ignores case sees it
        self._faults: list[str] = []
        self._count = 0
        if type(attributes.ad[_NAME]) is not Literal or not attributes.text(_NAME):
            raise attributes.error(_NAME, f'{_NAME} is a plain string, as in "{{{{sample}}}}"')
        if plan.job.source == SCRIPT:
            raise attributes.error(_NAME, f"a job with a Script has no {_NAME}")

    def passing(self, rows: Iterable[tuple[str, list[str]]]) -> Iterator[tuple[str, list[str]]]:
        """The rows, each checked as it passes."""
        import json

        for index, (place, values) in enumerate(rows):
            self._add(place or f"workunit {index}", index, json.dumps(values))
            yield place, values

    def finish(self) -> None:
        job = self._plan.job
        if job.grid and job.total > MOST_ROWS:
            cause = f"a grid with an {_NAME} has at most {MOST_ROWS:,} workunits"
            raise self._attributes.error(_NAME, cause)
        if job.source == RANGE:
            # Numbers give distinct names if any two do, and the longest is at one end.
            for index in range(job.total) if job.grid else sorted({0, job.total - 1}):
                self._add(f"workunit {index} ({self._plan.name(index, '')[:60]})", index, "")
        if self._faults:
            more = self._count - len(self._faults)
            faults = [*self._faults, *[f"and {more:,} more"] * bool(more)]
            raise self._attributes.error(_NAME, f"{_NAME}: {'; '.join(faults)}")

    def _add(self, place: str, index: int, line: str) -> None:
        from unicodedata import normalize

        name = self._plan.output_name(index, line)
        key = normalize("NFC", name).casefold()
        fault = fault_of(name)
        if not fault and key in self._places:
            fault = f"clashes with the name from {self._places[key]}"
        self._places.setdefault(key, place)
        if fault:
            self._count += 1
            if self._count <= _MOST_FAULTS:
                self._faults.append(printable(f"{place}: {name[:60]!r} {fault}"))
