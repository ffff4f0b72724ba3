"""Copying a job's inputs, apps and bundles to the shared folder."""

from __future__ import annotations

import os
import zlib
from contextlib import closing

from gridkit.backends.batch.job_folder.arguments import paths_in_arguments
from gridkit.backends.batch.job_folder.copy import FolderCopy
from gridkit.base.copying import write_new_file
from gridkit.base.file_pack import FilePack, spread
from gridkit.base.files import remove_tree
from gridkit.bundle.records import ROLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.place import Place, Progress, SharedPaths
    from gridkit.bundle.records import Manifest


class Staging:
    """One run of copies, in one thread. They are planned first, since each call may take long."""

    def __init__(self, place: Place, paths: SharedPaths, progress: Progress) -> None:
        self._place = place
        self._paths = paths
        self._progress = progress
        self._listings: dict[str, set[str]] = {}
        self._folders: dict[str, FolderCopy] = {}  # by the job's folder of files
        self._wanted: dict[FolderCopy, set[str]] = {}  # the files in each that nodes will await
        self._copies: dict[str, str] = {}  # the source of each target
        self._manifests: dict[str, Manifest] = {}
        self._carried: dict[str, str] = {}
        self._unpacked: list[str] = []  # folders on the site, until they have been copied

    def runner(self, source: str, *, drop_others: bool) -> None:
        runners, name = self._paths.runners, os.path.basename(source)
        present = self._listing(f"{runners}/{name}")
        if is_new := "__main__.py" not in present:
            if present:  # a purge has left part
                self._place.discard(self._paths, [f"{runners}/{name}"], self._progress)
            self._place.put(self._paths, {f"{runners}/{name}": source}, self._progress)
        others = self._listing(runners) - {name} if drop_others and is_new else ()
        if others and not self._listing(self._paths.bundles):
            doomed = [f"{runners}/{other}" for other in others]
            self._place.discard(self._paths, doomed, self._progress)

    def finish(self) -> None:
        """Carry out what `bundle` has planned."""
        for copy, wanted in self._wanted.items():
            copy.mend(wanted, self._progress)
        if self._copies:
            self._place.put(self._paths, self._copies, self._progress)
        for folder in self._unpacked:
            remove_tree(folder)
        self._place.create_bundles(self._paths, self._manifests, self._progress)
        if self._carried:
            self._place.put(self._paths, self._carried, self._progress)

    def bundle(self, bundle: Followed, manifest: Manifest) -> None:
        """Plan a bundle that names no file outside the shared folder, where it has a choice."""
        asked, path = bundle.submission, bundle.shared_path
        job = f"{self._paths.inputs}/{asked.job_id}"
        awaited = self._inputs(bundle, manifest, job)
        all_fields = (manifest.shared, *manifest.tasks)
        programs = {fields[role][0] for fields in all_fields for role in fields.keys() & ROLES}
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
        self._manifests[path] = manifest
        self._carried.update({copy: source for source, copy in present.items()})

    def _inputs(self, bundle: Followed, manifest: Manifest, job: str) -> list[str]:
        """Point the manifest at a copy of the job's files that it uses. Returns their paths."""
        if not (named := paths_in_arguments(manifest)):
            return self._own_inputs(bundle, manifest, f"{job}/parts")
        files, ce = manifest.input_folder, bundle.submission.ce
        spread(files, self._progress)
        if files not in self._folders:
            self._folders[files] = FolderCopy(self._place, self._paths, files, job, ce)
        copy = self._folders[files]
        copy.update(manifest, self._progress)
        manifest.input_folder, manifest.site_input_folder = copy.path, files
        named.update(f"/{name}" for name in manifest.listed("inputs"))
        inside = (os.path.normpath(path.lstrip("/")) for path in named if path[:1] == "/")
        present = {
            path for path in inside if path[:3] != "../" and os.path.isfile(f"{files}/{path}")
        }
        self._wanted.setdefault(copy, set()).update(present)
        return [copy.path, *(f"{copy.path}/{path}" for path in present)]

    def _own_inputs(self, bundle: Followed, manifest: Manifest, copy: str) -> list[str]:
        """Only those of its own workunits, so that a sweep starts before the rest have crossed.

        Each goes below its depth, so that a folder is never taken for whole because a file in it is
        there. Those from the job's pack go as one folder for each bundle.
        """
        users: list[Any] = [e for e in (manifest.shared, *manifest.tasks) if e.get("inputs")]
        if not users:
            return []
        files = manifest.input_folder
        names = {name: "" for each in users for name in each["inputs"]}  # with its path in `copy`
        unpacked, awaited = f"{bundle.folder.path}/unpacked", [copy]
        remove_tree(unpacked)
        with closing(FilePack(files, names)) as pack:
            for name in names:
                self._progress()
                if packed := pack.get(f"{files}/{name}"):
                    names[name] = f"packed/{bundle.number}/{name}"
                    os.makedirs(os.path.dirname(f"{unpacked}/{name}"), exist_ok=True)
                    write_new_file(f"{unpacked}/{name}", *packed)
                    continue
                names[name] = f"{name.count('/')}/{name}"
                if os.path.exists(f"{files}/{name}"):  # or the runner says which is missing
                    self._copy_once(f"{files}/{name}", f"{copy}/{names[name]}")
                    awaited.append(f"{copy}/{names[name]}")
        if os.path.isdir(unpacked):
            awaited.append(f"{copy}/packed/{bundle.number}")
            self._copies[awaited[-1]] = unpacked
            self._unpacked.append(unpacked)
        for fields in users:
            fields["inputs"] = [names[name] for name in fields["inputs"]]
        manifest.input_folder = copy
        return awaited if len(awaited) > 1 else []

    def _spare(self, app: str, job: str) -> str:
        found = os.stat(app)
        version = zlib.crc32(os.fsencode(f"{app} {found.st_size} {found.st_mtime_ns}"))
        self._copy_once(app, copy := f"{job}/{version:08x}/{os.path.basename(app)}")
        return copy

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            self._progress()
            above, name = os.path.split(folder)
            # A sweep may have a folder for each row, and each listing is a round trip.
            is_inner = above.startswith(f"{self._paths.inputs}/")
            may_exist = not is_inner or name in self._listing(above)
            self._listings[folder] = set(self._place.listing(folder) if may_exist else ())
        return self._listings[folder]

    def _copy_once(self, source: str, target: str) -> None:
        folder, name = os.path.split(target)
        if os.path.exists(source) and name not in self._listing(folder):
            self._copies[target] = source
            self._listing(folder).add(name)
