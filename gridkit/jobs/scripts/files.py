"""Telling the files that a script has made or changed from those that were sent with its job.

Those that were sent are read-only, and a CE copies them once. The others go with each bundle.
"""

from __future__ import annotations

import os
import stat
import time

_TICK = 0.02  # seconds by which the times of files may lag behind the clock


def was_made_by_script(path: str) -> bool:
    try:
        return bool(os.stat(path).st_mode & stat.S_IWUSR)
    except FileNotFoundError:  # the runner says which input is missing
        return False


def mark_if_changed(top: str, since: float) -> bool:
    """Make a sent file or folder writable if a script has changed it. Returns whether it did.

    Root needs no permission to write, and `sed -i` leaves a read-only file.
    """
    if not os.path.exists(top) or was_made_by_script(top):
        return False
    paths = [top]
    for path in paths:
        found = os.lstat(path)
        if found.st_mode & stat.S_IWUSR or since - _TICK < found.st_mtime <= time.time():
            os.chmod(top, os.stat(top).st_mode | stat.S_IWUSR)
            return True
        if stat.S_ISDIR(found.st_mode):
            paths += [f"{path}/{name}" for name in os.listdir(path)]
    return False
