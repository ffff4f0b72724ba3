"""Telling each task of a bundle which files to fetch and to upload, and with what rights."""

from __future__ import annotations

import os
import struct
from collections import Counter
from functools import cached_property

from gridkit.base.errors import BadInput, GridError, printable
from gridkit.base.files import make_folder, sync
from gridkit.broker.data.catalogue import storage_element
from gridkit.broker.table.close_storage import CLOSE, named_ads
from gridkit.bundle.outputs import uploads_file
from gridkit.bundle.transfers import DataFile, Fetch, StorageRules, Transfers
from gridkit.flow.ces.replicas import NONE_CONFIGURED
from gridkit.flow.storage.registration import is_taken, known_replicas
from gridkit.flow.storage.settings import StorageSettings
from gridkit.flow.storage.uploaded import Uploaded
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.storage.attributes import StorageFiles
from gridkit.node.proxy import settings as proxy_settings
from gridkit.state.tables import registry
from gridkit.storage import faults
from gridkit.storage.urls import Url, is_usable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from gridkit.flow.ces.elements import Element
    from gridkit.flow.site import Site
    from gridkit.jobs.plan import Plan
    from gridkit.jobs.storage.attributes import Source, WantedData
    from gridkit.state.tables.workunits import Workunit

_SENDINGS = struct.Struct("<II")  # for each workunit: its wave, and the bundles that have had that


class _Fault(Exception):
    """A cause and a detail, with which one workunit fails unstarted."""


def add_transfers(
    site: Site, plan: Plan, units: Sequence[Workunit], tasks: Sequence[dict[str, Any]], ce: Element
) -> None:
    planner = _Planner(site, plan, ce)
    rules, uploading = vars(planner.rules()), []
    fetches: list[Any] = []
    for unit, task in zip(units, tasks):
        task.pop("from_storage", None)
        try:
            transfers = planner.transfers(unit, task)
        except _Fault as fault:
            task["fault"], task["fault_detail"] = fault.args
            continue
        if transfers.fetches or transfers.targets:
            task["storage_rules"], task["transfers"] = rules, vars(transfers)
            task["requires_outputs"] = plan.job.requires_outputs
        uploading += [(unit, transfers)] * bool(transfers.targets)
        fetches += transfers.fetches
    uses = Counter(each["urls"][0] for each in fetches)
    for each in fetches:
        if uses[each["urls"][0]] > 1:
            each["is_shared"] = True
    if uploading:
        _count_sendings(site.layout.job(plan.job.id).sendings, uploading)


def _count_sendings(path: str, uploading: Sequence[tuple[Workunit, Transfers]]) -> None:
    """Attempts will not do: a workunit whose report was lost goes out again with no attempt."""
    make_folder(folder := os.path.dirname(path))
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        is_new = not os.fstat(descriptor).st_size
        for unit, transfers in uploading:
            size, at = _SENDINGS.size, _SENDINGS.size * unit.idx
            wave, count = _SENDINGS.unpack(os.pread(descriptor, size, at).ljust(size, b"\0"))
            transfers.sending = count + 1 if wave == unit.wave else 1
            os.pwrite(descriptor, _SENDINGS.pack(unit.wave, transfers.sending), at)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    if is_new:
        sync(folder)


class _Planner:
    def __init__(self, site: Site, plan: Plan, ce: Element) -> None:
        self._site = site
        self._plan = plan
        self._job = plan.job
        self._ce = ce
        self._settings = StorageSettings()
        self._uploads: dict[str, Uploaded] = {}  # by the folder of results

    def rules(self) -> StorageRules:
        job, settings = self._job, self._settings
        rules = StorageRules(job_id=job.id, is_remote=job.remote, hosts=settings.hosts)
        rules.submitters, rules.sites = job.credentials, settings.credentials
        rules.retry_for = settings.data.get("retry_for", rules.retry_for)
        subproject = registry.find(self._site.store, registry.Subproject, job.subproject)
        rules.keeps_receipts = bool(subproject and subproject.verifier)
        path = f"{self._site.layout.home}/{proxy_settings.FILE_NAME}"
        if job.remote and proxy_settings.has_owner(path, job.owner):
            kind, file = proxy_settings.own_credential(path, job.owner)
            rules.own_proxy = {} if file else proxy_settings.request_for_job(path, job.owner, None)
            rules.submitters = {"token_file" if kind == "token" else kind: file} if file else {}
            rules.sites = {key: at for key, at in rules.sites.items() if key == "trusted_cas"}
        return rules

    def transfers(self, unit: Workunit, task: dict[str, Any]) -> Transfers:
        own, number, row = self._plan.part(unit.idx, unit.line)
        try:
            files = StorageFiles(own, number, row)
            for url in files.urls:
                self._settings.check_host(self._job, url)
            data = [vars(self._data_file(unit, each)) for each in files.data]
        except GridError as error:
            raise _Fault("its storage cannot be used", str(error)) from None
        values, programs = own.values(number, row), own.template(number, row).programs.values()
        names = {own.placeholders.fill(name, values).removeprefix("./") for name, _ in programs}
        fetches = [self._fetch(each, is_program=each.name in names) for each in files.sources]
        fetches += self._from_parents(task)
        transfers = Transfers(fetches=list(map(vars, fetches)))
        if files.base or any(files.destinations) or data:
            vars(transfers).update(base=files.base, destinations=files.destinations, data=data)
        return transfers

    @cached_property
    def _close(self) -> list[str]:
        return [name.lower() for name in named_ads(self._ce.snapshot().evaluate(CLOSE))]

    def _fetch(self, source: Source, *, is_program: bool) -> Fetch:
        urls = [source.entry] if "://" in source.entry else self._replicas(source.entry)
        is_shared = source.is_common and bool(self._job.total > 1 or self._job.waves)
        return Fetch(name=source.name, urls=urls, is_shared=is_shared, is_program=is_program)

    def _replicas(self, name: str) -> list[str]:
        catalogue, shown = known_replicas(), printable(name[:200])
        if catalogue.fault not in ("", NONE_CONFIGURED):
            raise BadInput(f"the replica catalogue cannot be read: {catalogue.fault}")
        if not (known := catalogue.urls(name)):
            raise _Fault(f"an input {faults.MISSING}", f"the catalogue has no {shown}")
        if not (urls := list(filter(is_usable, known))):
            scheme = printable(known[0].partition("://")[0][:20])  # the rest may hold a password
            detail = f"{shown} is at a {scheme}:// URL that cannot be used"
            raise _Fault("an input has no replica that can be fetched", detail)
        if self._job.remote:
            urls = [url for url in urls if Url(url).is_on(self._settings.hosts)]
        if not urls:
            raise _Fault(f"an input {faults.UNLISTED}", shown)
        return sorted(urls, key=lambda url: storage_element(url) not in self._close)

    def _from_parents(self, task: dict[str, Any]) -> list[Fetch]:
        """Another node's outputs that went to a storage element are fetched from there."""
        fetches = []
        for path in list(task.get("carried", ())) if self._job.nodes else ():
            if not (results := self._results_above(path)):
                continue
            above = os.path.dirname(path)
            uploaded = self._uploaded(results)
            urls = uploaded.at(path.removeprefix(f"{results}/"))
            if urls and not os.path.lexists(path):
                task["carried"].remove(path)
            for file, url in urls.items():
                if not os.path.lexists(source := f"{results}/{file}"):
                    name = source.removeprefix(f"{above}/")
                    is_program = file in uploaded.executables or task["command"][0] == f"./{name}"
                    fetches.append(Fetch(name=name, urls=[url], is_program=is_program))
        return fetches

    def _results_above(self, path: str) -> str:
        """The outermost folder above a path that has a list of uploads, if there is one."""
        top, found = f"{self._site.layout.job(self._job.id).path}/", ""
        while (path := os.path.dirname(path)).startswith(top):
            found = path if os.path.lexists(f"{path}/{uploads_file(self._job.id)}") else found
        return found

    def _uploaded(self, results: str) -> Uploaded:
        if results not in self._uploads:
            try:
                self._uploads[results] = Uploaded(results, self._job.id)
            except BadInput as error:
                raise _Fault("its parent's uploads cannot be found", str(error)) from None
        return self._uploads[results]

    def _data_file(self, unit: Workunit, wanted: WantedData) -> DataFile:
        if "://" in wanted.place:
            url = Url(wanted.place)
        else:
            given = Attributes(self._plan.ad(unit.idx, unit.line)).text("OutputSE").lower()
            near = (each for each in (given, *self._close) if each in self._settings.folders)
            url = self._settings.folder_on(wanted.place or next(near, "")).below("")
        if not url.name:
            generated = f"{self._job.id}/{unit.idx}/{wanted.file}"
            url = url.below(wanted.name.removeprefix("lfn:").lstrip("/") or generated)
        if wanted.name and is_taken(wanted.name, url.plain):
            detail = f"the catalogue has {wanted.name} already"
            raise _Fault(f"an output {faults.EXISTS}", detail)
        return DataFile(file=wanted.file, url=url.plain, name=wanted.name)
