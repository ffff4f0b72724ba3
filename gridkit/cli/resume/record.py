"""The record of the last run into a folder, or of a command: its workunits and their results."""

from __future__ import annotations

import json
import os
from itertools import islice

from gridkit.base.errors import BadInput
from gridkit.base.files import sync
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence
    from typing import Any

    from gridkit.cli.resume.named_files import Mark

    Entry = list[Any]

# An entry has a workunit's identity (see content.py), and then its result.
KEY, REST, NAME, PATHS, RESULT = range(5)
# A result is None until there is one, STALE once it must not be used, or else a list of these.
JOB, INDEX, WAVE, IS_DONE, HAS_OUTPUT, FILES, MADE = range(7)
STALE = 0

RECORD_FOLDER = ".gridkit"  # among the results

_PAGE = 2000


class Header(Record):
    job: str
    total: int
    waves: int = 0
    is_dag: bool = False
    reuses: bool = False
    moves: Sequence[Sequence[str]] = ()  # folders that are set aside, each with its new name or ""
    discards: bool = False  # what stays aside is removed once the new results are there
    is_settled: bool = False  # its results are noted, and delivered
    ended: float | None = None  # the job's end as it was then; gk-retry changes it
    is_whole: bool = False  # the job had done all of its workunits
    to_erase: Sequence[str] = ()  # the jobs of this run and those it resumes that had --erase
    # For a job in place: the paths that exist, those that its workunits share and write, and
    # those that its shell commands append to.
    marks: Mapping[str, Mark] = {}
    written: Sequence[str] = ()
    logs: Sequence[str] = ()
    commands: Sequence[str] = ()  # a hash of its words, or of each node's
    leftovers: Sequence[str] = ()  # the paths that workunits with no good result have made
    foreign: Sequence[str] = ()  # the files that others have since written into such folders
    cut_off: Sequence[int] = ()  # the workunits that were ended from outside as they ran
    in_place: bool = False  # or it names files outside its sandbox


def record_in(folder: str) -> str:
    return f"{folder}/{RECORD_FOLDER}/run"


def write_record(path: str, header: Header, entries: Iterable[Entry]) -> None:
    """Replace the record, durably. Call it with the record's lock held."""
    pending = iter(entries)
    with open(f"{path}.new", "w") as file:
        file.write(json.dumps(vars(header)) + "\n")
        while page := list(islice(pending, _PAGE)):
            file.write(json.dumps(page, separators=(",", ":")) + "\n")
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{path}.new", path)
    sync(os.path.dirname(path))


def read_header(path: str) -> Header | None:
    try:
        with open(path, "rb") as file:
            header = Header(**json.loads(file.readline()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise _damaged(path) from None
    if not vars(header).keys() >= {"job", "total"}:
        raise _damaged(path)
    if not all(_is_a_name(old) and _is_a_name(new or old) for old, new in header.moves):
        raise _damaged(path)
    return header


def read_entries(path: str, header: Header) -> Iterator[Entry]:
    count = 0
    with open(path, "rb") as file:
        for line in islice(file, 1, None):
            try:
                page = json.loads(line)
            except ValueError:
                raise _damaged(path) from None
            if not all(_is_a_name(entry[NAME]) for entry in page if entry[NAME]):
                raise _damaged(path)
            count += len(page)
            yield from page
    if count != header.total:
        raise _damaged(path)


def _is_a_name(text: str) -> bool:
    return text[:1] not in ("", ".") and "/" not in text


def _damaged(path: str) -> BadInput:
    return BadInput(f"the record of the last run is damaged; remove {path} to run everything")
