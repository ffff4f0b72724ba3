"""The place at the far end of an ssh connection. Each answer is checked before it is used."""

from __future__ import annotations

import io
import json
import os
import time
import zlib

from gridkit.backends.batch.place import Place, Sighting, no_progress
from gridkit.backends.ssh.start import workstation_code
from gridkit.backends.ssh.transfers import Download, Upload
from gridkit.base.errors import printable
from gridkit.bundle.folder import decode_report
from gridkit.bundle.questions import MOST_ANSWER_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.place import Orders, Progress, SharedPaths
    from gridkit.backends.batch.tree_stream import Piece
    from gridkit.backends.ssh.link import Lane, Link
    from gridkit.bundle.records import Manifest, Report

_KEEP_INPUTS = 2 * 24 * 3600  # seconds

_WORKSTATION = "gridkit-workstation"
_MOST_MANIFESTS = 16  # in a call
_PIECE_BYTES = 1 << 20  # of manifests, since even one may be too large for a message
_COUNT = range(10**9)
_SIGHTING = {
    "exists": bool,
    "claimant": str,
    "is_recalled": bool,
    "is_finished": bool,
    "started": _COUNT,
    "current": (_COUNT, type(None)),
    "pulse": int,
    "reports": [str],
}


def has_shape(value: Any, shape: Any) -> bool:
    """A shape is a type, a range, a tuple of choices, a list of one shape, or a dict of shapes."""
    if isinstance(shape, tuple):
        return any(has_shape(value, each) for each in shape)
    if isinstance(shape, range):
        return type(value) is int and value in shape
    if isinstance(shape, list):
        return type(value) is list and all(has_shape(each, shape[0]) for each in value)
    if isinstance(shape, dict):
        has_keys = type(value) is dict and value.keys() == shape.keys()
        return has_keys and all(has_shape(value[key], shape[key]) for key in shape)
    return type(value) is shape


class FarHost(Place):
    """`own` is the agent's folder, as for ThisHost. Several may share a link."""

    def __init__(self, link: Link, own: str = "", options: Mapping[str, Any] = {}) -> None:
        self.link = link
        self.prefix = f"{link.login.destination}:"
        self._own = os.path.basename(own)
        self._keep_inputs = options.get("keep_inputs", _KEEP_INPUTS)
        self._creates = bool(options.get("is_scientists"))  # no set-up has made its folder
        self._user = ""

    def logins(self) -> int:
        return self.link.logins

    def _lane(self, paths: SharedPaths | None = None, progress: Progress = no_progress) -> Lane:
        lane = self.link.lane(progress)
        if paths:
            lane.ask("enter", self._own, paths.shared, paths.site)
        return lane

    def _call(self, shape: object, name: str, *arguments: object, **about: Any) -> Any:
        with self._lane(**about) as lane:
            return _checked(lane, lane.call(name, *arguments)[0], shape)

    def _facts(self) -> list[str]:
        with self._lane() as lane:
            facts: list[str] = _checked(lane, lane.call("facts")[0], [str])
            if len(facts) != 2 or not all(map(_is_absolute, facts)):
                raise lane.garbled()
        return facts

    def home(self) -> str:
        return self._facts()[0]

    def python(self) -> str:
        return self._facts()[1]

    def find_command(self, name: str) -> str:
        found: str = self._call(str, "find_command", name)
        return found if _is_absolute(found) else ""

    def variables(self, names: Sequence[str]) -> dict[str, str]:
        found = self._call(dict, "variables", names)
        return {name: printable(str(found[name])) for name in names if name in found}

    def user(self) -> str:
        self._user = self._user or printable(self._call(str, "user"))
        return self._user

    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        seconds: float,
        stdin: str = "",
        harmless: Sequence[int] = (),
    ) -> str:
        if os.path.basename(command[0]) == _WORKSTATION:
            return _text(self._run_workstation(command[1:], stdin))
        return _text(self._call(str, "run", command, variables, seconds, stdin, [*harmless]))

    def _run_workstation(self, words: Sequence[str], stdin: str) -> str:
        with self._lane() as lane:
            # Its code is sent only if the far disk lacks it.
            for code in (b"", workstation_code()):
                name = f"{zlib.crc32(workstation_code()):08x}"
                said, _ = lane.call("run_workstation", name, words, stdin, data=code)
                if said is not None:
                    break
            return str(_checked(lane, said, str))

    def prepare(self, paths: SharedPaths, *, create: bool = False) -> str:
        create = create or self._creates
        trouble = self._call(str, "prepare", create, self._keep_inputs, paths=paths)
        return printable(trouble and f"{self.prefix}{trouble[:2000]}")

    def listing(self, folder: str) -> list[str]:
        names = self._call([str], "listing", folder)
        return [each for each in names if _is_name(each)]

    def put(self, paths: SharedPaths, copies: Mapping[str, str], progress: Progress) -> None:
        with self._lane(paths, progress) as lane:
            Upload(lane, self.link.traffic, progress, self.link.login.destination).run(copies)

    def create_bundles(
        self, paths: SharedPaths, manifests: Mapping[str, Manifest], progress: Progress
    ) -> None:
        fields = [(path, vars(each)) for path, each in manifests.items()]
        with self._lane(paths, progress) as lane:
            for first in range(0, len(fields), _MOST_MANIFESTS):
                text = json.dumps(dict(fields[first : first + _MOST_MANIFESTS])).encode()
                for at in range(0, len(text), _PIECE_BYTES):
                    lane.ask("add_manifests", data=text[at : at + _PIECE_BYTES])
                lane.ask("create_bundles")
            while lane.unanswered:
                lane.answer()

    def pack_bundle(self, path: str, runner: str) -> None:
        self._call(type(None), "pack_bundle", path, runner)

    def visit(self, orders: Sequence[Orders], progress: Progress) -> list[Sighting]:
        if not orders:
            return []
        with self._lane(progress=progress) as lane:
            began = time.monotonic()
            answer = lane.call("visit", list(map(vars, orders)))[0]
            answer = _checked(lane, answer, {"seconds": float, "sightings": [_SIGHTING]})
            if len(answer["sightings"]) != len(orders):
                raise lane.garbled()
        self.travel = max(0.0, time.monotonic() - began - max(0.0, answer["seconds"]))
        return [Sighting(**each) for each in answer["sightings"]]

    def pass_questions(self, bundle: str, names: Sequence[str]) -> dict[str, bytes]:
        with self._lane() as lane:
            sizes, data = lane.call("pass_questions", bundle, names)
            _checked(lane, sizes, [range(MOST_ANSWER_BYTES + 1)])
        answers = io.BytesIO(data)
        return {name: answers.read(size) for name, size in zip(names, sizes) if size}

    def report(
        self, bundle: str, serial: str, progress: Progress
    ) -> tuple[Report, dict[int, list[int]]]:
        with self._lane(progress=progress) as lane:
            extents, data = lane.call("report", bundle, serial)
            if not all(len(each) == 3 for each in _checked(lane, extents, [[int]])):
                raise lane.garbled()
        return decode_report(data), {index: extent for index, *extent in extents}

    def get(
        self, folder: str, names: Sequence[str], partial: str, progress: Progress
    ) -> Iterator[Piece]:
        if names:
            with self._lane(progress=progress) as lane, self._lane(progress=progress) as large:
                where = self.link.login.destination
                download = Download((lane, large), self.link.traffic, progress, where, partial)
                yield from download.stream(folder, names)

    def end_of(self, path: str, most_bytes: int) -> str:
        return _text(self._call(str, "end_of", path, most_bytes)[-most_bytes:])

    def discard(self, paths: SharedPaths, doomed: Sequence[str], progress: Progress) -> None:
        self._call(type(None), "discard", doomed, paths=paths, progress=progress)

    def tidy(self, paths: SharedPaths) -> None:
        self._call(type(None), "tidy", paths=paths)

    def enrol(self, paths: SharedPaths, ce: str, *, is_workstation: bool) -> None:
        self._call(type(None), "enrol", _user(paths, ce), is_workstation, paths=paths)

    def leave(self, paths: SharedPaths, ce: str, *, keeps_shared: bool) -> None:
        """Undo `enrol`, and remove each folder that no other CE uses."""
        self._call(type(None), "leave", _user(paths, ce), keeps_shared, paths=paths)


def _user(paths: SharedPaths, ce: str) -> str:
    return f"{paths.site}-{zlib.crc32(ce.encode()):08x}"


def _checked(lane: Lane, value: Any, shape: object) -> Any:
    if not has_shape(value, shape):
        raise lane.garbled()
    return value


def _text(said: str) -> str:
    """Without the lone surrogates that JSON can hold, and no file or terminal can."""
    return said.encode(errors="replace").decode()


def _is_absolute(path: str) -> bool:
    return path.startswith("/") and path.isprintable() and len(path) < 4096


def _is_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name
