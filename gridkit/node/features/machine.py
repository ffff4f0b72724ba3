"""A machine's two folders of features, and what is remembered from one refresh to the next.

hs06 is one core's score in the folder of 2011 and the whole machine's in that of 2016. It is left
out wherever a reader could take the one for the other.
"""

from __future__ import annotations

import fnmatch
import glob
import json
import os
import re

from gridkit.base.errors import BadInput, GridError
from gridkit.base.files import make_folder, write_atomically
from gridkit.base.record import Record
from gridkit.base.unix.locks import Lock
from gridkit.node import system
from gridkit.node.features import MACHINE_2011, MACHINE_2016
from gridkit.node.features.folder import FeatureFolder
from gridkit.node.features.source import CORE_COUNTS
from gridkit.node.settings import MachineSettings, checked_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

_MEMORY = "/var/lib/gridkit/machine.json"
_SYSTEMD_SCHEDULE = "/run/systemd/shutdown/scheduled"
_PROFILES = ("/etc/environment", "/etc/profile", "/etc/profile.d/*sh")
_MISDIRECTION = rf"(?m)^[^#\n]*\bMACHINEFEATURES[-:= \t]+[\"']?{MACHINE_2011}/?(?![\w./-])"
_KEYS_OF_2011 = ("hs06", "shutdowntime", "shutdowncommand")
_ONLY_2016 = "set only_2016 to write only the folder of 2016"


class Memory(Record):
    options: Mapping[str, Any] = {}  # those that `set` has been given
    announced: int | None = None
    wrote_2011: bool = False


class Machine:
    """A context manager that holds the lock. Change `memory`, then call `write`."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._lock = Lock(f"{root}{_MEMORY}.lock")

    def __enter__(self) -> Machine:
        make_folder(self._root + MACHINE_2016)
        self._lock.acquire()
        path = self._root + _MEMORY
        try:
            self.memory = memory = Memory(**json.loads(system.text_of(path) or "{}"))
            memory.options = checked_options(memory.options)
            memory.announced = None if memory.announced is None else int(memory.announced)
        except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError):
            raise BadInput(f"{path} is damaged; remove it") from None
        self._remembered = dict(vars(self.memory))
        if self.memory.announced and self.memory.announced < system.boot_time():
            self.memory.announced = None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def systemd_shutdown(self) -> int | None:
        schedule = system.pairs(system.text_of(self._root + _SYSTEMD_SCHEDULE))
        is_real = not schedule.get("MODE", "").startswith("dry-")
        microseconds = schedule.get("USEC", "")
        return int(microseconds) // 10**6 if is_real and microseconds.isdecimal() else None

    def write(self, from_file: MachineSettings) -> None:
        settings = MachineSettings(**overridden(vars(from_file), self.memory.options))
        processor = system.processor()
        cpus = settings.cpus or os.cpu_count() or 1
        per_core = score_per_core(settings, processor.get("model name", ""), cpus)
        shutdown = min(filter(None, (self.memory.announced, self.systemd_shutdown())), default=None)
        self._remember()
        FeatureFolder(self._root + MACHINE_2016).update(
            {
                "total_cpu": cpus,  # before hs06, whose meaning it fixes
                "hs06": per_core and per_core * cpus,
                "shutdowntime": shutdown or ("" if settings.empty_shutdown_files else None),
                "grace_secs": settings.grace,
            }
        )
        virtual = settings.virtual
        if virtual is None:
            virtual = "hypervisor" in processor.get("flags", "").split()
        command = settings.shutdown_command if virtual and settings.shutdown_command else None
        if settings.only_2016:
            self._withdraw_2011()
        else:
            self._write_2011((per_core, shutdown or "", command), settings.given_to_jobs)

    def _write_2011(self, values: Sequence[float | str | None], given_to_jobs: str) -> None:
        folder = self._root + MACHINE_2011
        if key := self._sign_of_2016():
            raise GridError(f"{folder} has {key}, so it is not a folder of 2011; {_ONLY_2016}")
        misdirected = self._misdirection(given_to_jobs)
        self.memory.wrote_2011 = True
        self._remember()
        make_folder(folder)
        withheld = {"hs06": None} if misdirected else {}
        FeatureFolder(folder).update({**dict(zip(_KEYS_OF_2011, values)), **withheld})
        if misdirected:
            raise GridError(
                f"{misdirected} points MACHINEFEATURES at {MACHINE_2011}, where readers would take "
                f"one core's hs06 for the machine's, so it is left out; point it at {MACHINE_2016}"
            )

    def _withdraw_2011(self) -> None:
        """Remove the features of 2011, which would go stale once no longer refreshed."""
        if self.memory.wrote_2011 and not self._sign_of_2016():
            FeatureFolder(self._root + MACHINE_2011).update(dict.fromkeys(_KEYS_OF_2011))
        self.memory.wrote_2011 = False
        self._remember()

    def _sign_of_2016(self) -> str | None:
        folder = self._root + MACHINE_2011
        return next((key for key in CORE_COUNTS if os.path.lexists(f"{folder}/{key}")), None)

    def _misdirection(self, given_to_jobs: str) -> str | None:
        """The setting, if any, that would send readers of 2016 to the folder of 2011."""
        if given_to_jobs in (MACHINE_2011, self._root + MACHINE_2011):
            return "the setting machinefeatures"
        for pattern in _PROFILES:
            for path in sorted(glob.glob(glob.escape(self._root) + pattern)):
                readable = os.path.isfile(path) and os.access(path, os.R_OK)
                if readable and re.search(_MISDIRECTION, system.text_of(path)):
                    return path
        chosen = os.environ.get("MACHINEFEATURES", "").rstrip("/")
        return "the environment" if chosen == self._root + MACHINE_2011 else None

    def _remember(self) -> None:
        if vars(self.memory) != self._remembered:
            self._remembered = dict(vars(self.memory))
            write_atomically(self._root + _MEMORY, json.dumps(self._remembered).encode())


def score_per_core(settings: MachineSettings, model: str, cpus: int) -> float | None:
    """One core's score: that of the longest pattern to fit the model, or the default."""
    for pattern in sorted(settings.hs06_by_model, key=len, reverse=True):
        if model and fnmatch.fnmatchcase(_squeezed(model), _squeezed(pattern.strip("\"'"))):
            return settings.hs06_by_model[pattern]
    if settings.hs06_whole_machine:
        return settings.hs06_whole_machine / cpus
    return settings.hs06_per_core


def _squeezed(text: str) -> str:
    return " ".join(text.lower().split())


def overridden(values: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Settings or earlier options, under new options. A score replaces every kind of score."""
    has_score = any(name.startswith("hs06") for name in options)
    kept = {
        name: value for name, value in values.items() if not (has_score and name.startswith("hs06"))
    }
    if kept.get("hs06_whole_machine") and kept.get("cpus") and "cpus" in options:
        # The score is that of the processors named beside it, however many are now on offer.
        kept["hs06_per_core"] = kept.pop("hs06_whole_machine") / kept["cpus"]
    return {**kept, **options}
