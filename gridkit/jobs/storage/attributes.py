"""Reading the URLs and logical names in one workunit's ad."""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.base.record import Record
from gridkit.base.wildcards import has_wildcards
from gridkit.classad import ClassAd, walk
from gridkit.classad.tree import Call, Reference, Select
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.inputs import DESTINATIONS, is_on_storage, landing_name
from gridkit.jobs.template import leaves_folder
from gridkit.storage.urls import Url, escape, host_entry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gridkit.jobs.attributes import Locate
    from gridkit.jobs.plan import Plan
    from gridkit.jobs.template import Template

_EACH, _BASE, _DATA = DESTINATIONS
_PARTS = ["OutputFile", "StorageElement", "LogicalFileName"]
_KEPT = "gsiftp://localhost/"  # to CREAM, this meant "keep the files until I fetch them"
# The catalogue could not hold these.
_NOT_IN_NAMES = re.compile(r'["\t,;]|\s#|://| guid:', re.IGNORECASE)


class Source(Record):
    name: str  # in the workunit's folder
    entry: str  # a URL or a logical name
    is_common: bool  # to all workunits


class WantedData(Record):
    file: str
    place: str  # a storage element's host, a folder's URL, or nothing
    name: str


class StorageFiles:
    """Raises BadInput. A value in a URL is escaped, unless it gives the whole URL."""

    def __init__(self, plan: Plan, index: int, line: str, locate: Locate | None = None) -> None:
        template, ad = plan.template(index, line), plan.written_ad
        self._values = values = plan.values(index, line)
        self._placeholders = plan.placeholders
        self._ad, self._locate = ad, locate
        self._error = locate or (lambda _, cause: BadInput(cause))
        self.urls: list[Url] = []
        self.sources = []
        for written in template.inputs:
            if is_on_storage(entry := self._fill(written, values)):
                name = self._landing_name(entry)
                self.sources.append(Source(name=name, entry=entry, is_common=entry == written))
        self._values = plan.landed(template, values, index)
        self.base = ""
        self.destinations: list[str] = []
        self.data: list[WantedData] = []
        self.named: list[str] = []  # the URLs and logical names that no other file may have
        if _EACH in ad or _BASE in ad:
            self._read_destinations(template)
        if _DATA in ad:
            self._read_data()

    def _fill(self, text: str, values: Sequence[str]) -> str:
        is_url = re.match(r"\w+://", text)
        return self._placeholders.fill(text, list(map(escape, values)) if is_url else values)

    def _read(self, name: str) -> tuple[Attributes, Callable[[str], str]]:
        """The ad to read an attribute from, and what fills in the texts that it gives."""
        ad, placeholders = self._ad, self._placeholders
        if name in ad and any(isinstance(n, (Reference, Select, Call)) for n in walk(ad[name])):
            ad = placeholders.fill_ad(ad, self._values, placeholders.dependents(ad))
            return Attributes(ad, self._locate), str
        return Attributes(ad, self._locate), lambda text: self._fill(text, self._values)

    def _url(self, attribute: str, text: str, *, is_target: bool) -> Url:
        try:
            self.urls.append(url := Url(text))
        except BadInput as error:
            raise self._error(attribute, f"{attribute}: {error}") from None
        if "*" in url.path or (is_target and url.query):
            what = "a wildcard" if "*" in url.path else "a query"
            raise self._error(attribute, f"{attribute}: {url} cannot hold {what}")
        return url

    def _landing_name(self, entry: str) -> str:
        if "://" in entry:
            self._url("InputSandbox", entry, is_target=False)
        name = landing_name(entry)
        if name in ("", ".", "..") or len(os.fsencode(name)) > 255 or not name.isprintable():
            shown = printable(entry.partition("?")[0][:200])
            raise self._error("InputSandbox", f"InputSandbox: {shown} must name one file")
        return name

    def _read_destinations(self, template: Template) -> None:
        attributes, fill = self._read(_BASE)
        base = fill(attributes.text(_BASE))
        base = "" if _is_kept(base) else self._url(_BASE, base, is_target=True).below("").plain
        attributes, fill = self._read(_EACH)
        given = list(map(fill, attributes.texts(_EACH)))
        if given and len(given) != len(template.outputs):
            cause = f"{_EACH} has {len(given)} entries, and OutputSandbox {len(template.outputs)}"
            raise self._error(_EACH, cause)
        self.base = base if template.keeps_changes else ""
        for at, written in enumerate(template.outputs):
            text = given[at] if given else ""
            if text and "://" not in text:
                text = base and Url(base).below(text).text
            elif not text:
                text = base
            url = None if _is_kept(text) else self._url(_EACH, text, is_target=True)
            self.destinations.append(url.plain if url else "")
            if url and url.name and has_wildcards(written):
                cause = f"{written} may be several files; end {url} with a / to make it a folder"
                raise self._error(_EACH, cause)
            if url and url.name:
                self.named.append(url.plain)
            elif url and "$" not in written and not has_wildcards(written):
                name = os.path.basename(self._placeholders.fill(written, self._values))
                self.named.append(url.below(name).plain)

    def _read_data(self) -> None:
        attributes, fill = self._read(_DATA)
        value = attributes.ad.evaluate(_DATA)
        for ad in value if type(value) is list else [value]:
            if type(ad) is not ClassAd:
                raise self._error(_DATA, f'{_DATA} is a list of ads like [OutputFile = "x"]')
            for name in ad:
                is_known = name.lower() in map(str.lower, _PARTS)
                if not is_known and (hint := did_you_mean(name, _PARTS)):
                    raise self._error(_DATA, f"{_DATA} has no {name}{hint}")
            inner = Attributes(ad, lambda _, cause: self._error(_DATA, f"{_DATA}: {cause}"))
            file, place, name = (fill(inner.text(part)).strip() for part in _PARTS)
            if leaves_folder(file := os.path.normpath(file)) or "*" in file:
                cause = "each OutputFile must name one file inside the workunit's folder"
                raise self._error(_DATA, f"{_DATA}: {cause}")
            wanted = WantedData(file=file, place=self._place(place), name=self._logical(name))
            self.data.append(wanted)
            self.named += [wanted.name] * bool(name)
            if "://" in place and Url(wanted.place).name:
                self.named.append(wanted.place)

    def _place(self, text: str) -> str:
        if "://" in text:
            return self._url(_DATA, text, is_target=True).plain
        try:
            return text and host_entry(text)
        except ValueError as error:
            raise self._error(_DATA, f"{_DATA}: StorageElement {error}, nor a URL") from None

    def _logical(self, text: str) -> str:
        path = text[4:].strip() if text.lower().startswith("lfn:") else text
        is_sound = (path != text or path.startswith("/")) and path.isprintable() and len(path) < 900
        parts = path.removeprefix("/").split("/")
        if text and (not is_sound or _NOT_IN_NAMES.search(path) or {"", ".", ".."} & set(parts)):
            cause = 'must be like lfn:/FOLDER/FILE, with none of " , ; or a step upwards'
            raise self._error(_DATA, f"LogicalFileName {printable(text[:200])} {cause}")
        return text and f"lfn:{path}"


def _is_kept(text: str) -> bool:
    return not text or f"{text}/".startswith(_KEPT)


class StorageUse:
    """What all the workunits of a submission ask of storage elements."""

    def __init__(self) -> None:
        self.is_used = self.has_logical_inputs = False
        self.servers: dict[str, Url] = {}  # with the first URL on each
        self.elements: set[str] = set()  # that OutputData names by host; "" for any
        self._targets: set[str] = set()

    def add(
        self, plan: Plan, index: int, line: str, attributes: Attributes, *, in_place: bool
    ) -> list[Source]:
        """Check one workunit. Returns its inputs."""
        files = StorageFiles(plan, index, line, attributes.error)
        name = next((each for each in DESTINATIONS if each in attributes), "InputSandbox")
        if files.urls or files.sources or files.data:
            self.is_used = True
            if in_place:
                raise attributes.error(name, f"a job with a WorkingDirectory has no {name}")
        self.has_logical_inputs |= any("://" not in each.entry for each in files.sources)
        for url in files.urls:
            self.servers.setdefault(url.server, url)
        self.elements.update(each.place for each in files.data if "://" not in each.place)
        for target in files.named:
            if target in self._targets:
                cause = f"two files would both be stored as {printable(target)}"
                raise attributes.error(name, f"{cause}; in a sweep, put a placeholder in the name")
            self._targets.add(target)
        return files.sources
