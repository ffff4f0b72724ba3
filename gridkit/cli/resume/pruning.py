"""Removing from the home's runs/ the records that nothing can be resumed from."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from gridkit.base.errors import BadInput
from gridkit.base.files import list_folder, read_file, read_plain_file, remove_file
from gridkit.base.home import home_folder
from gridkit.base.unix.locks import Lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

FOLDER_NOTE = ".folder"  # after a record's name, for the path of a job file's last results

_KEPT_SECONDS = 30 * 86400


def runs_folder() -> str:
    return f"{home_folder()}/runs"


def prune_records(erased: Collection[str], exists: Callable[[str], bool]) -> None:
    """A command in place keeps its record for a month, since its files outlive its job."""
    for name in list_folder(runs_folder()):
        path = f"{runs_folder()}/{name}"
        with suppress(OSError, IndexError, BadInput):  # it has gone meanwhile, or is damaged
            if name.endswith(FOLDER_NOTE):
                if os.path.isabs(folder := read_file(path)) and not os.path.isdir(folder):
                    remove_file(path)
            elif "." not in name and _is_useless(path, erased, exists):
                lock = Lock(f"{path}.lock")
                if lock.acquire(wait=False):
                    if _is_useless(path, erased, exists):  # no run has replaced it meanwhile
                        for each in (path, f"{path}.new", lock.path):
                            remove_file(each)
                    lock.release()


def _is_useless(path: str, erased: Collection[str], exists: Callable[[str], bool]) -> bool:
    from gridkit.cli.resume.record import read_header

    # The id comes first, and the rest of the header may take megabytes.
    job_id = os.fsdecode(read_plain_file(path, 1000).split(b'"')[3])
    if os.path.getmtime(path) < time.time() - _KEPT_SECONDS:
        return job_id in erased or not exists(job_id)
    return job_id in erased and not ((header := read_header(path)) and header.in_place)
