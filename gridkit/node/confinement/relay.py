"""The site's end of the connection to a runner under another account (node.confinement.launched).

All that comes back is written by this process, so the site's account owns it, and it can only be
plain files and folders in this bundle.
"""

from __future__ import annotations

import json
import math
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress

from gridkit.base import tarstream
from gridkit.base.unix.programs import NotStarted, run
from gridkit.base.unix.wakeup import wake_all
from gridkit.bundle.folder import MAX_REPORT_BYTES
from gridkit.node.confinement.launched import ANSWER, ASK, RECALL, app_folders
from gridkit.node.runner.children import GRACE, TICK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest

RELAY_FAULTS = (OSError, ValueError, tarstream.BadArchive, NotStarted)

_CLEAN_SECONDS = 60
_NO_WAIT = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL


def new_workspace(scratch_root: str) -> str:
    """A path for another account to make a folder at."""
    return f"{scratch_root or '/var/tmp'}/gridkit-{os.urandom(12).hex()}"


def open_to_all(folder: str) -> None:
    """Let another account read a tree, if it is handed a descriptor that leads there."""
    for top, _, names in os.walk(folder):
        os.chmod(top, 0o755)
        for path in (f"{top}/{name}" for name in names):
            mode = os.stat(path).st_mode
            os.chmod(path, mode | (0o055 if mode & 0o100 else 0o044))


def relay(folder: BundleFolder, manifest: Manifest) -> None:
    ours, theirs = socket.socketpair()
    with theirs:
        command = [*manifest.launcher, "run", manifest.workspace]
        launched = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, cwd="/"
        )
    try:
        text = json.dumps(vars(manifest)).encode()
        with ExitStack() as stack:
            opened = [_opened_job_folder(manifest), *map(_opened_folder, app_folders(manifest))]
            for each in opened:
                stack.callback(os.close, each)
            socket.send_fds(ours, [b"%16d" % len(text)], opened)
        ours.sendall(text)
        threading.Thread(target=_pass_on_orders, args=(folder, manifest, ours), daemon=True).start()
        _receive(folder, manifest, ours)
    except RELAY_FAULTS:
        clean(manifest.launcher, manifest.workspace)
        launched.send_signal(signal.SIGCONT)  # sudo stops when its child does
        raise
    finally:
        ours.close()
    launched.wait(_CLEAN_SECONDS)


def clean(launcher: Sequence[str], folder: str) -> None:
    """End the processes of another account's runner, and remove a folder of that account's."""
    if errors := run([*launcher, "clean", folder], os.environ, _CLEAN_SECONDS, folder="/").errors:
        print(errors, file=sys.stderr, flush=True)


def _opened_job_folder(manifest: Manifest) -> int:
    """Open the job's folder for the other account, which cannot search the folder above it."""
    root = manifest.job_folder
    os.chmod(os.path.dirname(root), 0o700)
    os.makedirs(root, exist_ok=True)
    folders = {root}
    for path in manifest.listed("carried"):
        while (path := os.path.dirname(path)).startswith(root):
            folders.add(path)
    for path in filter(os.path.isdir, folders):
        os.chmod(path, 0o755)
    return os.open(root, os.O_RDONLY | os.O_DIRECTORY)


def _opened_folder(path: str) -> int:
    return os.open(path if os.path.isdir(path) else "/", os.O_PATH)


def _receive(folder: BundleFolder, manifest: Manifest, channel: socket.socket) -> None:
    tar = tarstream.Reader(channel.makefile("rb"))
    reports, unsynced = 0, []
    for member in tar:
        if re.match(r"results/\d+(/|$)", member.name, re.ASCII):
            unsynced.append(tar.extract(member, folder.path))
        elif member.size > MAX_REPORT_BYTES:
            raise ValueError("a report is too large")
        elif member.name == "started":
            folder.count_start(min(int(b"".join(tar.chunks())), len(manifest.tasks)))
        elif member.name.startswith(ANSWER):
            answer = b"".join(tar.chunks())
            with suppress(OSError):  # a follower must not cost the workunit its attempt
                folder.questions.put_answer(member.name.removeprefix(ANSWER), answer)
        elif member.name == "current":
            text = b"".join(tar.chunks())
            if manifest.batch_job:
                folder.mark_current(int(text) if text else None)
        else:
            folder.sync_results(unsynced)
            folder.publish_bytes(reports, b"".join(tar.chunks()))
            reports, unsynced = reports + 1, []
            if manifest.bells:
                wake_all(manifest.bells)


def _pass_on_orders(folder: BundleFolder, manifest: Manifest, channel: socket.socket) -> None:
    """Forward orders and questions. Deadlines are enforced here too: a job can stop its runner."""
    deadlines = [each.get("deadline", 0) for each in (manifest.shared, *manifest.tasks)]
    longest = max(deadlines) + _CLEAN_SECONDS if any(deadlines) else math.inf
    if manifest.batch_job:  # its batch system does that, and may suspend it
        longest = math.inf
    started, since, recalled = 0, time.monotonic(), False
    asked: list[str] = []
    try:
        while not folder.is_cancelled() and time.monotonic() < since + longest:
            if folder.started() != started:
                started, since = folder.started(), time.monotonic()
            with suppress(BlockingIOError):  # a stopped runner must not hold up its cancel
                if not recalled and folder.is_recalled():
                    recalled = bool(channel.send(RECALL, _NO_WAIT))
                if (pending := folder.questions.pending()) != asked:
                    channel.send(ASK + " ".join(pending).encode() + b"\n", _NO_WAIT)
                    asked = pending
            time.sleep(TICK)
        channel.shutdown(socket.SHUT_WR)
        time.sleep(GRACE + 2)
        channel.shutdown(socket.SHUT_RD)
    except OSError:
        return  # the runner has gone already
