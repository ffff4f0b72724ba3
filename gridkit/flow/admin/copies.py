"""The record of a site's other copies: its backups, and the site that it is a backup of."""

from __future__ import annotations

import json
import os

from gridkit.base.errors import BadInput
from gridkit.base.files import write_atomically
from gridkit.state.layout import Layout

_FILE_NAME = "copies.json"  # not in the store, since the threads that run scripts read it
_KEPT_WHEN_ABSENT = 100  # the latest, which may be on a disk that is not mounted


def record_copy(site: Layout, home: str, partial: str = "") -> None:
    """Record a copy's home, and the folder that it is being made in."""
    known = _recorded(site)
    older = [each for each in known[:-_KEPT_WHEN_ABSENT] if _present(*each)]
    latest = [*known[-_KEPT_WHEN_ABSENT:], [os.path.realpath(home), partial]]
    write_atomically(f"{site.home}/{_FILE_NAME}", json.dumps([*older, *latest]).encode())


def copy_folders(site: Layout) -> list[str]:
    """The folders that hold a copy now, or are about to."""
    return sorted({path for each in _recorded(site) for path in _present(*each)})


def _recorded(site: Layout) -> list[list[str]]:
    path = f"{site.home}/{_FILE_NAME}"
    try:
        with open(path, "rb") as file:
            known: list[list[str]] = json.load(file)
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise BadInput(f"{path}, the list of backups, is damaged: {error}") from None
    return known


def _present(home: str, partial: str) -> list[str]:
    if os.path.exists(partial):
        return [home, partial]
    return [home] if os.path.exists(Layout(home).store) else []
