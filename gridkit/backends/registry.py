"""The kinds of CE. A back end is imported only when a CE of its kind is used."""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.interface import Backend

# The module of each kind, whose BACKEND is its class.
KINDS = {
    "boinc": "gridkit.backends.boinc.backend",
    "local": "gridkit.backends.local.backend",
    "slurm": "gridkit.backends.batch.backend",
}


def backend_class(kind: str) -> type[Backend]:
    found: type[Backend] = importlib.import_module(KINDS[kind]).BACKEND
    return found
