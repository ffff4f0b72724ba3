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

PYTHON_NAMES = ("python3", *(f"python3.{minor}" for minor in range(15, 8, -1)))
ACCOUNT = "{account}"
FAR_SHARED = "~/gridkit-shared"

# `module` is a shell function, which only a login's profile defines.
_PREAMBLE = """exec 9<&0 8>&1 </dev/null >&2
path=$PATH; [ -n "$BASH" ] && [ -r /etc/profile ] && . /etc/profile >/dev/null 2>&1
PATH=$path:$PATH; unset path
eval {preamble}
exec <&9 >&8 9<&- 8>&-
"""


def _path(text: str) -> str:
    if not text.startswith(("/", "$")):
        raise ValueError(f"{printable(text)} is not an absolute path")
    return text


def _shared(text: str) -> str:
    if not text.isprintable() or re.search(r"[%\\]", text):
        raise ValueError("a batch job cannot name a folder with %, \\ or a control character in it")
    return text


def _destination(text: str) -> str:
    from gridkit.base.unix.ssh import ADDRESS

    found = re.fullmatch(ADDRESS, text.removeprefix("ssh://").replace(ACCOUNT, "account"))
    if not found or not 0 < int(found["port"] or 22) < 65536:
        raise ValueError(f"{printable(text[:100])!r} is not [user@]host[:port]")
    return text.removeprefix("ssh://")


def _preamble(text: str) -> str:
    if len(text) > 4000:
        raise ValueError("it is too long; put it in a file there, and give '. FILE'")
    return text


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
        ("commands", "DIR", str, "where its commands are, if not in the PATH"),
        ("ssh", "DEST", _destination, "the host that it is on, as [user@]host[:port]"),
        ("preamble", "TEXT", _preamble, "sh commands to run there before Python"),
        ("keep_inputs", "TIME", parse_duration, "for which that host keeps unused inputs (2d)"),
    )
]


def complete(options: dict[str, Any], system: type[Scheduler], place: Place) -> None:
    """Record where the commands are and the variables that they need, which cron will not have."""
    if "ssh" in options:
        options.setdefault("shared", FAR_SHARED)
        if ACCOUNT in options["shared"]:
            pattern = options["shared"]
            options["account_shared"] = pattern if pattern[0] in "/~" else f"~/{pattern}"
            options["shared"] = options["shared"].replace(ACCOUNT, place.user())
        options["far_python"] = place.python()
    elif "shared" not in options:
        raise BadInput(f"a {system.NAME} CE needs --shared DIR, a folder that its nodes have too")
    for name in options.keys() & ("shared", "commands"):
        options[name] = options[name] and _absolute(options[name], place, is_far="ssh" in options)
    _shared_there(options["shared"])
    if not system.COMMANDS:
        options["commands"] = ""
    if "commands" not in options:
        first = place.find_command(system.COMMANDS[0])
        if not first:
            where, more = (
                (f" of {options['ssh']}", ", or load it with --preamble")
                if "ssh" in options
                else ("", "")
            )
            raise BadInput(
                f"{system.COMMANDS[0]} is not in the PATH{where}; "
                f"name its folder with --commands{more}"
            )
        options["commands"] = os.path.dirname(first)
    for name in system.COMMANDS:
        if not place.find_command(f"{options['commands']}/{name}"):
            raise BadInput(f"there is no {name} in {place.prefix}{printable(options['commands'])}")
    options.setdefault("variables", place.variables(system.VARIABLES))


def _absolute(path: str, place: Place, *, is_far: bool) -> str:
    """A far path that is relative starts in the far home, as for scp."""
    if not is_far:
        return os.path.abspath(path)
    return os.path.normpath(
        os.path.join(place.home(), "." if path == "~" else path.removeprefix("~/"))
    )


def _shared_there(path: str) -> None:
    try:
        _shared(path)
    except ValueError as error:
        raise BadInput(f"--shared: {error}") from None


def after_preamble(preamble: str, script: str) -> str:
    """An sh script that runs a CE's preamble, which gets no input or output, and then `script`."""
    if not preamble:
        return script
    from shlex import quote

    whole = _PREAMBLE.format(preamble=quote(preamble)) + script
    return f'exec "$(command -v bash || echo /bin/sh)" -c {quote(whole)}\n'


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
    return [options.get("far_python") or os.path.realpath(sys.executable), *PYTHON_NAMES]
