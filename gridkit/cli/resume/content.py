"""Knowing a workunit by its content: a hash of its command, its values and its inputs."""

from __future__ import annotations

import os
import re
import stat
from bisect import bisect_left
from contextlib import suppress
from functools import cache, cached_property, reduce
from hashlib import sha256
from itertools import islice, repeat
from operator import or_

from gridkit.base.wildcards import has_wildcards
from gridkit.classad import parse_ad, unparse, walk
from gridkit.classad.tree import Call, Reference, Select
from gridkit.cli.resume.named_files import NamedPaths, outside_a_sandbox
from gridkit.cli.resume.scripts import settings
from gridkit.jobs import inputs
from gridkit.jobs.job import ROWS
from gridkit.jobs.placeholders import SEQUENCE
from gridkit.jobs.plan import Plan
from gridkit.jobs.template import TEXT_ATTRIBUTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from typing import IO

    from gridkit.classad import ClassAd
    from gridkit.jobs.reading.input_files import Member
    from gridkit.jobs.reading.reader import Submission

    # Its key, a hash of the rest of its row, its folder's name, and the paths that its words name.
    Identity = tuple[str, str, str, Sequence[str]]

# What a workunit does depends on these. The others say where it may run, and with how much.
_DEFINING = TEXT_ATTRIBUTES - {"jobname", "outputname", "inputsandbox"} | {
    *("command", "getenv", "inputdata", "datarequirements", "allowmissingoutputs")
}
_COMMAND = {"command", "executable", "arguments", "stdinput", "stdoutput", "stderror"}
_INDEX_VARIABLE = r"GRIDKIT_(?:NODE_)?INDEX"
_WAVES_VARIABLE = "GRIDKIT_WAVES"
_READS_INDEX, _READS_WAVES = 1, 2  # flags, for the variables that a text mentions
_MENTIONS_INDEX = re.compile(_INDEX_VARIABLE.encode()).search
_CHUNK = 1 << 20
_LARGEST_HASHED = 256 << 20  # a larger file is known by its size and times, to spare the first run


def digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:32]


class Contents:
    """The identities of a job's workunits, or of a DAG's nodes.

    `installed` has the path of each of the site's apps and scripts, if the site is local.
    Else `versions` asks the remote brokers for theirs, by SUBPROJECT/NAME.
    """

    def __init__(
        self,
        submission: Submission,
        installed: Mapping[str, str] | None,
        versions: Callable[[], list[tuple[str, str]]],
    ) -> None:
        self.job = submission.job
        self.logs: set[str] = set()  # the paths that its shell commands write to
        self._submission = submission
        self._installed = installed
        self._versions = cache(versions)
        self._stored = cache(self._read_stored)
        self._program = cache(self._find_program)
        is_local_sandbox = installed is not None and not self.job.directories
        sent = (source for _, source, _, _, _ in submission.sandbox.members())
        self.outside = outside_a_sandbox(self.job, sent) if is_local_sandbox else []

    @cached_property
    def _sources(self) -> dict[str, Member]:
        return {member[0]: member for member in self._submission.sandbox.members()}

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(self._sources)

    def commands(self) -> list[str]:
        """A hash of the job's command, or of each node's, without its values and variables."""
        ads = [node["ad"] for node in self.job.nodes] or [self.job.ad]
        return [digest(_text_of(parse_ad(ad), _COMMAND)) for ad in ads]

    def identities(self) -> Iterator[Identity]:
        plan = Plan(self.job)
        if not self.job.nodes:
            yield from self._of_plan(plan, 0)
            return
        from graphlib import TopologicalSorter

        nodes = self.job.nodes
        found: dict[int, Identity] = {}
        order = TopologicalSorter({at: node["after"] for at, node in enumerate(nodes)})
        for at in order.static_order():
            node = nodes[at]
            own = list(self._of_plan(plan.of_node(at), node.get("offset", 0), first=at))
            before = sorted((nodes[each]["name"], found[each][0]) for each in node["after"])
            wanted = node.get("each", [None])[1:]
            key = digest(node["name"], [each[0] for each in own], before, wanted)
            found[at] = (
                key,
                "",
                node["name"] if self.job.has_sweeps else "",
                list(dict.fromkeys(path for each in own for path in each[3])),
            )
        yield from (found[at] for at in range(len(nodes)))

    def _of_plan(self, plan: Plan, offset: int, first: int = 0) -> Iterator[Identity]:
        job, ad = plan.job, parse_ad(plan.job.ad)
        text = _text_of(ad, _DEFINING)
        used = text + _text_of(ad, {"inputsandbox", "outputname"})
        varying = plan.placeholders.dependents(ad)
        # A value that only says how much to ask for is no part of what a workunit does.
        is_cut = bool(job.path_placeholders)
        places = [
            at
            for at, token in enumerate(job.placeholders)
            if token in used or token not in job.ad or job.parametric or (is_cut and not at)
        ]
        places.sort(key=job.placeholders.__getitem__)
        uses_index = SEQUENCE in job.path_placeholders and SEQUENCE in used
        uses_index |= bool(job.script or re.search(_INDEX_VARIABLE, text))
        files_vary = not varying.isdisjoint(("inputsandbox", "executable", "prologue", "epilogue"))
        files_vary |= job.for_each
        common = [text, [job.placeholders[at] for at in places], job.subproject, bool(job.waves)]
        common += [job.script, sorted(job.passed_on.items())]
        base, named = "", None
        for index, line in enumerate(_lines(plan, self._submission.rows, offset)):
            row = plan.row(index, line)
            if files_vary or not index:
                files = self._files_of(plan, index, line)
                reads = _any_of(each for _, (_, each) in files)
                if job.directories and not index:
                    named = NamedPaths(plan, self.logs, line)
                    uses_index |= named.mentions(_INDEX_VARIABLE)
                    common += [named.folder, sorted(named.scripts.programs)]
                if not index:
                    common += settings(job.variables, named.scripts.words if named else ())
                reads_waves = job.waves and (reads & _READS_WAVES or _WAVES_VARIABLE in text)
                base = digest(common, files, job.waves) if reads_waves else digest(common, files)
            values = "\0".join([base, *[row[at] for at in places]])
            if uses_index or reads & _READS_INDEX:
                values += f"\0{first + index}"
            key = sha256(values.encode(errors="surrogatepass")).hexdigest()[:32]
            rest = digest(plan.cells(index, line)) if len(job.columns) > len(places) else ""
            paths = named.of(index, line, row) if named else self.outside
            yield key, rest, "" if plan.is_node else plan.output_name(index, line), paths

    def _files_of(self, plan: Plan, index: int, line: str) -> list[tuple[str, tuple[str, int]]]:
        """The name of each input and program, its hash, and the variables that it mentions."""
        job, template = plan.job, plan.template(index, line)
        values = plan.values(index, line)
        stored, from_nodes = list(job.files), []
        for path, pattern in (*plan.own_file(line), *plan.input_entries(template, values)):
            if plan.is_node and path.startswith(inputs.FROM_NODE):
                from_nodes.append((path, ("", 0)))
            elif has_wildcards(pattern) and inputs.stored_path(path) not in self._sources:
                stored += inputs.would_match(pattern, self._paths)
            elif path:
                stored.append(inputs.stored_path(path))
        files = [(path.rpartition("/")[2], self._stored(path)) for path in stored]
        programs = [plan.placeholders.fill(name, values) for name, _ in template.programs.values()]
        if self._installed is not None and not job.directories:
            if job.script:  # which may choose any app
                programs += self._installed
            for name in set(programs).difference(name for name, _ in files):
                files += self._program(name)
        elif self._installed is None:
            apps = {name for name in programs if "/" not in name} - {name for name, _ in files}
            for name, version in self._versions() if apps or job.script or not programs else ():
                subproject, _, app = name.partition("/")
                if job.subproject in ("", subproject) and (app in apps or not apps or job.script):
                    files.append((name, (version, 0)))
        return sorted({*files, *from_nodes})

    def _find_program(self, name: str) -> list[tuple[str, tuple[str, int]]]:
        from shutil import which

        path = (self._installed or {}).get(name) or (name if "/" in name else which(name) or "")
        return [(name, _read_file(path))] if path and os.path.isfile(path) else []

    def _read_stored(self, stored: str) -> tuple[str, int]:
        """As `_read_file`, for one of the job's files or folders."""
        if stored not in self._sources:  # the job's own file, which an upload sends apart
            return digest(self._submission.text), 0
        _, source, mode, _, changed_at = self._sources[stored]
        if not stat.S_ISDIR(mode):
            return _read_file(source, changed_at)
        start, end = (bisect_left(self._paths, stored + after) for after in "/0")
        inside = [
            (path[len(stored) :], ("", 0) if is_folder else self._stored(path))
            for path in self._paths[start:end]
            for is_folder in [stat.S_ISDIR(self._sources[path][2])]
        ]
        return digest(inside), _any_of(reads for _, (_, reads) in inside)


def _read_file(path: str, changed_at: int | None = None) -> tuple[str, int]:
    """A file's hash, and flags for whether it seems to read its index or the number of waves.

    `changed_at` is its ctime from before it was sent. If that is no longer so, the job may have
    other contents than these, and the hash is one that no file will have.
    """
    hashed, head, descriptor = None, b"", -1
    try:
        with suppress(PermissionError):  # a program may only be executable
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        if descriptor >= 0 and (size := os.fstat(descriptor).st_size) <= _LARGEST_HASHED:
            hashed = sha256(head := os.read(descriptor, min(_CHUNK, size + 1)))
            while len(head) != size and (chunk := os.read(descriptor, _CHUNK)):
                hashed.update(chunk)
        found = os.stat(descriptor if descriptor >= 0 else path)
    except FileNotFoundError:
        found = None
    finally:
        if descriptor >= 0:
            os.close(descriptor)
    if not found or changed_at not in (None, found.st_ctime_ns):
        return os.urandom(32).hex(), 0
    if not hashed:
        return digest(found.st_size, found.st_mtime_ns, found.st_ctime_ns), 0
    reads = _READS_INDEX if _MENTIONS_INDEX(head) else 0
    return hashed.hexdigest(), reads | _READS_WAVES * (_WAVES_VARIABLE.encode() in head)


def _any_of(flags: Iterable[int]) -> int:
    return reduce(or_, flags, 0)


def _text_of(ad: ClassAd, names: set[str] | frozenset[str]) -> str:
    """These attributes, and all that they refer to."""
    found = [name for name in names if name in ad]
    for name in found:
        for node in walk(ad[name]):
            if type(node) is Call and node.key == "eval":
                return unparse(ad)
            if isinstance(node, (Reference, Select)) and node.key in ad and node.key not in found:
                found.append(node.key)
    return "".join(f"{name}={unparse(ad[name])};" for name in sorted(found))


def _lines(plan: Plan, rows: IO[bytes], offset: int) -> Iterator[str]:
    if plan.job.source != ROWS:
        return repeat("", plan.job.total)
    rows.seek(offset)
    return (line.decode() for line in islice(rows, plan.job.total))
