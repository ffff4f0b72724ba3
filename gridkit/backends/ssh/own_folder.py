"""The far account's own folder, with a workstation's queue and its code, and who uses which folder.

Two hosts may have one home, so only the far disk can say whether a CE was the last to use a folder.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
import zlib

import gridkit
from gridkit.backends.batch.runner_code import keep_code
from gridkit.base.files import (
    list_folder,
    read_file,
    remove_drafts,
    remove_file,
    remove_tree,
    write_atomically,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.backends.batch.place import SharedPaths

_CODE_LASTS = 30 * 24 * 3600  # seconds after its last use, which may be another site's

_lock = threading.Lock()
_loaded: set[str] = set()


def own_folder() -> str:
    return os.path.expanduser("~/.gridkit-far")


def load_code(name: str, packed: bytes, sources: dict[str, str]) -> bool:
    """Make the queue's code importable through `sources`, here and from disk by its keeper.

    Returns False if it is not on the disk, and `packed` is empty.
    """
    codes = f"{own_folder()}/code"
    folder = f"{codes}/{name}"
    with _lock:
        if name in _loaded and os.path.isdir(folder):
            return True
        if not (packed := packed or read_file(f"{folder}/packed")):
            return False
        code = json.loads(zlib.decompress(packed))
        os.makedirs(own_folder(), 0o700, exist_ok=True)
        keep_code(folder, {"packed": packed, **{each: code[each].encode() for each in code}})
        os.utime(folder)
        for other in (f"{codes}/{each}" for each in list_folder(codes)):
            with contextlib.suppress(OSError):
                if os.path.getmtime(other) < time.time() - _CODE_LASTS:
                    remove_tree(other)
        sources.update(code)
        _loaded.add(name)
        gridkit.__file__ = f"{folder}/gridkit/__init__.py"
    return True


def run_workstation(words: Sequence[str], stdin: str) -> str:
    from gridkit.backends.batch.workstation.commands import run

    return run(words, stdin, f"{own_folder()}/workstation")


def enrol(root: str, user: str, is_workstation: bool) -> None:
    for folder in (root, own_folder()) if is_workstation else (root,):
        os.makedirs(f"{folder}/users", exist_ok=True)
        write_atomically(f"{folder}/users/{user}", b"")


def leave(paths: SharedPaths, user: str, keeps_shared: bool) -> None:
    for folder in (paths.root, own_folder()):
        remove_drafts(f"{folder}/users", user)
        users = list_folder(f"{folder}/users")
        remove_file(f"{folder}/users/{user}")
        if users == [user] and not (keeps_shared and folder == paths.root):
            remove_tree(folder)
    with contextlib.suppress(OSError):  # another site uses it, or it was there before
        if os.path.basename(paths.shared) == "gridkit-shared":
            os.rmdir(paths.shared)
