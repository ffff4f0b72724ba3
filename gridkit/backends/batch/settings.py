"""The options that every batch CE has: reading, checking and completing them."""

from __future__ import annotations

import os
import re
import sys

from gridkit.backends.interface import Option
from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.base.units import parse_duration, parse_megabytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gridkit.backends.batch.place import Place
    from gridkit.backends.batch.scheduler import BatchQueue, Scheduler

DEFAULTS = {"bundle_time": 300, "poll": 15, "shared_delay": 90}

_NEWEST_PYTHON = 15


def _path(text: str) -> str:
    if not text.startswith(("/", "$")):
        raise ValueError(f"{printable(text)} is not an absolute path")
    return text


def _shared(text: str) -> str:
    path = os.path.abspath(text)
    if not path.isprintable() or re.search(r"[%\\]", path):
        raise ValueError("a batch job cannot name a folder with %, \\ or a control character in it")
    return path


def _interval(text: str) -> int:
    if not parse_duration(text):
        raise ValueError("it must be at least a second")
    return parse_duration(text)


OPTIONS = [
    Option(name=name, metavar=metavar, convert=convert, help=purpose)
    for name, metavar, convert, purpose in (
        ("shared", "DIR", _shared, "a private folder that the nodes have at the same path"),
        ("memory", "SIZE", parse_megabytes, "for each core, if a job has no RequestMemory"),
        ("python", "PATH", _path, "the nodes' Python, if it is not found"),
        ("scratch", "DIR", _path, "where scratch folders go on a node ($TMPDIR)"),
        ("bundle_time", "TIME", _interval, "of short workunits in a batch job (5m)"),
        ("poll", "TIME", _interval, "between looks at the cluster (15s)"),
        ("shared_delay", "TIME", parse_duration, "before a shared file is surely visible (90s)"),
        ("commands", "DIR", os.path.abspath, "where its commands are, if not in the PATH"),
    )
]


def complete(options: dict[str, Any], system: type[Scheduler], place: Place) -> None:
    """Record where the commands are and the variables that they need, which cron will not have."""
    if "shared" not in options:
        raise BadInput(f"a {system.NAME} CE needs --shared DIR, a folder that its nodes have too")
    if "commands" not in options:
        first = place.find_command(system.COMMANDS[0])
        if not first:
            raise BadInput(
                f"{system.COMMANDS[0]} is not in the PATH; name its folder with --commands"
            )
        options["commands"] = os.path.dirname(first)
    for name in system.COMMANDS:
        if not place.find_command(f"{options['commands']}/{name}"):
            raise BadInput(f"there is no {name} in {printable(options['commands'])}")
    options.setdefault("variables", place.variables(system.VARIABLES))


def choose_queue(
    options: dict[str, Any], system: type[Scheduler], ce: str, queues: Mapping[str, BatchQueue]
) -> BatchQueue:
    default = next((name for name, each in queues.items() if each.is_default), None)
    name = options.setdefault(system.QUEUE, ce if ce in queues else default)
    if name in queues:
        return queues[name]
    word, known = system.QUEUE, f"; it has {', '.join(queues) or 'none'}"
    if name is None:
        raise BadInput(f"{system.NAME} has no default {word}, so give --{word}{known}")
    raise BadInput(f"{system.NAME} has no {word} {name}{did_you_mean(name, [*queues]) or known}")


def longest_job(options: Mapping[str, Any], queue: BatchQueue) -> int:
    """In seconds; 0 for no limit."""
    return min(filter(None, (queue.seconds, options.get("wall_limit", 0))), default=0)


def pythons(options: Mapping[str, Any]) -> list[str]:
    """Those that a node tries, in order."""
    if "python" in options:
        return [options["python"]]
    numbered = (f"python3.{minor}" for minor in range(_NEWEST_PYTHON, 8, -1))
    return [os.path.realpath(sys.executable), "python3", *numbered]
