"""The kinds of compute element. Each is one module with a subclass of `Backend`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gridkit.backends.interface import Backend


def open_backend(kind: str, folder: str, bells: str, options: Mapping[str, Any]) -> Backend:
    """`folder` is for whatever the back end must remember. `bells` wakes dispatchers."""
    from gridkit.backends.local import LocalBackend

    return {"local": LocalBackend}[kind](folder, bells, options)
