"""Starting one of gridkit's modules as a process that outlives its starter."""

from __future__ import annotations

import os
import subprocess
import sys

import gridkit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def start_daemon(
    module: str,
    *arguments: str,
    log: str,
    stdin: int = subprocess.DEVNULL,
    wrapper: Sequence[str] = (),
) -> subprocess.Popen[bytes]:
    """It runs in a session of its own, and what it prints is added to the file `log`."""
    with open(log, "ab") as file:
        return subprocess.Popen(
            [*wrapper, sys.executable, "-Xutf8", "-ESm", module, *arguments],
            cwd=os.path.dirname(os.path.dirname(gridkit.__file__)),
            stdin=stdin,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
