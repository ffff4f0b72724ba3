"""A submission's archive: job.json first, then job.jdl as it was sent, rows.jsonl and files/.

Some inputs may be elsewhere than in files/: see small_inputs.py and clones.py.
"""

from __future__ import annotations

import gzip
import json
import os
import zlib
from contextlib import closing
from itertools import chain

from gridkit.base.errors import BadInput
from gridkit.base.files import remove_file
from gridkit.jobs.job import JOB_FILE, Job
from gridkit.state.layout import FILES, ROWS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import BinaryIO

    from gridkit.base.tarstream import Reader
    from gridkit.jobs.reading.reader import Submission

RECORD = "job.json"
CLONES = "clones.json"  # the last member, if some files are kept beside the archive

_HASTE = 32  # with packed inputs, deflating takes most of the time from a size so much smaller
_HEADER = 512
_SIZE_FIELD = slice(124, 135)


class Damaged(BadInput):
    def __init__(self, error: object) -> None:
        super().__init__(f"its archive in the spool is damaged ({error})")


def write(submission: Submission, file: BinaryIO, clone_folder: str) -> None:
    from gridkit.base import tarstream
    from gridkit.state.clones import Clones
    from gridkit.state.small_inputs import SmallInputs

    job, clones = submission.job, Clones(clone_folder)
    with tarstream.compressing(file, job.bytes * (_HASTE if job.packs_inputs else 1)) as packed:
        tar = tarstream.Writer(packed)
        tar.add_bytes(RECORD, json.dumps(vars(job)).encode(), 0o444, job.submitted)
        tar.add_bytes(JOB_FILE, submission.text.encode(), 0o444, job.submitted)
        if size := submission.rows.seek(0, os.SEEK_END):
            submission.rows.seek(0)
            tar.add_file(ROWS, submission.rows, size, 0o444, job.submitted)
        with closing(SmallInputs(tar, submission.sandbox.sources, job.submitted)) as small:
            takers = [small.take, clones.take] if job.packs_inputs else [clones.take]
            submission.sandbox.pack(tar, f"{FILES}/", takers)
            small.finish()
        if listing := clones.finish():
            tar.add_bytes(CLONES, json.dumps(listing).encode(), 0o444, job.submitted)
        tar.finish()


def read_record(file: BinaryIO) -> Job:
    """The job record alone, read without the cost of importing tarfile."""
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as packed:
            header = packed.read(_HEADER)
            if not header.startswith(f"{RECORD}\0".encode()):
                raise Damaged(f"it does not begin with {RECORD}")
            return Job(**json.loads(packed.read(int(header[_SIZE_FIELD], 8))))
    except (EOFError, zlib.error, gzip.BadGzipFile, ValueError, TypeError) as error:
        raise Damaged(error) from None


def read_rows(file: BinaryIO, offset: int) -> Iterator[str]:
    """The lines of a sweep's rows from this byte on, read without unpacking anything."""
    from gridkit.base import tarstream

    try:
        tar = tarstream.Reader(tarstream.decompressing(file))
        for member in tar:
            if member.name == ROWS:
                rest = b""
                for chunk in tar.chunks():
                    *lines, rest = (rest + chunk[offset:]).split(b"\n")
                    offset = max(0, offset - len(chunk))
                    yield from map(bytes.decode, lines)
                return
    except tarstream.BadArchive as error:
        raise Damaged(error) from None


def unpack(file: BinaryIO, folder: str, clones: str) -> list[str]:
    """Write out the archive, except for what `spared_in` says, and return the paths to sync.

    `clones` is the spool's folder for those.
    """
    from gridkit.base import tarstream

    written: list[str] = []
    try:
        small = _unpack_all_but_small(
            tarstream.Reader(tarstream.decompressing(file)), folder, clones, written
        )
        if first := next(small, None):
            from gridkit.base.file_pack import write_pack

            write_pack(f"{folder}/{FILES}", chain([first], small))
    except (tarstream.BadArchive, ValueError) as error:
        raise Damaged(error) from None
    return written


def _unpack_all_but_small(
    tar: Reader, folder: str, clones: str, written: list[str]
) -> Iterator[tuple[bytes, int, int, bytes]]:
    """Yields the small inputs, as they come."""
    from gridkit.jobs.scripts.files import spared_in
    from gridkit.state.clones import restore
    from gridkit.state.small_inputs import SMALL, files_in

    os.makedirs(folder, exist_ok=True)
    above = os.path.dirname(folder)
    folders = {above}
    _open_up(f"{folder}/{FILES}", folders)
    finish_later, is_spared = [], spared_in(f"{folder}/{FILES}")
    for member in tar:
        if member.name.startswith(SMALL):
            yield from files_in(b"".join(tar.chunks()))
            continue
        path, (top, _, inside) = f"{folder}/{member.name}", member.name.partition("/")
        if top == FILES and is_spared(inside):
            continue
        _open_up(path if member.is_folder else os.path.dirname(path), folders)
        if member.is_folder:
            finish_later.append((path, member))
        elif member.name == CLONES:
            listing = json.loads(b"".join(tar.chunks()))
            for stored, *_ in listing["files"]:
                if not is_spared(stored):
                    _open_up(os.path.dirname(f"{folder}/{FILES}/{stored}"), folders)
            written += restore(listing, clones, f"{folder}/{FILES}", is_spared)
        else:
            remove_file(path)
            written.append(tar.extract(member, folder, member.mode))
    for path, member in finish_later:
        member.set_time(path)
        os.chmod(path, member.mode)
    written += [*folders, os.path.dirname(above)]


def _open_up(folder: str, ready: set[str]) -> None:
    if folder not in ready:
        _open_up(os.path.dirname(folder), ready)
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o755)
        ready.add(folder)
