"""The runner of a bundle that came as its batch job's own files. See bundle/travel.py.

It unpacks the bundle, and starts the ordinary batch runner on it as a child. It prints the child's
progress and small reports as they come, and at the end packs all reports and results to return.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import signal
import sys
import time

from gridkit.base.errors import EXIT_TRY_LATER
from gridkit.base.files import read_file, write_atomically
from gridkit.bundle import parcel, travel
from gridkit.bundle.folder import read_report
from gridkit.bundle.records import STREAMS
from gridkit.bundle.shared import RUNNER, SharedFolder
from gridkit.node.runner import batch
from gridkit.node.unasked_output import UnaskedOutput

_LOOK_SECONDS = 0.25
_QUIET_SECONDS = 1.0  # between lines that have only a new count or pulse
_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def _unpack(path: str) -> SharedFolder:
    """`path` is the bundle's on the host that sent it. Its manifest names files near it."""
    root = os.path.dirname(os.path.dirname(path))
    os.mkdir(here := os.path.abspath("gridkit-files"), 0o700)
    with open(source := f"{travel.OUTWARD}/{travel.PARCEL}", "rb") as file:
        parcel.unpack(file, here, source)
    folder = SharedFolder(here + path.removeprefix(root))
    old, new = (json.dumps(f"{each}/")[:-1].encode() for each in (root, here))
    manifest = read_file(folder.manifest_path).replace(old, new)
    write_atomically(folder.manifest_path, manifest, durable=False)
    if (inputs := folder.manifest().input_folder).startswith(f"{here}/"):
        os.makedirs(inputs, exist_ok=True)
    return folder


class _Reporter:
    def __init__(self, folder: SharedFolder) -> None:
        self._folder = folder
        self._run = os.urandom(6).hex()
        self._reports: dict[str, list[str]] = {}  # the paths of each, and of its results
        self._told: dict[str, object] = {}
        self._quiet_until = 0.0
        self._ended: set[int] = set()
        self._output = UnaskedOutput(folder)

    def tell(self, *, is_last: bool = False) -> None:
        for path in self._folder.report_paths():
            if (name := os.path.basename(path)) not in self._reports:
                indexes = [each.index for each in read_report(path).outcomes]
                self._ended.update(indexes)
                self._reports[name] = [name, *(f"results/{index}" for index in indexes)]
                self._print(self._reports[name])
        with contextlib.suppress(OSError):  # The results have it all.
            if names := self._output.gather(self._ended):
                self._print(names)
        news = vars(self._news())
        is_urgent = news["current"] != self._told.get("current")
        if is_last:
            self._print(self._last_words())
        elif news != self._told and (is_urgent or time.monotonic() > self._quiet_until):
            self._print([])

    def pack(self) -> None:
        folder, news = self._folder, self._news()
        news.is_finished = folder.is_finished()
        write_atomically(
            f"{folder.path}/{travel.LAST_NEWS}", travel.encode_news(news), durable=False
        )
        names = [name for each in self._reports.values() for name in each]
        names += [travel.LAST_NEWS, *self._last_words()]
        entries = parcel.contents(folder.path, names, are_results=True)
        parcel.save(folder.path, entries, f"{travel.RETURNED}/{self._run}", os.rename)

    def _last_words(self) -> list[str]:
        return [] if self._folder.current() is None else [*STREAMS]

    def _news(self) -> travel.News:
        """The bundle is not finished until the carrier has brought the rest."""
        folder = self._folder
        return travel.News(
            run=self._run,
            claimant=folder.claimant() or RUNNER,
            started=folder.started(),
            current=folder.current(),
            pulse=folder.pulse(),
            is_finished=False,
        )

    def _print(self, names: list[str]) -> None:
        """Files that are too large for a line are left for the end."""
        news, packed = self._news(), io.BytesIO()
        with contextlib.suppress(OSError):  # The returned parcel has it all.
            entries = parcel.contents(self._folder.path, names, are_results=True)
            sizes = [size for *_, size in entries]
            size = sum(sizes) + len(json.dumps(entries))
            if sizes and max(sizes) < parcel.LARGE and size < travel.MOST_PARCEL_BYTES:
                parcel.pack(self._folder.path, entries, packed)
            line = travel.encode_news(news, packed.getvalue())
            if len(line) > travel.MOST_NEWS_BYTES:
                line = travel.encode_news(news)
            while line:
                line = line[os.write(1, line) :]
        self._told, self._quiet_until = vars(news), time.monotonic() + _QUIET_SECONDS


def _watch(child: int, reporter: _Reporter) -> int:
    """Pass on signals until the child has ended. Returns its exit status as a shell would."""
    while True:
        reporter.tell()
        caught = signal.sigtimedwait(_SIGNALS, _LOOK_SECONDS)
        if caught and caught.si_signo != signal.SIGCHLD:
            os.kill(child, caught.si_signo)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def main(argv: list[str]) -> int:
    """It takes the batch runner's arguments, in the folder to which the carrier brought OUTWARD."""
    try:
        os.makedirs(travel.RETURNED, exist_ok=True)
        folder = _unpack(argv[0])
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        if not (child := os.fork()):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.dup2(2, 1)
            return batch.main([folder.path, *argv[1:]])
        reporter = _Reporter(folder)
        status = _watch(child, reporter)
        reporter.tell(is_last=True)
        reporter.pack()
    except OSError as error:
        print(f"gridkit runner: {error}", file=sys.stderr)
        return EXIT_TRY_LATER
    return status
