"""Tar archives as streams of plain files and folders, in constant memory.

tarfile reads and writes each header. Its own loop is not used: that remembers every member, takes
a cut-off archive for a whole one, and has hung on crafted extended headers in Pythons still in use.
"""

from __future__ import annotations

import gzip
import os
import re
import tarfile
import zlib

from gridkit.base.errors import BadInput, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Protocol

    class Source(Protocol):
        def read(self, size: int, /) -> bytes: ...

    class Sink(Protocol):
        def write(self, data: bytes, /) -> object: ...


MAX_NAME_BYTES = 1000
MAX_DEPTH = 50

SECOND = 10**9  # in the nanoseconds that modification times are kept in

_BLOCK = tarfile.BLOCKSIZE
_CHUNK = 1 << 20
_MAX_EXTENSION = 1 << 16
_COMPRESS_UP_TO = 32 << 20  # above this, deflating would take most of the time
_EXTENSIONS = (tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGLINK)


class BadArchive(BadInput):
    pass


class Member:
    def __init__(self, name: str, header: tarfile.TarInfo, exact_time: str) -> None:
        self.name = name
        self.is_folder = header.isdir()
        self.size = 0 if self.is_folder else header.size
        self.mode = header.mode & 0o777
        mtime_ns = int(header.mtime) * SECOND
        if exact := re.fullmatch(r"(\d{1,12})(?:\.(\d{0,9})\d*)?", exact_time, re.ASCII):
            mtime_ns = int(exact[1] + (exact[2] or "").ljust(9, "0"))
        self.mtime_ns = max(0, min(mtime_ns, 2**33 * SECOND))

    def set_time(self, file: int | str) -> None:
        os.utime(file, ns=(self.mtime_ns, self.mtime_ns))


def compressing(sink: Sink, size: int) -> gzip.GzipFile:
    """A gzip stream whose level suits an archive of about this size."""
    return gzip.GzipFile("", "wb", 1 if size <= _COMPRESS_UP_TO else 0, sink)  # type: ignore[call-overload,no-any-return]


def decompressing(source: Source) -> gzip.GzipFile:
    return gzip.GzipFile("", "rb", fileobj=source)  # type: ignore[call-overload,no-any-return]


class Writer:
    """Writes an archive to a stream.

    `mtime` is in whole seconds. Where the order of files' times matters, `ns` adds the rest.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def add_folder(self, name: str, mode: int, mtime: float, ns: int = 0) -> None:
        self._sink.write(_header(name, tarfile.DIRTYPE, 0, mode, mtime, ns))

    def add_bytes(self, name: str, data: bytes, mode: int, mtime: float) -> None:
        header = _header(name, tarfile.REGTYPE, len(data), mode, mtime)
        self._sink.write(header + data + bytes(-len(data) % _BLOCK))

    def add_file(
        self, name: str, file: Source, size: int, mode: int, mtime: float, ns: int = 0
    ) -> None:
        pending, left = _header(name, tarfile.REGTYPE, size, mode, mtime, ns), size
        while left:
            chunk = file.read(min(left, _CHUNK))
            if not chunk:
                raise BadInput(f"{printable(name)} shrank while it was being read")
            pending, left = pending + chunk, left - len(chunk)
            if left:
                self._sink.write(pending)
                pending = b""
        self._sink.write(pending + bytes(-size % _BLOCK))

    def add_tree(self, name: str, folder: str, only: Sequence[str] = ()) -> None:
        """A folder's plain files and folders. No link is followed.

        `only` has the parts of the one path inside it that is wanted.
        """
        self.add_folder(name, 0o755, *divmod(os.lstat(folder).st_mtime_ns, SECOND))
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if only and entry.name != only[0]:
                continue
            if entry.is_dir(follow_symlinks=False):
                self.add_tree(f"{name}/{entry.name}", entry.path, only[1:])
            elif entry.is_file(follow_symlinks=False):
                with open(os.open(entry.path, os.O_RDONLY | os.O_NOFOLLOW), "rb", 0) as file:
                    found = os.fstat(file.fileno())
                    inside = f"{name}/{entry.name}"
                    mtime = divmod(found.st_mtime_ns, SECOND)
                    self.add_file(inside, file, found.st_size, found.st_mode, *mtime)

    def finish(self) -> None:
        self._sink.write(bytes(2 * _BLOCK))


def _header(name: str, kind: bytes, size: int, mode: int, mtime: float, ns: int = 0) -> bytes:
    header = tarfile.TarInfo(name)
    header.type, header.size, header.mode, header.mtime = kind, size, mode & 0o777, int(mtime)
    if ns and mtime >= 0:
        header.pax_headers = {"mtime": f"{int(mtime)}.{ns:09}"}
        return header.tobuf(tarfile.PAX_FORMAT, "utf-8")
    return header.tobuf(tarfile.GNU_FORMAT, "utf-8")


class Reader:
    """Yields members with names that cannot lead out of a folder, and refuses all else."""

    def __init__(self, source: Source, max_overhead: int = 2**62) -> None:
        self._source = source
        self._left = 0  # of the current member's contents
        self._padding = 0
        self._overhead_left = max_overhead

    def __iter__(self) -> Iterator[Member]:
        extended: dict[str, str] = {}
        while True:
            for _ in self.chunks():
                pass
            block = self._read(self._padding + _BLOCK)[self._padding :]
            self._padding = 0
            self._spend(_BLOCK)
            if not any(block):
                self._read_to_the_end()
                return
            header = _parsed(block)
            if header.type in _EXTENSIONS:
                extended.update(self._extension(header))
                continue
            name = extended.get("path", header.name)
            if "size" in extended:
                header.size = int(extended["size"])
            sparse = any(key.startswith("GNU.sparse") for key in extended)
            if header.type == tarfile.LNKTYPE:
                raise _hard_link_error(name, extended.get("linkpath", header.linkname))
            if sparse or header.type not in (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE):
                raise BadArchive(f"{printable(name[:200])} is neither a plain file nor a folder")
            member, extended = Member(_safe_name(name), header, extended.get("mtime", "")), {}
            self._left, self._padding = member.size, -member.size % _BLOCK
            if member.name:
                yield member

    def chunks(self) -> Iterator[bytes]:
        """The contents of the member just yielded."""
        while self._left:
            chunk = self._read(min(self._left, _CHUNK))
            self._left -= len(chunk)
            yield chunk

    def extract(self, member: Member, folder: str, mode: int | None = None) -> str:
        """Write the member just yielded under a folder of ours that holds no links."""
        path = f"{folder}/{member.name}"
        if mode is None:
            mode = 0o755 if member.mode & 0o100 else 0o644
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            if member.is_folder:
                os.makedirs(path, exist_ok=True)
                return path
            try:
                descriptor = os.open(path, flags, mode)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(path))
                descriptor = os.open(path, flags, mode)
        except (FileExistsError, NotADirectoryError):
            raise _twice_error(member.name) from None
        with open(descriptor, "wb") as file:
            file.writelines(self.chunks())
            file.flush()
            os.fchmod(descriptor, mode)
            member.set_time(descriptor)
        return path

    def _extension(self, header: tarfile.TarInfo) -> dict[str, str]:
        if header.size > _MAX_EXTENSION:
            raise BadArchive("an extended header is too long")
        self._spend(header.size)
        data = self._read(header.size + -header.size % _BLOCK)[: header.size]
        if header.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
            field = "path" if header.type == tarfile.GNUTYPE_LONGNAME else "linkpath"
            return {field: data.rstrip(b"\0").decode(errors="surrogateescape")}
        fields = {}
        while data and header.type == tarfile.XHDTYPE:
            length, _, _ = data[:7].partition(b" ")
            if not length.isdigit() or int(length) <= len(length) + 1:
                raise BadArchive("an extended header is damaged")
            key, _, value = data[len(length) + 1 : int(length) - 1].partition(b"=")
            if key == b"size" and not (value.isdigit() and len(value) < 19):
                raise BadArchive("an extended header is damaged")
            fields[key.decode(errors="replace")] = value.decode(errors="surrogateescape")
            data = data[int(length) :]
        return fields

    def _read_to_the_end(self) -> None:
        """Read the rest of the stream, so that gzip verifies its checksum."""
        while rest := self._read_some(_CHUNK):
            self._spend(len(rest))
            if rest.count(0) != len(rest):
                raise BadArchive("there is more after the end of the archive")

    def _spend(self, size: int) -> None:
        self._overhead_left -= size
        if self._overhead_left < 0:
            raise BadArchive("the archive has too many headers")

    def _read(self, size: int) -> bytes:
        data = self._read_some(size)
        if len(data) < size:
            raise BadArchive("the archive is cut short")
        return data

    def _read_some(self, size: int) -> bytes:
        try:
            return self._source.read(size)
        except EOFError:
            raise BadArchive("the archive is cut short") from None
        except (zlib.error, gzip.BadGzipFile) as error:
            raise BadArchive(f"this is not a sound tar.gz: {printable(str(error))}") from None


def _twice_error(name: str) -> BadArchive:
    return BadArchive(f"{printable(name[:200])} is in the archive twice; name each file once")


def _hard_link_error(name: str, target: str) -> BadArchive:
    """The error for a hard link. GNU tar makes one for a file that is named twice."""
    if os.path.normpath(name) == os.path.normpath(target):
        return _twice_error(name)
    return BadArchive(
        f"{printable(name[:200])} is neither a plain file nor a folder, but a hard link to "
        f"{printable(target[:200])}; make the archive with tar --hard-dereference"
    )


def _parsed(block: bytes) -> tarfile.TarInfo:
    try:
        header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError as error:
        raise BadArchive(f"this is not a sound tar archive: {error}") from None
    if header.size < 0:
        raise BadArchive("a member has a negative size")
    return header


def _safe_name(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise BadArchive(f"the name {printable(name[:200])} leads out of the archive")
    sizes = [len(os.fsencode(part)) for part in parts]
    if sum(sizes) > MAX_NAME_BYTES or len(parts) > MAX_DEPTH or max(sizes, default=0) > 255:
        raise BadArchive(f"the name {printable(name[:200])} is too long or too deep")
    return "/".join(parts)
