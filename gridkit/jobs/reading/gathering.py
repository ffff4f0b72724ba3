"""Gathering the files that a job's workunits name, and checking their programs."""

from __future__ import annotations

import json
import os
import re
from functools import cached_property

from gridkit.base.errors import BadInput, SourceError, did_you_mean, printable
from gridkit.base.wildcards import escape_wildcards, has_wildcards
from gridkit.jobs import inputs
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.command import has_command
from gridkit.jobs.job import ROWS
from gridkit.jobs.placeholders import is_written_out
from gridkit.jobs.reading.input_files import MAX_FILES
from gridkit.jobs.reading.working_directory import refuse_shared_streams
from gridkit.jobs.template import PROGRAMS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping, Sequence
    from typing import IO, Any

    from gridkit.classad import ClassAd
    from gridkit.jobs.plan import Plan
    from gridkit.jobs.reading.input_files import InputFiles
    from gridkit.jobs.reading.sources import Rows
    from gridkit.jobs.template import Template

_URI = r"[A-Za-z][\w+.-]*://"


def make_entries_local(attributes: Attributes, sandbox: InputFiles) -> None:
    """Rewrite InputSandbox so that it means the same anywhere: no $VAR, ~ or file:// is left."""
    if "ForEach" in attributes and (each := attributes.text("ForEach")).startswith(("$", "~")):
        attributes.ad["ForEach"] = sandbox.expanded(each)
    try:
        entries = attributes.texts("InputSandbox")
    except BadInput:
        return  # It may be computed from a placeholder. If not, the template will say so.
    base = attributes.text("InputSandboxBaseURI")
    try:
        local = [sandbox.expanded(_without_uri(entry, base)) for entry in entries]
    except BadInput as error:
        raise attributes.error("InputSandbox", str(error)) from None
    if local != entries:
        attributes.ad["InputSandbox"] = local
        attributes.ad.pop("InputSandboxBaseURI", None)


def spell_out(ad: ClassAd, files: Mapping[str, list[str]]) -> None:
    """Put each wildcard's files in its place."""
    if files and is_written_out(ad["InputSandbox"]):
        entries = Attributes(ad).texts("InputSandbox")
        ad["InputSandbox"] = [path for entry in entries for path in files.get(entry, [entry])]


def _without_uri(entry: str, base: str) -> str:
    if (
        base
        and entry
        and not re.match(_URI, entry)
        and not inputs.is_on_storage(entry)
        and not entry.startswith((*"/$~", inputs.FROM_NODE))
    ):
        entry = f"{base.rstrip('/')}/{entry}"
        entry = entry if re.match(_URI, entry) else inputs.as_path(entry)
    if entry.startswith("file://"):
        return inputs.as_path(entry.removeprefix("file://").removeprefix("localhost"))
    return entry


class InputGatherer:
    """Adds the files that one ad's workunits name to the job's InputFiles.

    In a DAG, `sweeps` has the names of the nodes with many workunits, by their lower case.
    """

    def __init__(
        self,
        attributes: Attributes,
        plan: Plan,
        sandbox: InputFiles,
        apps: Collection[str],
        sweeps: Mapping[str, str] | None = None,
    ) -> None:
        self._attributes = attributes
        self._plan = plan
        self._sandbox = sandbox
        self._apps = apps
        self._in_dag = sweeps is not None
        self.sweeps = sweeps or {}
        self.warnings: list[str] = []
        self._common: dict[tuple[str, str], list[str]] = {}
        self._row_wildcards: dict[tuple[str, str], list[str]] = {}
        self._checked_programs: set[str] = set()
        self._checked_given: list[str | None] | None = None  # the inputs under `_fixed_names`
        varying = plan.placeholders.dependents(attributes.ad)
        self.files_vary = "inputsandbox" in varying or plan.job.for_each
        self._has_destinations = any(name in attributes for name in inputs.DESTINATIONS)
        # Otherwise the first workunit stands for all.
        self.must_see_each = bool(
            self.files_vary
            or self._has_destinations
            or not (plan.uniform and plan.job.own_executables)
            or varying & {"executable", "prologue", "epilogue", "stdinput"}
        )
        if "command" in varying and has_command(attributes.ad) and not self.must_see_each:
            program, words = plan.template(0, "").programs["command"]
            self.must_see_each = words.refuses_some_values or plan.placeholders.are_in(program)

    @cached_property
    def _fixed_names(self) -> list[str] | None:
        """The names of the programs and of stdin, unless their check depends on the values."""
        plan = self._plan
        if not (plan.uniform and plan.job.own_executables):
            return None
        template = plan.template(0, "")
        names = [template.streams["stdin"], *(name for name, _ in template.programs.values())]
        if any(map(plan.placeholders.are_in, names)) or any(
            words.refuses_some_values for _, words in template.programs.values()
        ):
            return None
        return [name.removeprefix("./") for name in names]

    def add_sweep(self, rows: Rows, stored: IO[bytes]) -> None:
        """Add the files of all workunits, and check their programs. The rows go to `stored`."""
        job = self._plan.job
        if job.directories and (job.total > 1 or job.source == ROWS):
            refuse_shared_streams(self._attributes, self._plan)
        for index, place, line in self._lines(rows, stored):
            if not index or self.must_see_each:
                self._add_workunit(index, line, place)

    def _lines(self, rows: Rows, stored: IO[bytes]) -> Iterator[tuple[int, str, str]]:
        """Index, place and line of the workunits to check."""
        job = self._plan.job
        if job.source != ROWS:
            every = self.files_vary or (
                self.must_see_each and bool(job.grid) and job.total <= MAX_FILES
            )
            if every and job.total > MAX_FILES:
                raise BadInput(f"at most {MAX_FILES:,} workunits can have inputs of their own")
            indexes = range(job.total) if every else sorted({0, job.total - 1})
            yield from ((index, "", "") for index in indexes)
            return
        encode = json.JSONEncoder().encode  # which is quick only for a string
        for index, (place, values) in enumerate(rows):
            line = f"[{','.join(map(encode, values))}]"
            stored.write(f"{line}\n".encode())
            job.total = index + 1
            yield index, place if index else "", line

    def _add_workunit(self, index: int, line: str, place: str) -> None:
        """Add one workunit's files. `place` says where its row stands, for messages."""
        plan = self._plan
        try:
            template, values = plan.template(index, line), plan.values(index, line)
            landed: dict[str, str] = {}
            own = plan.own_file(line)
            is_sample = plan.job.for_each and not (own or plan.job.directories)
            entries = plan.input_entries(template, values) + own
            paths = [path for path, _ in entries]
            self._add_storage(index, line, paths, landed, plan.working_directory(0))
            for written, entry in zip([*template.inputs, ""], entries):
                if inputs.is_on_storage(entry[0]):
                    continue
                if self._in_dag and entry[0].startswith(inputs.FROM_NODE):
                    self._note_landing(landed, entry[0])
                    continue
                if is_sample and written != entry[0]:
                    cause = (
                        f"the names that {written} stands for are not known yet; send its folder"
                    )
                    raise self._attributes.error("InputSandbox", cause)
                for path in self._add_entry(written, entry):
                    self._note_landing(landed, path)
            if is_sample:
                landed.setdefault(values[0], inputs.FROM_NODE)
            given = [landed.get(name) for name in self._fixed_names or ()]
            if self._fixed_names is None or given != self._checked_given:
                values = plan.landed(template, values, index)
                self._check_programs(template, values, landed, plan.working_directory(0))
                self._checked_given = given
        except BadInput as error:
            if not place:
                raise
            raise BadInput(
                f"{place}: {error.cause if isinstance(error, SourceError) else error}"
            ) from None

    def add_node(self, folder: str | None, directory: Mapping[str, Any]) -> None:
        """Add a node's files. Its entries become exact paths, since nodes may share file names."""
        sandbox = self._sandbox
        landed: dict[str, str] = {}
        template, entries = self._plan.template(0, ""), []
        self._add_storage(0, "", template.inputs, landed, directory)
        for entry in template.inputs:
            if inputs.is_on_storage(entry):
                entries.append(entry)
                continue
            if entry.startswith(inputs.FROM_NODE):
                entries.append(entry)
                self._note_landing(landed, entry)
                continue
            for _, source in self._find(entry, entry, [] if folder is None else [folder]):
                if folder and sandbox.hides(source, folder, entry):
                    self.warnings.append(f"{source} is used, not the one in {folder}")
                sandbox.add(sandbox.entry_for(source), source, shared=False)
                self._note_landing(landed, sandbox.entry_for(source))
                entries.append(sandbox.entry_for(source))
        self._attributes.ad["InputSandbox"] = list(dict.fromkeys(entries))
        self._check_programs(template, (), landed, directory)

    def _add_storage(
        self, index: int, line: str, entries: list[str], landed: dict[str, str], in_place: object
    ) -> None:
        """Check a workunit's URLs, if it has any."""
        if self._has_destinations or any(map(inputs.is_on_storage, entries)):
            from gridkit.jobs.storage.attributes import StorageUse

            use = self._sandbox.on_storage = self._sandbox.on_storage or StorageUse()
            for each in use.add(self._plan, index, line, self._attributes, in_place=bool(in_place)):
                self._note_landing(landed, each.entry.partition("?")[0], each.name)

    def names_own_files_exactly(self) -> bool:
        """Whether workunits have inputs of their own, and none must be searched for later."""
        is_exact = all(pattern == escape_wildcards(path) for path, pattern in self._row_wildcards)
        return bool(self.files_vary) and is_exact

    def spelled_out(self) -> dict[str, list[str]]:
        """The files of each wildcard that would match more once all files lie in one folder."""
        wildcards = {each: found for each, found in self._common.items() if has_wildcards(each[1])}
        if len(self._sandbox.bases) > 1:
            wildcards.update(self._row_wildcards)
        held = self._sandbox.stored_paths() if wildcards else []
        files = {}
        for (path, pattern), found in wildcards.items():
            others = inputs.would_match(pattern, held).difference(map(inputs.stored_path, found))
            if not others or found == [os.path.normpath(path)]:
                continue
            if (path, pattern) not in self._common or not self._lists(path):
                raise self._attributes.error(
                    "InputSandbox",
                    f"{printable(path)} would also take {printable(min(others))}, which comes from "
                    "another folder; name one of them by its absolute path",
                )
            files[path] = list(map(inputs.as_path, found))
        return files

    def _lists(self, entry: str) -> bool:
        """Whether InputSandbox has this entry as plain text, which can be replaced."""
        attributes = self._attributes
        is_plain = is_written_out(attributes.ad["InputSandbox"])
        return is_plain and entry in attributes.texts("InputSandbox")

    def _add_entry(self, written: str, entry: tuple[str, str]) -> list[str]:
        if entry in self._common or not entry[0]:
            return self._common.get(entry, [])
        job = self._plan.job
        for_all = not self.files_vary or (written == entry[0] and self._plan.uniform)
        many = job.total > 1 or job.source == ROWS or bool(job.script)
        found = self._find(*entry)
        for named, source in found:
            self._sandbox.add(named, source, shared=many and for_all)
        paths = [os.path.normpath(named) for named, _ in found]
        if for_all:
            self._common[entry] = paths
        elif has_wildcards(entry[1]):
            self._row_wildcards[entry] = paths
        return paths

    def _find(self, path: str, pattern: str, also_in: Sequence[str] = ()) -> list[tuple[str, str]]:
        found = self._sandbox.find(path, pattern, also_in)
        if not found:
            kind = "nothing matches" if has_wildcards(pattern) else "there is no file"
            raise self._attributes.error("InputSandbox", f"InputSandbox: {kind} {printable(path)}")
        return found

    def _note_landing(self, landed: dict[str, str], path: str, name: str = "") -> None:
        name = name or path.rpartition("/")[2]
        if (
            path.startswith(inputs.FROM_NODE)
            and (node := inputs.node_pattern(path)[0]) in self.sweeps
        ):
            name, path = self.sweeps[node], f"{inputs.FROM_NODE}{self.sweeps[node]}"
        if landed.setdefault(name, path) != path:
            cause = f"{landed[name]} and {path} would both land as {name}"
            raise self._attributes.error("InputSandbox", cause)

    def _check_programs(
        self,
        template: Template,
        values: Sequence[str],
        landed: Mapping[str, str],
        directory: Mapping[str, Any],
    ) -> None:
        job, placeholders, error = self._plan.job, self._plan.placeholders, self._attributes.error

        def is_input(name: str) -> bool:
            return name in landed or self._sandbox.sent_file(name) is not None

        if "command" not in template.programs:
            raise error("Executable", "the job has no Executable")
        if not job.own_executables:
            from gridkit.jobs import screening

            screening.check(template, placeholders, values, self._apps, split_values=job.parametric)
        for role, (written, words) in template.programs.items():
            program = placeholders.fill(written, values)
            if words.refuses_some_values:
                words.command(program, values, split_values=False)
            if directory:
                self._check_in_place(role, program, directory["path"], in_path=words.IS_COMMAND)
                continue
            if words.IS_COMMAND and is_input(program.removeprefix("./")):
                program = program.removeprefix("./")
            if is_input(program) and (job.own_executables or program not in self._apps):
                self._sandbox.programs.add(program)
                if job.script:  # its workunits are not known yet
                    wild = placeholders.fill(escape_wildcards(written), "*" * len(values))
                    self._sandbox.program_patterns.add(wild)
                if program in landed:
                    source = self._sandbox.sources.get(inputs.stored_path(landed[program]))
                else:
                    source = self._sandbox.sent_file(program)
                self._check_script(role, program, source)
            elif program in self._apps:
                job.apps = sorted({*job.apps, program})
            elif words.IS_COMMAND and not os.path.isabs(program):
                continue  # in a folder that is sent, or in the node's PATH
            elif not os.path.isabs(program):
                name = PROGRAMS[role][0]
                hint = did_you_mean(program, [*landed, *self._apps])
                hint = hint or "; list it there, or give its absolute path"
                raise error(
                    name, f'{name} "{program}" is not in InputSandbox, nor an installed app{hint}'
                )
            elif not job.remote:  # a remote sender is to learn nothing of the broker's files
                self._check_script(role, program, program)
        stdin = placeholders.fill(template.streams["stdin"], values)
        made_there = "prologue" in template.programs or job.script or directory
        if stdin and not (os.path.isabs(stdin) or is_input(stdin) or made_there):
            raise error("StdInput", f'StdInput "{stdin}" is not in InputSandbox')

    def _check_in_place(self, role: str, program: str, folder: str, *, in_path: bool) -> None:
        from gridkit.base.unix.programs import SYSTEM_PATH, find_program

        job, path = self._plan.job, os.path.join(folder, program)
        if in_path and "/" not in program:
            places = job.variables.get("PATH", SYSTEM_PATH).split(":")
            path = find_program(program, ":".join(os.path.join(folder, at) for at in places)) or ""
        if os.path.isfile(path):
            self._check_script(role, program, path)
        elif program in self._apps:
            job.apps = sorted({*job.apps, program})
        elif not os.path.isabs(program):  # which a node may have, though this host has not
            cause = f"there is no program {printable(program[:200])!r} in "
            cause += printable(folder) if path else "the PATH"
            if not path and os.path.isfile(f"{folder}/{program}"):
                cause += f"; write ./{printable(program)}"
            elif " " in program:
                cause += "; no shell reads a command's words, so for one write sh -c '...'"
            raise self._attributes.error("Command" if in_path else PROGRAMS[role][0], cause)

    def _check_script(self, role: str, program: str, source: str | None) -> None:
        if source and source not in self._checked_programs:
            from gridkit.jobs.reading.script_check import script_fault

            self._checked_programs.add(source)
            if fault := script_fault(source):
                name = PROGRAMS[role][0]
                raise self._attributes.error(name, f'{name} "{printable(program)}" {fault}')
