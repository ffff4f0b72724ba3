"""An ext4 or XFS image of the test's own, on a loop device, whose power can be cut."""

import fcntl
import os
import struct
import subprocess
from pathlib import Path

from support import wait_until

_SHUT_DOWN = 0x8004587D  # EXT4_IOC_SHUTDOWN
_WITHOUT_FLUSHING = 2  # EXT4_GOING_FLAGS_NOLOGFLUSH


def _run(*words, check=True):
    environment = {**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert not (check and done.returncode), done.stderr
    return done


class LoopDisk:
    """Mounted on `folder` for the length of a `with` block."""

    def __init__(self, parent, megabytes=256, *, can_clone=False):
        self.folder, self._image = Path(parent, "disk").resolve(), Path(parent, "image").resolve()
        self.folder.mkdir()
        with open(self._image, "xb") as file:
            file.truncate(megabytes << 20)
        # With these options, ext4 makes no commit but those that are asked for.
        self._options = "defaults" if can_clone else "commit=300"
        if can_clone:
            _run("mkfs.xfs", "-q", "-m", "reflink=1", self._image)
        else:
            _run("mkfs.ext4", "-q", "-b", "4096", "-N", "40000", self._image)

    def __enter__(self):
        self._mount()
        return self

    def __exit__(self, *_):
        _run("umount", "--lazy", self.folder, check=False)
        self._image.unlink()

    def commit_journal(self):
        """Put names and renames on disk, but no unsynced data, as ext4 does every five seconds."""
        with open(self.folder / f"journal-{os.urandom(4).hex()}", "xb") as file:
            os.fsync(file.fileno())

    def cut_power(self):
        """Drop all that was not synced. Every later write fails, until `restart`."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            device = os.fstat(descriptor).st_dev
            loop = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop")
            backing = (loop / "backing_file").read_text().strip()
            if backing != str(self._image):  # no assert, which python -O would drop
                raise AssertionError(f"{self.folder} is on {backing}, not on the test's image")
            fcntl.ioctl(descriptor, _SHUT_DOWN, struct.pack("I", _WITHOUT_FLUSHING))
        finally:
            os.close(descriptor)

    def restart(self):
        """Mount it again, once nothing uses it."""
        wait_until(lambda: not _run("umount", self.folder, check=False).returncode)
        self._mount()

    def _mount(self):
        # A new device, since the old one may not have let go of its dead file system yet.
        device = _run("losetup", "--find", "--show", self._image).stdout.strip()
        try:
            _run("mount", "-o", self._options, device, self.folder)
        finally:
            _run("losetup", "--detach", device)  # it takes effect at the unmount
