"""The kinds of CE. A back end is imported only when a CE of its kind is used."""

from __future__ import annotations

import importlib
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gridkit.backends.interface import Backend, BackendPaths

# The module of each kind, whose BACKEND is its class.
_BACKENDS = {
    "arc": "gridkit.backends.arc.backend",
    "boinc": "gridkit.backends.boinc.backend",
    "local": "gridkit.backends.local.backend",
}
# The module of each batch system, whose SCHEDULER is its class. They share the batch back end.
_SCHEDULERS = {
    name[:-3]: f"gridkit.backends.batch.systems.{name[:-3]}"
    for name in sorted(os.listdir(f"{os.path.dirname(__file__)}/batch/systems"))
    if name.endswith(".py") and name[0].isalpha()
}
KINDS = {**_BACKENDS, **_SCHEDULERS}

# The store's kind for a local CE with --ssh, which has little in common with this host's cores.
WORKSTATION = "workstation"
# Likewise for an htcondor CE with --remote.
HTCONDOR_CE = "htcondor-ce"
VARIANTS = {WORKSTATION: "local", HTCONDOR_CE: "htcondor"}
_MODULES = {
    **KINDS,
    WORKSTATION: "gridkit.backends.batch.workstation.backend",
    HTCONDOR_CE: "gridkit.backends.htcondor_ce.backend",
}


def backend_class(kind: str) -> type[Backend]:
    module = importlib.import_module(_MODULES[kind])
    if kind in _SCHEDULERS:
        from gridkit.backends.batch.backend import backend_for

        return backend_for(kind, module.SCHEDULER)
    found: type[Backend] = module.BACKEND
    return found


def open_backend(kind: str, paths: BackendPaths, options: Mapping[str, Any]) -> Backend:
    found = backend_class(kind)
    if "{account}" in options.get("ssh", ""):
        from gridkit.backends.ssh.accounts import by_account

        found = by_account(found)
    return found(paths, options)


def is_cluster(kind: str) -> bool:
    return kind in _SCHEDULERS or kind in VARIANTS


def public_kind(kind: str) -> str:
    """As --backend spells it."""
    return VARIANTS.get(kind, kind)
