"""A submission's archive: job.json first, then job.jdl as it was sent, rows.jsonl and files/."""

from __future__ import annotations

import gzip
import io
import json
import os
import stat
import tarfile
import zlib

from gridkit.base.errors import BadInput
from gridkit.base.files import remove_file, sync_all
from gridkit.jobs.job import Job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, BinaryIO

    from gridkit.jobs.door import Submission

RECORD = "job.json"
AS_SENT = "job.jdl"
ROWS = "rows.jsonl"
FILES = "files"

_COMPRESS_UP_TO = 32 << 20  # above this, deflating would be most of a submission's time
_CHUNK = 1 << 20
_DAMAGE = (tarfile.TarError, zlib.error, gzip.BadGzipFile, EOFError, ValueError, TypeError)


class Damaged(BadInput):
    def __init__(self, error: object) -> None:
        super().__init__(f"its archive in the spool is damaged ({error})")


def measure(submission: Submission) -> int:
    """The bytes that a submission brings."""
    files = sum(size for *_, size in submission.sandbox.members())
    return files + len(submission.text) + submission.rows.seek(0, os.SEEK_END)


def write(submission: Submission, file: BinaryIO) -> None:
    job = submission.job
    level = 1 if job.bytes <= _COMPRESS_UP_TO else 0
    with gzip.GzipFile("", "wb", level, file) as packed:
        tar = tarfile.TarFile(
            mode="w", fileobj=packed, format=tarfile.GNU_FORMAT, copybufsize=_CHUNK
        )

        def add(name: str, mode: int, size: int, content: IO[bytes] | None) -> None:
            member = tarfile.TarInfo(name)
            member.mode, member.size, member.mtime = mode & 0o777, size, job.input_stamp
            member.type = tarfile.REGTYPE if content else tarfile.DIRTYPE
            tar.addfile(member, content)
            _forget_members(tar)

        for name, content in (
            (RECORD, io.BytesIO(json.dumps(vars(job)).encode())),
            (AS_SENT, io.BytesIO(submission.text.encode())),
            (ROWS, submission.rows),
        ):
            if size := content.seek(0, os.SEEK_END):
                content.seek(0)
                add(name, 0o444, size, content)
        for stored, source, mode, size in submission.sandbox.members():
            if stat.S_ISDIR(mode):
                add(f"{FILES}/{stored}", mode, 0, None)
                continue
            with open(source, "rb") as content:
                add(f"{FILES}/{stored}", mode, size, content)
                if content.read(1):
                    raise BadInput(f"{source} grew while it was being read")
        tar.close()


def read_record(file: BinaryIO) -> Job:
    try:
        with tarfile.open(fileobj=file, mode="r:gz") as tar:
            first = tar.next()
            content = tar.extractfile(first) if first and first.name == RECORD else None
            if content is None:
                raise Damaged(f"it does not begin with {RECORD}")
            return Job(**json.load(content))
    except _DAMAGE as error:
        raise Damaged(error) from None


def unpack(file: BinaryIO, folder: str) -> None:
    """Write out an archive of our own making, durably, over anything that is there."""
    os.makedirs(f"{folder}/{FILES}", exist_ok=True)
    folders = {folder, f"{folder}/{FILES}"}
    finish_later = []
    written = []
    try:
        with gzip.GzipFile(fileobj=file) as packed:
            tar = tarfile.TarFile(fileobj=packed)
            while member := tar.next():
                path = os.path.normpath(f"{folder}/{member.name}")
                if not path.startswith(f"{folder}/"):
                    raise Damaged(f"it holds {member.name}")
                _open_up(path if member.isdir() else os.path.dirname(path), folders)
                if member.isdir():
                    finish_later.append((path, member))
                else:
                    _write_member(path, member, packed)
                    written.append(path)
                _forget_members(tar)
            while packed.read(_CHUNK):
                pass  # the checksum is at the very end
    except _DAMAGE as error:
        raise Damaged(error) from None
    for path, member in finish_later:
        os.utime(path, (member.mtime, member.mtime))
        os.chmod(path, member.mode & 0o777)
    parent = os.path.dirname(folder)
    sync_all([*written, *folders, parent, os.path.dirname(parent)])


def _open_up(folder: str, ready: set[str]) -> None:
    if folder not in ready:
        _open_up(os.path.dirname(folder), ready)
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o755)
        ready.add(folder)


def _write_member(path: str, member: tarfile.TarInfo, packed: gzip.GzipFile) -> None:
    remove_file(path)
    with open(path, "xb") as file:
        packed.seek(member.offset_data)
        for start in range(0, member.size, _CHUNK):
            file.write(packed.read(min(_CHUNK, member.size - start)))
        file.flush()
        os.fchmod(file.fileno(), member.mode & 0o777)
        os.utime(file.fileno(), (member.mtime, member.mtime))


def _forget_members(tar: tarfile.TarFile) -> None:
    """tarfile would remember every header, which for a million files is a gigabyte."""
    vars(tar)["members"].clear()
