"""A site's part of a folder that it shares with a cluster: the runner, inputs and bundles."""

from __future__ import annotations

import os
import stat
import zlib
from functools import cached_property

import gridkit
from gridkit.base.copying import copy_tree
from gridkit.base.errors import BadInput
from gridkit.base.files import has_less_room, list_folder, remove_tree, sync_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from gridkit.backends.interface import Launch
    from gridkit.bundle.records import Manifest

_FULL_BELOW = 4 << 20
_RUNNER_PACKAGES = ("base", "bundle", "node")
_RUNNER_MAIN = (
    b"import sys\nfrom gridkit.node.runner.batch import main\nsys.exit(main(sys.argv[1:]))\n"
)


class NotCopied(Exception):
    """A job's own files cannot be put in the shared folder."""


class Stage:
    """Everything appears by rename. The dispatch lock keeps writers apart."""

    def __init__(self, shared: str, site: str) -> None:
        self._shared = shared
        self.root = f"{shared}/gridkit-{site}"
        self.bundles = f"{self.root}/bundles"
        self.logs = f"{self.root}/logs"
        self._inputs = f"{self.root}/inputs"
        self._runners = f"{self.root}/runners"
        self._trash = f"{self.root}/trash"

    def prepare(self) -> None:
        """The shared folder itself is never made here: it may just not be mounted."""
        _check_owned(self._shared, stat.S_IWGRP | stat.S_IWOTH)
        for folder in (
            self.root,
            self.bundles,
            self.logs,
            self._inputs,
            self._runners,
            self._trash,
        ):
            if not os.path.isdir(folder):
                os.mkdir(folder, 0o700)
        _check_owned(self.root, 0o077)

    def trouble(self) -> str:
        """Why nothing can be staged now; empty if it can."""
        try:
            self.prepare()
            is_full = has_less_room(self.root, _FULL_BELOW)
        except BadInput as error:
            return str(error)
        except OSError as error:
            return f"{error.filename}: {error.strerror}"
        return f"{self._shared} is full" if is_full else ""

    @cached_property
    def _code(self) -> tuple[dict[str, bytes], int]:
        """Read once: after an upgrade, a running dispatcher still writes bundles for this code."""
        sources = dict(_runner_sources())
        return sources, zlib.crc32(repr(sorted(sources.items())).encode())

    def runner(self) -> str:
        """A folder that Python can run, with this gridkit's code in it."""
        sources, checksum = self._code
        folder = f"{self._runners}/{checksum:08x}"
        if not os.path.isfile(f"{folder}/__main__.py"):
            draft = f"{self._trash}/{os.urandom(6).hex()}"
            for name, code in sources.items():
                os.makedirs(os.path.dirname(f"{draft}/{name}"), exist_ok=True)
                with open(f"{draft}/{name}", "wb") as file:
                    file.write(code)
            self._put_in_place(draft, folder)
        return folder

    def drop_runners_but(self, current: str) -> None:
        """Only while no bundle could be using one."""
        old = {f"{self._runners}/{name}" for name in list_folder(self._runners)} - {current}
        for path in old if old and not list_folder(self.bundles) else ():
            self.discard(path)

    def create(self, launch: Launch) -> None:
        """Write a bundle that names no file outside the shared folder, where it has a choice."""
        manifest, path = launch.manifest, launch.folder.path
        job = f"{self._inputs}/{launch.needs.job_id}"
        awaited = self._stage_inputs(manifest, f"{job}/files")
        # One that this account may only run has to be on the nodes.
        readable = (app for app in _apps_used(launch) if os.access(app, os.R_OK))
        manifest.spares = {app: self._spare(app, job) for app in readable}
        carried: dict[str, str] = {}

        def moved(fields: Any) -> Any:
            for source in fields.get("carried", ()):
                name = os.path.basename(source)
                carried.setdefault(source, f"{path}/carried/{len(carried)}/{name}")
            if "carried" not in fields:
                return fields
            return {**fields, "carried": [carried[source] for source in fields["carried"]]}

        manifest.shared, manifest.tasks = moved(manifest.shared), list(map(moved, manifest.tasks))
        present = {source: copy for source, copy in carried.items() if os.path.exists(source)}
        manifest.awaited = [*awaited, *manifest.spares.values(), *present.values()]
        manifest.bells = manifest.job_folder = ""
        if launch.needs.reuses_inputs:
            manifest.cache = f"{os.path.basename(self.root)}-{launch.needs.job_id}"
        launch.folder.create(manifest)
        for source, copy in present.items():
            os.makedirs(os.path.dirname(copy))
            _copy(source, copy)

    def jobs(self) -> list[str]:
        return list_folder(self._inputs)

    def drop_job(self, job_id: str) -> None:
        self.discard(f"{self._inputs}/{job_id}")

    def discard(self, path: str) -> None:
        """A node may still hold a file open in it. If so, the next call tries again."""
        trash = f"{os.path.dirname(os.path.dirname(path))}/{os.path.basename(self._trash)}"
        try:
            os.rename(path, f"{trash}/{os.urandom(6).hex()}")
            for name in os.listdir(trash):
                remove_tree(f"{trash}/{name}")
        except OSError:
            pass

    def _stage_inputs(self, manifest: Manifest, copy: str) -> list[str]:
        """Point the manifest at a copy of the job's files, if it uses any. Returns its paths."""
        all_fields, files = (manifest.shared, *manifest.tasks), manifest.input_folder
        words = {word for fields in all_fields for word in fields.get("command", ())}
        named = {path.rstrip(",:; ") for word in words for path in word.split(files)[1:]}
        if not named and not any(fields.get("inputs") for fields in all_fields):
            return []
        awaited = [self._copied_once(files, copy)]
        for path in (os.path.normpath(f"/{each}") for each in named):
            awaited += self._top_up(files + path, copy + path)
        manifest.input_folder, manifest.site_input_folder = copy, files if named else ""
        return awaited

    def _spare(self, app: str, job: str) -> str:
        found = os.stat(app)
        version = zlib.crc32(os.fsencode(f"{app} {found.st_size} {found.st_mtime_ns}"))
        return self._copied_once(app, f"{job}/{version:08x}/{os.path.basename(app)}")

    def _top_up(self, source: str, target: str) -> list[str]:
        """Copy what a script has made since the first copy. Returns the new paths."""
        if not os.path.lexists(target):
            return [self._copied_once(source, target)] if os.path.exists(source) else []
        if not os.path.isdir(source):
            return []
        present = set(os.listdir(target))
        return [
            path
            for each in os.scandir(source)
            if each.name not in present or each.is_dir(follow_symlinks=False)
            for path in self._top_up(each.path, f"{target}/{each.name}")
        ]

    def _copied_once(self, source: str, target: str) -> str:
        if not os.path.lexists(target) and os.path.exists(source):
            draft = f"{self._trash}/{os.urandom(6).hex()}"
            _copy(source, draft)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            self._put_in_place(draft, target)
        return target

    def _put_in_place(self, draft: str, target: str) -> None:
        """It is never looked at again, so a power cut must not leave it half written."""
        inside = [f"{top}/{name}" for top, _, names in os.walk(draft) for name in (".", *names)]
        sync_all(inside or [draft])
        if os.path.lexists(target):
            remove_tree(target)  # a purge of the file system has left part of it
        os.rename(draft, target)


def _copy(source: str, target: str) -> None:
    try:
        copy_tree(os.path.realpath(source), target)
    except OSError as error:
        remove_tree(target)  # or the folder would stay full
        raise NotCopied(
            f"the job's files cannot be copied to its shared folder: {error.strerror}"
        ) from None


def _check_owned(folder: str, forbidden: int) -> None:
    found = os.stat(folder)
    if found.st_uid != os.geteuid() or found.st_mode & forbidden:
        raise BadInput(
            f"{folder} is open to other accounts, who could change what the nodes run; "
            "it must belong to this one, with mode 700"
        )


def _apps_used(launch: Launch) -> set[str]:
    manifest = launch.manifest
    programs = {
        fields[role][0]
        for fields in (manifest.shared, *manifest.tasks)
        for role in fields.keys() & {"command", "prologue", "epilogue"}
    }
    return set(filter(os.path.isfile, programs.intersection(launch.needs.apps.values())))


def _runner_sources() -> Iterator[tuple[str, bytes]]:
    package = os.path.dirname(gridkit.__file__)
    paths = [gridkit.__file__]
    for part in _RUNNER_PACKAGES:
        for top, _, names in os.walk(f"{package}/{part}"):
            paths += [f"{top}/{name}" for name in names if name.endswith(".py")]
    for path in paths:
        with open(path, "rb") as file:
            yield f"gridkit{path.removeprefix(package)}", file.read()
    yield "__main__.py", _RUNNER_MAIN
