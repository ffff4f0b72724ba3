"""Packing a staged bundle to travel as its batch job's files, and unpacking what comes back.

Both run at the place. What comes back is put where a runner with a shared folder would have written
it, so the mirror treats all bundles alike. See bundle/travel.py.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
import stat
import threading

from gridkit.base.files import (
    list_folder,
    read_file,
    read_plain_file,
    remove_tree,
    sync_all,
    write_atomically,
)
from gridkit.bundle import parcel, travel
from gridkit.bundle.questions import MOST_ANSWER_BYTES, parse_answer, parse_question
from gridkit.bundle.records import STREAMS
from gridkit.bundle.shared import RUNNER, WITHDRAWN, SharedFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

    from gridkit.bundle.records import Manifest

_CODE = "runner.zip"
_MAIN = f"""import sys
sys.path[0] += "/{_CODE}"
from gridkit.node.travelling import main
sys.exit(main(sys.argv[1:]))
"""
_UNCHECKED = b"\1" + bytes(11)  # the rest of the header of a .pyc that needs no check (PEP 552)
_MOST_STARTED = 10**9 - 1

_zipping = threading.Lock()  # or each of the first bundles would compile the runner


def pack_bundle(path: str, runner: str) -> None:
    """Make the OUTWARD folder of a staged bundle appear whole, unless it exists."""
    root, draft = os.path.dirname(os.path.dirname(path)), f"{path}/packing"
    if os.path.isdir(f"{path}/{travel.OUTWARD}"):
        return
    remove_tree(draft)
    needed = (os.path.normpath(each) for each in (path, *_needed(SharedFolder(path).manifest())))
    names = {each.removeprefix(f"{root}/") for each in needed if each.startswith(f"{root}/")}
    entries = parcel.contents(root, names)
    os.mkdir(draft)
    # A symbolic link could lead to a later version of a file, while ARC awaits the first's size.
    parcel.save(root, entries, f"{draft}/{travel.PARCEL}", parcel.link_or_copy)
    with _zipping:
        parcel.link_or_copy(_zipped(runner), f"{draft}/{_CODE}")
    write_atomically(f"{draft}/__main__.py", _MAIN.encode(), durable=False)
    os.rename(draft, f"{path}/{travel.OUTWARD}")


def _needed(manifest: Manifest) -> set[str]:
    """The staged files that the bundle's own workunits use."""
    files, paths = manifest.input_folder, {*manifest.awaited}
    if not manifest.site_input_folder:  # or its workunits may open any of the job's files
        paths.discard(files)
    paths.update(f"{files}/{name}" for name in manifest.listed("inputs"))
    return paths


def _zipped(runner: str) -> str:
    """The runner as one file. A node with another Python passes over the compiled code in it."""
    if not os.path.exists(path := f"{runner}/{_CODE}"):
        import marshal
        import zipfile
        from importlib.util import MAGIC_NUMBER

        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, *_ in parcel.contents(runner, ["gridkit"]):
                if name.endswith(".py"):
                    archive.writestr(name, source := read_file(f"{runner}/{name}"))
                    code = marshal.dumps(compile(source, name, "exec", dont_inherit=True))
                    archive.writestr(f"{name}c", MAGIC_NUMBER + _UNCHECKED + code)
        write_atomically(path, packed.getvalue())
    return path


def receive(path: str) -> None:
    """Take in what a travelling bundle has sent since the last call. A kill does no harm."""
    bundle = SharedFolder(path)
    if os.path.isdir(f"{path}/{travel.OUTWARD}") and bundle.claimant() != WITHDRAWN:
        with contextlib.suppress(FileNotFoundError):  # nothing more has come, or it was discarded
            _Receiver(bundle).receive()
            _answer_questions(bundle)


def _keep_printed(bundle: SharedFolder, index: int, data: bytes) -> None:
    """Add to the copy of a running workunit's output. This can be repeated."""
    if not (answer := parse_answer(data)):
        return
    os.makedirs(folder := f"{bundle.path}/{travel.PRINTED}/{index}/{answer.attempt}", exist_ok=True)
    for stream, start, chunk in zip(STREAMS, answer.offsets, answer.chunks):
        with open(f"{folder}/{stream}", "ab") as file:
            if start <= file.tell() and start + len(chunk) <= travel.MOST_PRINTED_BYTES:
                file.write(chunk[file.tell() - start :])


def _answer_questions(bundle: SharedFolder) -> None:
    """Answer for the runner, from what it has sent unasked."""
    for index in {each.index for each in map(parse_question, bundle.questions.pending()) if each}:
        folder = f"{bundle.path}/{travel.PRINTED}/{index}"
        if attempt := max(map(int, list_folder(folder)), default=0):
            out, errors = (f"{folder}/{attempt}/{stream}" for stream in STREAMS)
            with open(out, "rb") as first, open(errors, "rb") as second:
                bundle.questions.answer(index, attempt, (first.fileno(), second.fileno()))


class _Receiver:
    def __init__(self, bundle: SharedFolder) -> None:
        self._bundle = bundle
        self._draft = f"{bundle.path}/unpacking"
        self._progress = f"{bundle.path}/received"
        self._noted = read_file(self._progress).decode()
        run, _, offset = self._noted.partition(" ")
        self._run, self._offset = run, int(offset or 0)  # in the news; -1 when all has come

    def receive(self) -> None:
        if self._offset < 0:
            return
        with contextlib.suppress(FileNotFoundError):
            self._read_news()
        try:
            self._read_returned()
        finally:
            if self._offset and (noted := f"{self._run} {self._offset}") != self._noted:
                write_atomically(self._progress, noted.encode(), durable=False)

    def _read_news(self) -> None:
        latest = None
        with open(f"{self._bundle.path}/{travel.NEWS}", "rb") as file:
            file.seek(self._offset)
            while line := file.readline(travel.MOST_NEWS_BYTES):
                if not line.endswith(b"\n") and len(line) < travel.MOST_NEWS_BYTES:
                    break
                news, packed = travel.decode_news(line) or (None, b"")
                if news and self._accepts(news):
                    if packed and self._unpack(io.BytesIO(packed)):
                        self._deliver()
                    latest = news
                self._offset += len(line)
        if latest:
            self._show(latest)

    def _read_returned(self) -> None:
        runs = list(filter(str.isalnum, list_folder(f"{self._bundle.path}/{travel.RETURNED}")))
        path = f"{self._bundle.path}/{travel.RETURNED}/{self._run or min(runs, default='')}"
        if not runs or not stat.S_ISREG(os.lstat(path).st_mode):
            return
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if not self._unpack(file, path):
                return
        line = read_plain_file(f"{self._draft}/{travel.LAST_NEWS}", travel.MOST_NEWS_BYTES)
        news, _ = travel.decode_news(line) or (None, b"")
        if news and self._accepts(news):
            self._deliver()
            self._show(news)
        self._offset = -1

    def _accepts(self, news: travel.News) -> bool:
        """Only one start of the job counts, or one's report could pass for another's files."""
        if not self._run:
            self._run = news.run
            write_atomically(self._progress, f"{news.run} 0".encode(), durable=False)
            self._bundle.claim(RUNNER)
        return news.run == self._run and self._bundle.claimant() != WITHDRAWN

    def _unpack(self, file: BinaryIO, path: str = "") -> bool:
        remove_tree(self._draft)
        os.mkdir(self._draft)
        try:
            made = parcel.unpack(file, self._draft, path)
        except parcel.Incomplete:
            return False
        if os.path.isdir(f"{self._draft}/results"):
            sync_all(made)
        return True

    def _deliver(self) -> None:
        """Results go before their reports. What has come before stays, since it may be in use."""
        indexes = list_folder(path) if os.path.isdir(path := f"{self._draft}/results") else []
        names = [f"results/{index}" for index in indexes]
        for name in sorted(list_folder(self._draft)):
            names += [name] if name in STREAMS or re.fullmatch("report[.][0-9]+", name) else []
            if found := re.fullmatch(f"{travel.PRINTED}[.]([0-9]{{1,18}})", name):
                with contextlib.suppress(OSError):  # it is only for gk-tail
                    data = read_plain_file(f"{self._draft}/{name}", MOST_ANSWER_BYTES)
                    _keep_printed(self._bundle, int(found[1]), data)
        for name in names:
            if not os.path.lexists(target := f"{self._bundle.path}/{name}"):
                os.rename(f"{self._draft}/{name}", target)

    def _show(self, news: travel.News) -> None:
        bundle = self._bundle
        bundle.claim(RUNNER)
        if news.claimant not in (bundle.claimant(), WITHDRAWN):
            bundle.change_claim(news.claimant)
        bundle.count_start(min(news.started, _MOST_STARTED))
        bundle.close_count()
        bundle.beat(news.pulse)
        if news.current != bundle.current():
            bundle.mark_current(None)
            bundle.mark_current(news.current)
        if news.is_finished and not bundle.is_finished():
            bundle.mark_finished()
