"""Copying a job's inputs, apps and bundles to the shared folder."""

from __future__ import annotations

import os
import zlib

from gridkit.backends.batch.tree_stream import read_trees

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.place import Place, SharedPaths
    from gridkit.backends.batch.tree_stream import Piece
    from gridkit.bundle.records import Manifest

_ROLES = {"command", "prologue", "epilogue"}


class Staging:
    """One run of copies, in one thread. `progress` is called as they go, and may raise."""

    def __init__(self, place: Place, paths: SharedPaths, progress: Callable[[], None]) -> None:
        self._place = place
        self._paths = paths
        self._progress = progress
        self._listings: dict[str, set[str]] = {}

    def runner(self, source: str, *, drop_others: bool) -> None:
        runners, name = self._paths.runners, os.path.basename(source)
        if "__main__.py" not in self._listing(f"{runners}/{name}"):
            self._place.discard(self._paths, f"{runners}/{name}")  # a purge may have left part
            self._copy(source, f"{runners}/{name}")
        others = self._listing(runners) - {name} if drop_others else ()
        for other in others if others and not self._listing(self._paths.bundles) else ():
            self._place.discard(self._paths, f"{runners}/{other}")

    def bundle(self, bundle: Followed, manifest: Manifest) -> None:
        """Write a bundle that names no file outside the shared folder, where it has a choice."""
        asked, path = bundle.submission, bundle.shared_path
        job = f"{self._paths.inputs}/{asked.job_id}"
        awaited = self._inputs(manifest, f"{job}/files")
        all_fields = (manifest.shared, *manifest.tasks)
        programs = {fields[role][0] for fields in all_fields for role in fields.keys() & _ROLES}
        manifest.spares = {
            app: self._spare(app, job)
            for app in programs.intersection(asked.apps)
            if os.path.isfile(app) and os.access(app, os.R_OK)  # or it has to be on the nodes
        }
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
        if asked.reuses_inputs:
            manifest.cache = f"{os.path.basename(self._paths.root)}-{asked.job_id}"
        self._progress()
        self._place.create_bundle(self._paths, path, manifest)
        for source, copy in present.items():
            self._copy(source, copy)

    def _inputs(self, manifest: Manifest, copy: str) -> list[str]:
        """Point the manifest at a copy of the job's files, if it uses any. Returns its paths."""
        all_fields, files = (manifest.shared, *manifest.tasks), manifest.input_folder
        words = {word for fields in all_fields for word in fields.get("command", ())}
        named = {path.rstrip(",:; ") for word in words for path in word.split(files)[1:]}
        if not named and not any(fields.get("inputs") for fields in all_fields):
            return []
        self._copy_once(files, copy)
        awaited = [copy]
        for path in (os.path.normpath(f"/{each.lstrip('/')}").rstrip("/") for each in named):
            awaited += self._top_up(files + path, copy + path)
        manifest.input_folder, manifest.site_input_folder = copy, files if named else ""
        return awaited

    def _spare(self, app: str, job: str) -> str:
        found = os.stat(app)
        version = zlib.crc32(os.fsencode(f"{app} {found.st_size} {found.st_mtime_ns}"))
        self._copy_once(app, copy := f"{job}/{version:08x}/{os.path.basename(app)}")
        return copy

    def _top_up(self, source: str, target: str) -> list[str]:
        """Copy what a script has made since the first copy. Returns the new paths."""
        if self._copy_once(source, target):
            return [target]
        if not os.path.isdir(source):
            return []
        present = self._listing(target)
        return [
            path
            for each in os.scandir(source)
            if each.name not in present or each.is_dir(follow_symlinks=False)
            for path in self._top_up(each.path, f"{target}/{each.name}")
        ]

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            self._progress()
            self._listings[folder] = set(self._place.listing(folder))
        return self._listings[folder]

    def _copy_once(self, source: str, target: str) -> bool:
        folder, name = os.path.split(target)
        if not os.path.exists(source) or name in self._listing(folder):
            return False
        self._copy(source, target)
        self._listing(folder).add(name)
        return True

    def _copy(self, source: str, target: str) -> None:
        def pieces() -> Iterator[Piece]:
            for piece in read_trees({"copy": os.path.realpath(source)}):
                self._progress()
                yield piece

        self._place.put(self._paths, target, pieces())
