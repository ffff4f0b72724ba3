"""What each workunit of a job is: its ad for the broker and its task for the runner."""

from __future__ import annotations

import os
from functools import cache, cached_property, lru_cache

from gridkit.base.errors import BadInput, printable
from gridkit.base.wildcards import escape_wildcards, has_wildcards
from gridkit.classad import ClassAd, parse_ad
from gridkit.jobs import inputs
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.command import command_words, has_command, use_command
from gridkit.jobs.job import NODES, SCRIPT, Job
from gridkit.jobs.labels import Labels, cells_of
from gridkit.jobs.placeholders import (
    VALUE,
    Placeholders,
    is_plain,
    is_written_out,
    text_of,
    with_parts,
)
from gridkit.jobs.template import PROGRAMS, TEXT_ATTRIBUTES, Template, leaves_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from gridkit.jobs.attributes import Locate
    from gridkit.jobs.dag import Dag

_SHELL_TEXT = frozenset(("environment", *(pair[1].lower() for pair in PROGRAMS.values())))


class Plan(Labels):
    """Makes each workunit's ad and task.

    A workunit is known by its index and its line, which is what the job's source gave.
    In a job with nodes, it is passed on to the plan of its node.
    """

    is_node = False

    def __init__(self, job: Job, ad: ClassAd | None = None, locate: Locate | None = None) -> None:
        super().__init__(job)
        self.placeholders = Placeholders([*job.placeholders, *job.path_placeholders])
        self._ad = parse_ad(job.ad, job.id) if ad is None else ad
        self.written_ad = self._ad  # with its placeholders
        self._locate = locate
        self._common_weight = len(job.ad) + sum(map(len, job.files))
        self._dependents = self.placeholders.dependents(self._ad)
        self._computed = {
            name
            for name in self._dependents - ({"command"} if has_command(self._ad) else set())
            if name not in TEXT_ATTRIBUTES or not is_written_out(self._ad[name])
        }.difference(map(str.lower, inputs.DESTINATIONS))
        self.uniform = not self._computed and job.source != NODES
        self._template = self._read(self._ad) if self.uniform else None
        self._program_name = cache(self._read_program_name)
        self._fixed_outputs: dict[str, Any] = {}  # a task's fields, if all have the same
        self._found: dict[str, list[str]] = {}
        is_named = job.has_output_name and "OutputName" in self._ad
        self._output_name = text_of(self._ad["OutputName"]) if is_named else ""
        self.of_node = lru_cache(maxsize=256)(self._plan_node)

    @cached_property
    def dag(self) -> Dag:
        from gridkit.jobs.dag import Dag

        return Dag(self.job)

    def _plan_node(self, at: int) -> Plan:
        plan = Plan(self.dag.as_job(at), None, self._locate)
        plan.is_node = True
        return plan

    def node_of(self, index: int, line: str) -> int:
        return self.dag.locate(index, line)[0] if self.job.nodes else 0

    def part(self, index: int, line: str) -> tuple[Plan, int, str]:
        """The plan that has a workunit's placeholders and values, and its index and line there."""
        if not self.job.nodes:
            return self, index, line
        node, number, row = self.dag.locate(index, line)
        return self.of_node(node), number, row

    def kind(self, index: int, line: str) -> int | None:
        """Workunits of one kind share an ad and a template. None if this one has its own."""
        if not self.job.nodes:
            return 0 if self.uniform else None
        node = self.node_of(index, line)
        return node if "sweep" in self.job.nodes[node] and self.of_node(node).uniform else None

    def working_directory(self, node: int) -> Mapping[str, Any]:
        """The folder in which the node at this place runs; empty if it has a sandbox."""
        if self.job.nodes:
            return self.dag.working_directory(node)
        return self.job.directories[0] if self.job.directories else {}

    def values(self, index: int, line: str) -> Sequence[str]:
        """The value of each placeholder."""
        return with_parts(self.row(index, line), index, self.job.path_placeholders)

    def output_name(self, index: int, line: str) -> str:
        if self.job.has_sweeps:
            at, number, _ = self.dag.locate(index, line)
            name = self.job.nodes[at]["name"]
            return f"{name}/{number}" if line and "sweep" in self.job.nodes[at] else str(name)
        if not self._output_name:
            return ""
        return self.placeholders.fill(self._output_name, self.values(index, line))

    def weight(self, index: int, line: str) -> int:
        """Roughly the bytes that a workunit's task can take."""
        if self.job.nodes:
            return Plan.weight(*self.part(index, line))
        return self._common_weight + (1 + self._uses) * len(line)

    def name(self, index: int, line: str) -> str:
        if self.job.nodes:
            at, number, row = self.dag.locate(index, line)
            node = self.job.nodes[at]
            if not line or "sweep" not in node:
                return str(node["name"])
            return " ".join((f"{node['name']}/{number}", *self.of_node(at).row(number, row)))
        return super().name(index, line)

    def app(self, index: int, line: str) -> str:
        """The name under which a workunit's runs are counted."""
        if self.job.nodes:
            return Plan.app(*self.part(index, line))
        if self.job.source == SCRIPT and '"app"' in line:
            from gridkit.jobs.scripts.lines import read_line

            return read_line(line).app or self._program_name()
        return self._program_name()

    def _read_program_name(self) -> str:
        """The program's name with its placeholders, so a sweep over programs is one app."""
        ad = self._ad
        written = text_of(ad["Executable"]) if "Executable" in ad else ""
        if has_command(ad):
            written = command_words(Attributes(ad))[0]
        return printable(os.path.basename(written)[:100]) or "(computed)"

    def ad(self, index: int, line: str) -> ClassAd:
        """A workunit's ad for the broker. If the plan is uniform, all share one object."""
        if self.job.nodes:
            return Plan.ad(*self.part(index, line))
        if self.uniform:
            return self._ad
        return self.placeholders.fill_ad(self._ad, self.values(index, line), self._dependents)

    def template(self, index: int, line: str) -> Template:
        if self._template:
            return self._template
        if self.job.nodes:
            return Plan.template(*self.part(index, line))
        values = self.values(index, line)
        risky = self._computed & _SHELL_TEXT
        if risky and not all(map(is_plain, values)):
            name = self._ad.entries[min(risky)][0]
            raise BadInput(
                f"{name} is computed, so the value {' '.join(values)!r} could be read as syntax; "
                f"write {name} as plain text with the placeholder in it"
            )
        filled = self.placeholders.fill_ad(self._ad, values, self._dependents)
        ad = self._ad.copy()
        for name in self._computed:
            # The broker's attributes need a CE to be evaluated, and are no part of a template.
            wanted = name in TEXT_ATTRIBUTES
            ad[ad.entries[name][0]] = filled.evaluate(name) if wanted else filled[name]
        template = self._read(ad)
        if "command" not in template.programs:
            raise BadInput(f"workunit {index} has no Executable")
        return template

    def input_entries(self, template: Template, values: Sequence[str]) -> list[tuple[str, str]]:
        """Each InputSandbox entry as a path, and as a pattern in which the values are plain."""
        fill = self.placeholders.fill
        escaped = [escape_wildcards(each) if has_wildcards(each) else each for each in values]
        return [(fill(entry, values), fill(entry, escaped)) for entry in template.inputs]

    def sent_inputs(self, folder: str) -> list[str]:
        """What a script's workunit gets if its line names no inputs."""
        task: dict[str, Any] = {}
        self._add_inputs(task, self.input_entries(self.template(0, ""), ()), folder)
        return list(task["inputs"])

    def own_file(self, line: str) -> list[tuple[str, str]]:
        """As `input_entries`, the file that ForEach has sent for this workunit."""
        row = cells_of(line) if self.job.for_each else []
        return [(row[1], escape_wildcards(row[1]))] if len(row) == 2 else []

    def task(
        self,
        index: int,
        line: str,
        folder: str,
        apps: Mapping[str, str],
        output_of: Callable[[int], str],
    ) -> dict[str, Any]:
        """The fields of a workunit's Task. `folder` holds the job's unpacked files."""
        if self.job.nodes:
            own = Plan.task(*self.part(index, line), folder, apps, output_of)
            self.dag.complete(own, index, line, folder, output_of)
            return own
        job, template = self.job, self.template(index, line)
        values = self.values(index, line)
        task: dict[str, Any] = {"index": index, "inputs": job.files}
        if entries := self.input_entries(template, values) + self.own_file(line):
            self._add_inputs(task, entries, folder)
            values = self.landed(template, values, index)
        if directory := self.working_directory(0):
            task["working_directory"] = directory
        if not job.own_executables:
            from gridkit.jobs import screening

            screening.check(template, self.placeholders, values, apps, split_values=job.parametric)
        fill = self.placeholders.fill
        for role, (program, command_line) in template.programs.items():
            name = fill(program, values)
            path = self._program_path(name, apps)
            if path == f"./{name}" and (directory or command_line.IS_COMMAND):
                # Unless it is an input, the node looks for a bare name in the PATH.
                given = (*task["inputs"], *task.get("from_nodes", ()), *values[: job.for_each])
                given += tuple(map(inputs.landing_name, task.get("from_storage", ())))
                is_input = not directory and name in map(os.path.basename, given)
                is_here = is_input or (directory and not command_line.IS_COMMAND)
                path = path if is_here else name
            task[role] = command_line.command(path, values, split_values=job.parametric)
            if role == "command" and path == apps.get(name):
                task["app"] = name
        for role, path in template.streams.items():
            if path:
                task[role] = fill(path, values)
                if role != "stdin" and task[role] != path:
                    target = task[role] = os.path.normpath(task[role])
                    if leaves_folder(target):
                        raise BadInput(f"workunit {index} would write {target}, outside its folder")
        if template.outputs:
            self._add_outputs(task, template.outputs, values)
        elif template.keeps_changes and not directory:
            task["keeps_changes"] = True
        if template.environment:
            task["environment"] = self._expandable(template.environment, values)
        if template.deadline:
            task["deadline"] = template.deadline
        if template.cpu_limit:
            task["cpu_limit"] = template.cpu_limit
        if template.myproxy_server:
            task["myproxy_server"] = template.myproxy_server
        if job.rules > 1:
            task["threads"] = template.cpus
        if template.passed_on:
            task["variables"] = self._passed_on(template.passed_on)
        if job.parametric:
            task.setdefault("variables", {})["ParameterValue"] = self.values(index, line)[0]
        if job.source == SCRIPT:
            self._apply_script_line(task, line, folder, apps)
        return task

    def landed(self, template: Template, values: Sequence[str], index: int) -> Sequence[str]:
        """The value, or if it names an input, that input's name in the workunit's folder."""
        is_sent = VALUE in self.job.path_placeholders and VALUE in template.inputs
        row = [
            inputs.landing_name(value) if value and (token in template.inputs or is_sent) else value
            for token, value in zip(self.job.placeholders, values)
        ]
        return with_parts(row, index, self.job.path_placeholders)

    def _read(self, ad: ClassAd) -> Template:
        may_use_shell = self.job.own_executables and self.job.source != SCRIPT
        attributes = Attributes(ad, self._locate)
        template = Template(
            attributes, self.placeholders, may_use_shell=may_use_shell, rules=self.job.rules
        )
        if has_command(ad):
            use_command(template, attributes, self.placeholders)
        if self.working_directory(0):  # where it has not landed by its base name
            template.streams["stdin"] = attributes.text("StdInput")
        return template

    def _passed_on(self, names: list[str]) -> dict[str, str]:
        for name in set(names).difference(self.job.passed_on):
            raise BadInput(f"GetEnv is computed, and did not name {name} at submission")
        return {name: self.job.passed_on[name] for name in names}

    def _expandable(self, texts: list[str], values: Sequence[str]) -> list[str]:
        """Fill in texts whose $NAME the runner expands, so that it expands no value."""
        from gridkit.bundle.variables import LITERAL_BRACE, insisting

        values = [value.replace("$", "$$") for value in values]
        placeholders = self.placeholders
        texts = [placeholders.set_apart(text, "$$") for text in texts]
        if self.job.rules == 1:
            return [placeholders.fill(text, values) for text in texts]
        # A brace in a value would end a ${NAME:-text} around it.
        braced = [value.replace("}", LITERAL_BRACE) for value in values]
        texts = [placeholders.fill_names(text, values) for text in texts]
        return [
            placeholders.fill(insisting(text), braced if "${" in text else values) for text in texts
        ]

    def _add_outputs(self, task: dict[str, Any], entries: list[str], values: Sequence[str]) -> None:
        if self._fixed_outputs:
            task.update(self._fixed_outputs)
            return
        named = [at for at, entry in enumerate(entries) if not has_wildcards(entry)]
        outputs = self._expandable(entries, values)
        if len(named) < len(entries) and any(map(has_wildcards, values)):
            patterns = self._expandable(entries, list(map(escape_wildcards, values)))
            outputs = [outputs[at] if at in named else each for at, each in enumerate(patterns)]
        required = self.job.requires_outputs
        task.update(
            fields := {"outputs": outputs, "named_outputs": named, "requires_outputs": required}
        )
        if self.uniform and not any(map(self.placeholders.are_in, entries)):
            self._fixed_outputs = fields

    def _add_inputs(
        self, task: dict[str, Any], entries: list[tuple[str, str]], folder: str
    ) -> None:
        by_name = {name: name for name in self.job.files}
        for path, pattern in entries:
            if self.is_node and path.startswith(inputs.FROM_NODE):
                task.setdefault("from_nodes", []).append(path)  # for Dag.complete
            elif self.job.uses_storage and inputs.is_on_storage(path):
                task.setdefault("from_storage", []).append(path)  # the dispatcher plans those
            elif path:
                for stored in self._stored(folder, path, pattern):
                    by_name[os.path.basename(stored)] = stored
        task["inputs"] = list(by_name.values())

    def _stored(self, folder: str, path: str, pattern: str) -> list[str]:
        if pattern == escape_wildcards(path) or not has_wildcards(pattern):
            return [inputs.stored_path(path)]
        if pattern not in self._found:
            if len(self._found) > 100:
                self._found.clear()
            self._found[pattern] = inputs.find(folder, *map(inputs.stored_path, (path, pattern)))
        return self._found[pattern]

    def _program_path(self, program: str, apps: Mapping[str, str]) -> str:
        if program in self.job.apps or not self.job.own_executables:
            return self._app_path(program, apps)
        return program if program.startswith("/") else f"./{program}"

    def _app_path(self, name: str, apps: Mapping[str, str]) -> str:
        if name not in apps:
            raise BadInput(f"the subproject {self.job.subproject} has no app {name}")
        return apps[name]

    def _apply_script_line(
        self, task: dict[str, Any], line: str, folder: str, apps: Mapping[str, str]
    ) -> None:
        from gridkit.jobs import screening
        from gridkit.jobs.scripts.files import as_sent
        from gridkit.jobs.scripts.lines import read_line

        said = read_line(line)
        if said.app:
            task["app"], task["command"][0] = said.app, self._app_path(said.app, apps)
        if not self.job.own_executables:
            # A script may pass on what it reads in the scientist's files.
            screening.check_arguments(word.replace(f"{folder}/", "./") for word in said.args)
        task["command"] += said.args
        paths = task["inputs"]
        if said.inputs is not None:
            # The job's own executable stays; the other files are the line's to choose.
            own = [path for path in paths if f"./{os.path.basename(path)}" == task["command"][0]]
            paths = list(dict.fromkeys((*own, *said.inputs)))
        task["inputs"] = list(filter(as_sent(folder), paths)) if paths else []
        unchanged = set(task["inputs"])
        if carried := [f"{folder}/{path}" for path in paths if path not in unchanged]:
            task["carried"] = carried
