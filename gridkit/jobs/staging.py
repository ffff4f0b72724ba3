"""Checking that a workunit will have the files and programs that its ad names."""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.jobs import inputs
from gridkit.jobs.template import PROGRAMS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.plan import Plan
    from gridkit.jobs.sandbox import Sandbox
    from gridkit.jobs.template import Template

_URI = re.compile(r"[A-Za-z][\w+.-]*://")


def make_entries_local(attributes: Attributes) -> None:
    """Rewrite InputSandbox so that it means the same anywhere: no $VAR, ~ or file:// is left."""
    if "InputSandbox" not in attributes:
        return
    try:
        entries = attributes.texts("InputSandbox")
    except BadInput:
        return  # It may be computed from a placeholder. If not, the template will say so.
    base = attributes.text("InputSandboxBaseURI")
    local = [_local_entry(entry, base, attributes) for entry in entries]
    if local != entries:
        attributes.ad["InputSandbox"] = local


def _local_entry(entry: str, base: str, attributes: Attributes) -> str:
    if (
        base
        and entry
        and not _URI.match(entry)
        and not entry.startswith((*"/$~", inputs.FROM_NODE))
    ):
        entry = f"{base.rstrip('/')}/{entry}"
    if entry.startswith("file://"):
        return entry.removeprefix("file://").removeprefix("localhost")
    if _URI.match(entry):
        cause = f"{entry} cannot be fetched; InputSandbox takes files of the submitting host"
        raise attributes.error("InputSandbox", cause)
    first, slash, rest = entry.partition("/")
    if first.startswith("$"):
        if first.strip("${}") not in os.environ:
            raise attributes.error("InputSandbox", f"{entry}: {first} is not set")
        return os.environ[first.strip("${}")] + slash + rest
    return os.path.expanduser(entry)


class Staging:
    """Adds each workunit's files to the sandbox, and notes the apps that it uses."""

    def __init__(self, sandbox: Sandbox, apps: Collection[str]) -> None:
        self.apps_used: set[str] = set()
        self._sandbox = sandbox
        self._apps = apps

    def add_files(
        self, attributes: Attributes, entries: Sequence[tuple[str, str]], *, shared: bool
    ) -> dict[str, str]:
        """Returns the paths by the names under which they land."""
        landed: dict[str, str] = {}
        for path, pattern in entries:
            found = self._sandbox.find(path, pattern) if path else []
            if path and not found:
                kind = "nothing matches" if inputs.has_wildcards(pattern) else "there is no file"
                raise attributes.error("InputSandbox", f"InputSandbox: {kind} {printable(path)}")
            for named, source in found:
                self._sandbox.add(named, source, shared=shared)
                note_landing(landed, os.path.normpath(named), attributes)
        return landed

    def check_programs(
        self,
        attributes: Attributes,
        plan: Plan,
        template: Template,
        values: Sequence[str],
        landed: Collection[str],
    ) -> None:
        values = plan.landed(template, values)
        if "command" not in template.programs:
            raise attributes.error("Executable", "the job has no Executable")
        for role, (written, _) in template.programs.items():
            program = plan.placeholders.fill(written, values)
            if program in landed or self._sandbox.was_sent(program):
                wild = plan.placeholders.fill(inputs.escape_wildcards(written), "*" * len(values))
                self._sandbox.program_patterns.add(wild)
            elif program in self._apps:
                self.apps_used.add(program)
            elif not os.path.isabs(program):
                name = PROGRAMS[role][0]
                hint = did_you_mean(program, [*landed, *self._apps]) or (
                    "; list it there, or give its absolute path"
                )
                cause = f'{name} "{program}" is not in InputSandbox, nor an installed app{hint}'
                raise attributes.error(name, cause)
        stdin = plan.placeholders.fill(template.streams["stdin"], values)
        made_there = "prologue" in template.programs or plan.job.script
        if stdin and not (
            os.path.isabs(stdin) or stdin in landed or self._sandbox.was_sent(stdin) or made_there
        ):
            raise attributes.error("StdInput", f'StdInput "{stdin}" is not in InputSandbox')


def note_landing(landed: dict[str, str], path: str, attributes: Attributes) -> None:
    name = os.path.basename(path)
    if landed.setdefault(name, path) != path:
        raise attributes.error(
            "InputSandbox", f"{landed[name]} and {path} would both land as {name}"
        )
