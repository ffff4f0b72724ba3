"""Reading the results of a node's parents: the files of its ForEach, and those that it gathers."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import closing, contextmanager

from gridkit.base.errors import BadInput, printable
from gridkit.base.files import remove_tree, sync_all
from gridkit.bundle.folder import BundleFolder
from gridkit.bundle.outputs import uploads_file
from gridkit.bundle.records import STREAMS
from gridkit.flow.collect.results import count_entries
from gridkit.jobs import inputs
from gridkit.jobs.dag import prepared_folder
from gridkit.state.store import Store
from gridkit.state.tables import sweeps, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.flow.storage.uploaded import Uploaded
    from gridkit.jobs.job import Job
    from gridkit.state.layout import Layout
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

EACH_ROWS = ".rows"  # in a node's prepared folder; no node's name has a dot

_PAGE = 2000


class Lacking(Exception):
    """A node cannot run for want of its parents' files. It has a cause, and perhaps a detail."""


class Abandoned(Exception):
    """The feeder is closing."""


class NodeInputs:
    """Fills one node's prepared folder. It has its own connection to the store, for a thread."""

    def __init__(
        self, layout: Layout, job: JobRow, record: Job, at: int, abandoned: Callable[[], bool]
    ) -> None:
        self._layout = layout
        self._job = job
        self._record = record
        self._node = record.nodes[at]
        self._folder = prepared_folder(layout.job(job.id).files, at)
        self._abandoned = abandoned
        self._made: list[str] = []
        self._remote: dict[str, str] = {}  # the URLs of gathered files that were uploaded
        self._executables: list[str] = []  # among those

    def prepare(self) -> int | None:
        """Returns how many files its ForEach has found, if it has one. All is on disk by then."""
        if self._node.keys().isdisjoint(("gathers", "each")):
            return None
        remove_tree(self._folder)  # what a feeder that died had begun
        os.makedirs(self._folder)
        above = os.path.dirname(self._folder)
        self._made = [self._folder, above, os.path.dirname(above)]
        wanted: dict[int, list[str]] = {}
        for parent, pattern in self._node.get("gathers", ()):
            wanted.setdefault(parent, []).append(pattern)
        with closing(Store(self._layout.home)) as self._store:
            for parent, patterns in wanted.items():
                self._gather(parent, patterns)
            count = self._list(*self._node["each"]) if "each" in self._node else None
        if self._remote:
            self._list_remote()
        sync_all(self._made)
        return count

    def _list(self, parent: int, pattern: str) -> int:
        count = 0
        with open(f"{self._folder}/{EACH_ROWS}", "w", encoding="ascii") as file:
            for unit in self._workunits_of(parent):
                with self._results(parent, unit) as results:
                    paths = self._matches(results, self._uploaded(results), pattern)
                for path in sorted(paths, key=inputs.natural_order):
                    file.write(f"{json.dumps([os.path.basename(path), unit.idx, path])}\n")
                count += len(paths)
        self._made.append(file.name)
        if not count and self._record.requires_outputs:
            raise Lacking(
                f"node {self._node['name']} has nothing to run for: no result of node "
                f"{self._name(parent)} matches {printable(pattern[:200])}",
                "if that may be so, set AllowMissingOutputs = true",
            )
        return count

    def _gather(self, parent: int, patterns: list[str]) -> None:
        """Link each workunit's files as NAME/NUMBER/FILE. A workunit is given copies of them."""
        self._make_folder(top := f"{self._folder}/{self._name(parent)}")
        for number, unit in enumerate(self._workunits_of(parent)):
            self._make_folder(target := f"{top}/{number}")
            names: set[str] = set()
            with self._results(parent, unit) as results:
                uploaded = self._uploaded(results)
                for pattern in patterns:
                    found = self._matches(results, uploaded, pattern)
                    if not found and pattern in STREAMS:
                        found = [pattern]
                    elif not found:
                        raise Lacking(
                            f"node {self._node['name']} lacks an input: "
                            f"{self._name(parent)}/{number} left no {printable(pattern[:200])}"
                        )
                    names.update(found)
                for name in names:
                    source, copy = f"{results}/{name}", f"{target}/{name}"
                    urls = uploaded.at(name) if uploaded else {}
                    for file, url in urls.items():
                        if not os.path.lexists(f"{results}/{file}"):
                            path = f"{self._name(parent)}/{number}/{file}"
                            self._remote[path] = url
                            if uploaded and file in uploaded.executables:
                                self._executables.append(path)
                    if (results and os.path.exists(source)) or not (urls or name in STREAMS):
                        self._link(source, copy)
                    elif not urls:  # an empty stream is not stored
                        os.close(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o644))
                        self._made.append(copy)

    def _uploaded(self, results: str) -> Uploaded | None:
        if not (results and self._record.uses_storage):
            return None
        from gridkit.flow.storage.uploaded import Uploaded

        try:
            return Uploaded(results, self._job.id)
        except BadInput as error:
            raise Lacking(f"node {self._node['name']} lacks an input", str(error)) from None

    def _matches(self, results: str, uploaded: Uploaded | None, pattern: str) -> list[str]:
        """No wildcard takes a workunit's stdout or stderr, or its list of uploads."""
        if uploaded and uploaded.at(pattern):
            return [pattern]
        found = set(inputs.find(results, pattern, pattern) if results else [])
        if pattern in found:
            return [pattern]
        found.update(uploaded.matching(pattern) if uploaded else ())
        return list(found.difference(STREAMS, [uploads_file(self._job.id)]))

    def _list_remote(self) -> None:
        """The dispatcher reads this as it reads a parent's own list of uploads."""
        from gridkit.storage.listing import format_listing

        with open(f"{self._folder}/{uploads_file(self._job.id)}", "x", encoding="utf-8") as file:
            rows = ((path, "", url) for path, url in self._remote.items())
            file.write(format_listing(rows, self._executables))
        self._made.append(file.name)

    def _link(self, source: str, target: str) -> None:
        if os.path.isdir(source):
            self._make_folder(target)
            for name in os.listdir(source):
                self._link(f"{source}/{name}", f"{target}/{name}")
            return
        try:
            os.link(source, target)
        except OSError:  # as on a file system without hard links
            shutil.copy2(source, target)
        self._made.append(target)

    def _make_folder(self, path: str) -> None:
        os.mkdir(path)
        if self._record.remote:
            os.chmod(path, 0o755)  # its workunits may run under another account
        self._made.append(path)

    def _workunits_of(self, node: int) -> Iterator[Workunit]:
        sweep = sweeps.of_node(self._store, self._job, node)
        for indexes in sweep.ranges() if sweep else [range(node, node + 1)]:
            for at in range(0, len(indexes), _PAGE):
                if self._abandoned():
                    raise Abandoned
                page = indexes[at : at + _PAGE]
                yield from map(workunits.by_index(self._store, self._job, page).__getitem__, page)

    @contextmanager
    def _results(self, node: int, unit: Workunit) -> Iterator[str]:
        """The folder of a finished workunit, or "" if it left nothing.

        The collector moves it from its bundle after the commit, perhaps just now. So it is opened.
        """
        if not unit.entries:
            yield ""
            return
        in_bundle = f"{BundleFolder(self._layout.bundle(unit.bundle or 0)).results}/{unit.idx}"
        for path in (in_bundle, self._layout.job(self._job.id).output(unit.idx)):
            try:
                descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            except FileNotFoundError:
                continue
            try:
                if count_entries(opened := f"/proc/self/fd/{descriptor}") >= unit.entries:
                    yield opened
                    return
            finally:
                os.close(descriptor)
        raise Lacking(
            f"node {self._node['name']} lacks an input: results of node {self._name(node)} "
            f"(workunit {unit.idx}) were removed"
        )

    def _name(self, node: int) -> str:
        return str(self._record.nodes[node]["name"])
