"""Setting aside the outputs that go to storage elements, so that they never reach the broker."""

from __future__ import annotations

import os

from gridkit.base.record import Record
from gridkit.bundle.outputs import free_name
from gridkit.bundle.transfers import DataFile
from gridkit.node.sandbox.inputs import Changes
from gridkit.node.sandbox.outputs import Outputs
from gridkit.storage.urls import Url

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from gridkit.bundle.transfers import Transfers
    from gridkit.node.sandbox.scratch_space import ScratchSpace


class Outgoing(Record):
    path: str
    result: str  # its name among the results
    url: str
    name: str = ""  # its logical name


class DivertedOutputs(Outputs):
    """Finds and checks outputs as any are, but only lists those that have a destination.

    `fetched` are the inputs from storage elements that are as they came.
    """

    def __init__(
        self,
        space: ScratchSpace,
        results: str,
        unfinished: Collection[int],
        transfers: Transfers,
        fetched: Collection[str],
    ) -> None:
        super().__init__(space, results, unfinished)
        self.outgoing: dict[str, Outgoing] = {}  # by URL
        self.missing: list[str] = []  # of OutputData
        self.clashes: list[str] = []  # the URLs that two files would have
        self._is_keeping_changes = False
        self._transfers = transfers
        self._fetched = fetched
        changes, self._changes = self._changes, Changes()  # or their folders would seem changed
        vars(self._changes).update(vars(changes), added=sorted({*changes.added} - {*fetched}))
        self._destinations = iter(transfers.destinations)
        self._url_for: Callable[[str], str] | None = None  # given a result's name
        self._own_name = ""  # the base name of the output at hand; its result may have a number
        self._data_files: dict[str, list[Outgoing]] = {}  # by path
        for each in (DataFile(**fields) for fields in transfers.data):
            self._divert_data(each)

    def _divert_data(self, data: DataFile) -> None:
        self._url_for = lambda _: data.url
        if os.path.isfile(data.file) and self._keep(data.file, os.path.basename(data.file)):
            self.outgoing[data.url].name = data.name
            self._data_files.setdefault(data.file, []).append(self.outgoing[data.url])
        else:
            self.missing.append(data.file)
        self._url_for = None

    def keep_entry(self, entry: str, *, is_named: bool, streams: Collection[str]) -> list[str]:
        """Call it once for each entry of OutputSandbox, in order."""
        if not (destination := next(self._destinations, "")):
            return super().keep_entry(entry, is_named=is_named, streams=streams)
        url, earlier = Url(destination), {*self.names, *streams}

        def url_for(result: str) -> str:
            below = ["" if url.name else self._own_name, result.partition("/")[2]]
            return url.below("/".join(filter(None, below))).plain.rstrip("/")

        self._url_for = url_for
        kept = super().keep_entry(entry, is_named=is_named, streams=streams)
        for path in earlier.intersection(kept):  # kept already, and wanted here as well
            if os.path.isfile(path):
                self._own_name = os.path.basename(path)
                self._keep(path, self.names.get(path, path))
        self._url_for = None
        return kept

    def keep_as(self, path: str, name: str) -> bool:
        self._own_name = os.path.basename(path)
        if is_kept := super().keep_as(path, name):
            self.reserve([name])  # also if it is only uploaded
        return is_kept

    def name_data_files(self) -> None:
        """Give each file of OutputData a name that no other result has. Call it last."""
        for path, uploads in self._data_files.items():
            name = self.names.get(path) or free_name(os.path.basename(path), self._taken)
            self.reserve([name])
            for each in uploads:
                each.result = name

    def keep_changes(self, streams: Collection[str]) -> None:
        base = self._transfers.base
        self._url_for = (lambda result: Url(base).below(result).plain) if base else None
        self._is_keeping_changes = True
        super().keep_changes({*streams, *self._fetched})
        self._url_for, self._is_keeping_changes = None, False

    def keep_file(self, path: str, name: str, *, may_link: bool = True) -> None:
        if self._is_keeping_changes and path in self._data_files:
            self.names[path] = name
        if self._is_keeping_changes and (path in self._data_files or path in self._fetched):
            return
        if self._url_for:
            url = self._url_for(name)
            if (
                self.outgoing.setdefault(url, Outgoing(path=path, result=name, url=url)).path
                == path
            ):
                return
            self.clashes.append(url)
        super().keep_file(path, name, may_link=may_link)

    def bring_back(self) -> None:
        """Keep among the results what could not be uploaded."""
        for each in self.outgoing.values():
            if not os.path.lexists(f"{self._results}/{each.result}"):
                super().keep_file(each.path, each.result, may_link=False)

    def _is_new(self, path: str) -> bool:
        return path not in self._fetched and super()._is_new(path)
