"""A worker node's settings. See gridkit-node.conf(5)."""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput
from gridkit.base.record import Record
from gridkit.base.settings import read_settings, words, yes_or_no
from gridkit.base.units import parse_duration
from gridkit.base.unix.programs import SYSTEM_PATH
from gridkit.node.features import MACHINE_2016

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from gridkit.base.settings import Schema, Settings

DEFAULT_PATH = "/etc/gridkit/node.conf"


class MachineSettings(Record):
    hs06_per_core: float | None = None
    hs06_whole_machine: float | None = None
    hs06_by_model: Mapping[str, float] = {}
    cpus: int | None = None
    grace: int | None = None
    shutdown_command: str = ""
    virtual: bool | None = None
    only_2016: bool = False
    given_to_jobs: str = ""  # what the hooks export as MACHINEFEATURES
    empty_shutdown_files: bool = False


class JobSettings(Record):
    folder: str = "/var/tmp/jobfeatures"
    machinefeatures: str = MACHINE_2016
    scratch: str = ""
    path: str = SYSTEM_PATH
    timeout: int = 10
    ask_slurm: bool = True
    condor_wall_attributes: Sequence[str] = ("MaxRuntime",)
    condor_wall_limit: int | None = None
    empty_shutdown_files: bool = False


def machine_settings(path: str | None, root: str = "") -> MachineSettings:
    settings = _read(path, root)
    machine = settings.get("machine", {})
    if "hs06_per_core" in machine and "hs06_whole_machine" in machine:
        raise BadInput(f"{path or DEFAULT_PATH}: set hs06_per_core or hs06_whole_machine, not both")
    return MachineSettings(
        **machine,
        hs06_by_model=settings.get("hs06_per_core", {}),
        given_to_jobs=settings.get("jobs", {}).get("machinefeatures", ""),
    )


def checked_options(options: Mapping[str, object]) -> dict[str, object]:
    """Machine settings that come from elsewhere than the file. Raises KeyError or ValueError."""
    return {name: _SCHEMA["machine"][name](str(value)) for name, value in options.items()}


def job_settings(path: str | None) -> JobSettings:
    settings = _read(path)
    empty = settings.get("machine", {}).get("empty_shutdown_files", False)
    return JobSettings(**settings.get("jobs", {}), empty_shutdown_files=empty)


def score(text: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text, re.ASCII) or float(text) < 0.001:
        raise ValueError(f"{text!r} is not a score such as 11.25, with a point and no comma")
    return float(text)


def plain_path(text: str) -> str:
    """Check that a path needs no quoting, since hooks print it for shells and for Slurm."""
    if not (text.startswith("/") and is_made_of(text, "/_.+@:,-")):
        raise ValueError(f"{text!r} is not an absolute path without spaces or special characters")
    return os.path.normpath(text)


def is_made_of(text: str, marks: str) -> bool:
    """Whether a text has only ASCII letters, digits and these marks."""
    return text.isascii() and all(char.isalnum() or char in marks for char in text)


def count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 8 and int(text)):
        raise ValueError(f"{text!r} is not a whole number above 0")
    return int(text)


_SCHEMA: Schema = {
    "machine": {
        "hs06_per_core": score,
        "hs06_whole_machine": score,
        "cpus": count,
        "grace": parse_duration,
        "shutdown_command": plain_path,
        "virtual": yes_or_no,
        "only_2016": yes_or_no,
        "empty_shutdown_files": yes_or_no,
    },
    "hs06_per_core": {"*": score},
    "jobs": {
        "folder": plain_path,
        "machinefeatures": plain_path,
        "scratch": plain_path,
        "path": lambda text: ":".join(map(plain_path, text.split(":"))),
        "timeout": parse_duration,
        "ask_slurm": yes_or_no,
        "condor_wall_attributes": words,
        "condor_wall_limit": parse_duration,
    },
}


def _read(path: str | None, root: str = "") -> Settings:
    if path and not os.path.exists(path):
        raise BadInput(f"{path}: No such file or directory")
    return read_settings(path or root + DEFAULT_PATH, _SCHEMA)
