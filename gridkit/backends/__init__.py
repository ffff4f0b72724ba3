"""The kinds of compute element. KIND is the module of that name whose BACKEND is a `Backend`."""

from __future__ import annotations

import importlib
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.interface import Backend


def backend_class(kind: str) -> type[Backend]:
    found: type[Backend] = importlib.import_module(f"{__name__}.{kind}").BACKEND
    return found


def kinds() -> list[str]:
    """A module named KIND_PART is a part of that back end."""
    files = (name.partition(".") for name in sorted(os.listdir(__path__[0])))
    names = (name for name, _, ending in files if ending == "py" and "_" not in name)
    return [
        name for name in names if hasattr(importlib.import_module(f"{__name__}.{name}"), "BACKEND")
    ]
