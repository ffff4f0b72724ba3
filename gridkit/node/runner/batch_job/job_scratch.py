"""A batch job's folder on its node, and the removal of those that killed jobs have left there."""

from __future__ import annotations

import json
import os
import tempfile
import zlib
from contextlib import contextmanager, suppress

from gridkit.base.errors import GridError
from gridkit.base.files import list_folder, read_file, remove_tree, write_atomically
from gridkit.base.unix.locks import Lock
from gridkit.node.sandbox.scratch_space import remove_scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence


@contextmanager
def job_scratch(root: str) -> Iterator[str]:
    """A new private folder, under `root` or else the temporary folder."""
    root = root or tempfile.gettempdir()
    # Nodes may share the root, and not see each other's locks.
    prefix = f"gridkit-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"
    with suppress(OSError):
        for name in list_folder(root):
            if name.startswith(prefix):
                _remove_if_abandoned(f"{root}/{name}")
    folder = tempfile.mkdtemp(prefix=prefix, dir=root)
    alive = Lock(f"{folder}/starting")
    with suppress(OSError):  # a file system without locks
        alive.acquire()
        os.rename(alive.path, f"{folder}/alive")
    try:
        yield folder
    finally:
        alive.release()  # NFS cannot remove an open file
        _remove(folder)


def note_launch(folder: str, launcher: Sequence[str], workspace: str) -> None:
    """Record the job's folder under another account, which only the launcher can remove."""
    write_atomically(
        f"{folder}/launched", json.dumps([launcher, workspace]).encode(), durable=False
    )


def _remove_launched(folder: str) -> None:
    if noted := read_file(f"{folder}/launched"):
        from gridkit.node.confinement.relay import RELAY_FAULTS, clean

        with suppress(GridError, *RELAY_FAULTS):
            clean(*json.loads(noted))


def _remove_if_abandoned(folder: str) -> None:
    alive = Lock(f"{folder}/alive")
    with suppress(OSError):
        is_ours = os.lstat(folder).st_uid == os.geteuid() and not os.path.islink(folder)
        if is_ours and alive.acquire(wait=False, create=False):
            alive.release()
            _remove_launched(folder)
            _remove(folder)


def _remove(folder: str) -> None:
    for name in list_folder(folder):
        remove_scratch(f"{folder}/{name}")
    remove_tree(folder)
