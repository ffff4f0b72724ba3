"""A job's ad, checked and read once: how to run its workunits, and how often to try."""

from __future__ import annotations

import os
import re

from gridkit.jobs.arguments import read_arguments
from gridkit.jobs.arguments.command_line import CommandLine, unquoted
from gridkit.jobs.placeholders import Placeholders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.jobs.arguments.bash_script import BashScript
    from gridkit.jobs.attributes import Attributes

MAX_RETRIES = 10
DEFAULT_RETRIES = 3

_MOST_GPUS = 1024
_GPU_LISTS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_EXPANDS_ONLY = "expands only $NAME, ${NAME}, ${NAME:-text} and ${NAME:+text}"

# The attribute that names each program, and the one with its arguments.
PROGRAMS = {
    "command": ("Executable", "Arguments"),
    "prologue": ("Prologue", "PrologueArguments"),
    "epilogue": ("Epilogue", "EpilogueArguments"),
}
STREAM_ATTRIBUTES = {"stdin": "StdInput", "stdout": "StdOutput", "stderr": "StdError"}
# Those in which a placeholder can wait until the workunit is sent.
TEXT_ATTRIBUTES = frozenset(
    name.lower()
    for name in (
        *(name for pair in PROGRAMS.values() for name in pair),
        *STREAM_ATTRIBUTES.values(),
        *("Environment", "InputSandbox", "OutputSandbox", "JobName", "ParameterFile"),
        "OutputName",
    )
)


class Template:
    def __init__(
        self, attributes: Attributes, placeholders: Placeholders, *, may_use_shell: bool, rules: int
    ) -> None:
        self._is_strict = rules > 1
        self._attributes = attributes
        self._placeholders = placeholders
        self.programs: dict[str, tuple[str, CommandLine | BashScript]] = {}
        for role, (name, arguments) in PROGRAMS.items():
            if program := self._program(name):
                self.programs[role] = program, self._command_line(arguments, may_use_shell)
        self.streams = {role: self._stream(name) for role, name in STREAM_ATTRIBUTES.items()}
        if self.streams["stdin"] not in ("", os.devnull):
            for role in ("stdout", "stderr"):
                if self.streams[role] == self.streams["stdin"]:
                    name = STREAM_ATTRIBUTES[role]
                    raise attributes.error(name, f"{name} would empty StdInput before it is read")
        self.passed_on = passed_on_names(attributes) if self._is_strict else []
        # What is passed on is part of the Environment, for its limits and for all that refuse one.
        self.environment = [f"{name}=${{{name}}}" for name in self.passed_on]
        self.environment += map(self._assignment, attributes.texts("Environment"))
        self.inputs = list(filter(None, attributes.texts("InputSandbox")))
        self.outputs = [
            self._inside("OutputSandbox", entry)
            for entry in attributes.texts("OutputSandbox")
            if entry
        ]
        self._check_output_names()
        if self._is_strict and (self.environment or self.outputs):
            self._check_expansions()
        self.keeps_changes = "OutputSandbox" not in attributes
        self.cpus = attributes.integer(
            "CpuNumber", attributes.integer("NodeNumber", 1, 1), 1, 10**6
        )
        self.memory = attributes.megabytes("RequestMemory")
        self.gpus = _gpus(attributes)
        if self.gpus:
            self._check_gpu_variables()
        self.deadline = attributes.duration("Deadline")
        self.cpu_limit = attributes.duration("CpuLimit")
        self.myproxy_server = attributes.text("MyProxyServer").strip()
        self.retries = min(attributes.integer("RetryCount", DEFAULT_RETRIES, 0), MAX_RETRIES)
        self.lost_retries = self.retries if "RetryCount" in attributes else MAX_RETRIES
        self.shallow_retries = min(
            attributes.integer("ShallowRetryCount", DEFAULT_RETRIES, -1), MAX_RETRIES
        )
        self.retry_on_failure = attributes.flag("RetryOnFailure")
        self.asks_for_retries = self.retry_on_failure or "RetryCount" in attributes

    def _program(self, name: str) -> str:
        program = self._attributes.text(name).removeprefix("./")
        if program.startswith(("$", "~")):
            cause = f"{name} is not expanded; give its absolute path, or call it from a script"
            raise self._attributes.error(name, cause)
        if "/" in program and not os.path.isabs(program):
            raise self._attributes.error(
                name,
                f"{name} must be an absolute path, or the bare name of a file in InputSandbox; "
                f'input files land flat, so write "{os.path.basename(program)}"',
            )
        return program

    def _command_line(self, name: str, may_use_shell: bool) -> CommandLine | BashScript:
        text = self._attributes.text(name)
        if self._is_strict and not text.isascii():
            from gridkit.jobs.arguments.pasted import look_alike

            if found := look_alike(unquoted(self._blanked(text, "x"))):
                raise self._attributes.error(name, f"{name} holds {found}")
        try:
            if self._is_strict:
                return read_arguments(text, self._placeholders, may_use_shell=may_use_shell)
            return CommandLine(text, self._placeholders, may_use_shell=may_use_shell)
        except ValueError as error:
            raise self._attributes.error(name, f"{name}: {str(error).lower()}") from None

    def _stream(self, name: str) -> str:
        path = self._attributes.text(name)
        if "*" in path or "?" in path:
            raise self._attributes.error(name, f"{name} cannot hold wildcards")
        if not path or path == os.devnull:
            return path
        if name == "StdInput":
            return path if os.path.isabs(path) else os.path.basename(path)
        return self._inside(name, path)

    def _inside(self, name: str, path: str) -> str:
        normal = os.path.normpath(path)
        if leaves_folder(normal):
            cause = f"{name} must name something inside the workunit's folder, not {path}"
            raise self._attributes.error(name, cause)
        return normal

    def _assignment(self, text: str) -> str:
        if not re.match(r"\s*[A-Za-z_]\w*\s*=", self._blanked(text, "x"), re.ASCII):
            raise self._attributes.error("Environment", f"Environment takes NAME=value, not {text}")
        name, _, value = text.partition("=")
        if name != name.rstrip():
            value = value.lstrip()
        quoted = re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", value)
        if quoted and quoted[1] is not None:
            return f"{name.strip()}={quoted[1].replace('$', '$$')}"
        value = (quoted[2] if quoted else value).replace("\\$", "$$")
        if not quoted:
            value = re.sub(r"(?<![^:])~(?![^/:])", "${HOME}", value)
        if re.search(r"`|\$\(", value.replace("$$", "")):
            cause = f"Environment {_EXPANDS_ONLY}; set {name} in a wrapper script"
            raise self._attributes.error("Environment", cause)
        return f"{name.strip()}={value}"

    def _blanked(self, text: str, value: str) -> str:
        return self._placeholders.fill(text, [value] * len(self._placeholders.tokens))

    def _check_expansions(self) -> None:
        from gridkit.bundle import variables

        used: list[str] = []
        for name, texts in (("Environment", self.environment), ("OutputSandbox", self.outputs)):
            for text in texts:
                try:
                    used += variables.names_in(self._blanked(text, "x"))
                except ValueError:
                    cause = f"{name} {_EXPANDS_ONLY}, and not {text[:100]}"
                    raise self._attributes.error(name, cause) from None
        try:
            # One character stands for each value that only the node knows.
            shortest = (self._blanked(text, "x") for text in self.environment)
            variables.assign(shortest, dict.fromkeys(used, "x"))
        except variables.BadVariable as error:
            raise self._attributes.error("Environment", f"Environment: {error}") from None

    def _check_gpu_variables(self) -> None:
        for name in (text.partition("=")[0] for text in self.environment):
            if name in _GPU_LISTS:
                where = "GetEnv" if name in self.passed_on else "Environment"
                cause = f"{where} sets {name}, which must name the GPUs that the workunit is given"
                raise self._attributes.error(where, cause)

    def _check_output_names(self) -> None:
        seen: dict[str, str] = {}
        for path in self.outputs:
            name = os.path.basename(path)
            if seen.setdefault(name, path) != path and "*" not in name:
                cause = f"{seen[name]} and {path} would both come back as {name}"
                raise self._attributes.error("OutputSandbox", cause)


def _gpus(attributes: Attributes) -> int:
    in_glite = attributes.integer("GPUNumber", 0, 0, _MOST_GPUS)
    gpus = attributes.integer("RequestGPUs", in_glite, 0, _MOST_GPUS)
    if "GPUNumber" in attributes and gpus != in_glite:
        raise attributes.error("GPUNumber", "GPUNumber and RequestGPUs disagree; keep one")
    return gpus


def passed_on_names(attributes: Attributes) -> list[str]:
    """The submitter's variables that GetEnv asks for."""
    names = attributes.texts("GetEnv")
    for name in names:
        if not is_variable_name(name):
            cause = f'GetEnv takes names, as in {{"SEED", "DATA"}}, not {name[:100]!r}'
            raise attributes.error("GetEnv", cause)
    return list(dict.fromkeys(names))


def is_variable_name(text: str) -> bool:
    return text.isascii() and text.isidentifier()


def leaves_folder(normal_path: str) -> bool:
    return normal_path.partition("/")[0] in ("", ".", "..")
