"""A Slurm CE's options: reading and checking them, and what they come to for sbatch."""

from __future__ import annotations

import os
import re
import sys

from gridkit.backends.batch.systems.slurm import COMMANDS
from gridkit.backends.interface import Option
from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.base.units import parse_duration, parse_megabytes
from gridkit.node.calls import CallFailed, find_program
from gridkit.node.system import SYSTEM_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gridkit.backends.batch.systems.slurm import Cluster

DEFAULTS = {"bundle_time": 300, "poll": 15, "shared_delay": 90}

_FINDING_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER")
# All that it says until the nodes have reported to a controller which has just started.
_NO_NODE_YET = "sbatch: allocation failure: Requested node configuration is not available"
_NEWEST_PYTHON = 15
# These would take a bundle where gridkit cannot follow it. sbatch accepts any unique prefix.
_RESERVED = (
    "array", "chdir", "clusters", "cpus-per-task", "error", "export", "export-file", "job-name",
    "mem", "mem-per-cpu", "nodes", "ntasks", "output", "partition", "quiet", "requeue", "test-only",
    "time", "time-min", "wait", "wrap",
)  # fmt: skip


def _word(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]*", text):
        raise ValueError(f"{printable(text)!r} is not a name that Slurm would give")
    return text


def _path(text: str) -> str:
    if not text.startswith(("/", "$")):
        raise ValueError(f"{printable(text)} is not an absolute path")
    return text


def _shared(text: str) -> str:
    path = os.path.abspath(text)
    if not path.isprintable() or re.search(r"[%\\]", path):
        raise ValueError("sbatch cannot name a folder with %, \\ or a control character in it")
    return path


def _interval(text: str) -> int:
    if not parse_duration(text):
        raise ValueError("it must be at least a second")
    return parse_duration(text)


def _sbatch_option(text: str) -> str:
    found = re.fullmatch(r"(?:--)?([a-z][a-z-]+)(=.*)?", text)
    if not found:
        raise ValueError("write one of sbatch's long options, such as constraint=avx2")
    if any(name.startswith(found[1]) for name in _RESERVED):
        raise ValueError(f"gridkit decides on sbatch's --{found[1]}")
    return f"--{found[1]}{found[2] or ''}"


OPTIONS = [
    Option(name=name, metavar=metavar, convert=convert, help=purpose, repeated=name == "sbatch")
    for name, metavar, convert, purpose in (
        ("shared", "DIR", _shared, "a private folder that the nodes have at the same path"),
        ("partition", "NAME", _word, "by default the CE's name if it is one, or else Slurm's"),
        ("account", "NAME", _word, "the account to charge"),
        ("qos", "NAME", _word, "the quality of service"),
        ("memory", "SIZE", parse_megabytes, "for each core, if a job has no RequestMemory"),
        ("sbatch", "OPTION", _sbatch_option, "one more option, such as constraint=avx2"),
        ("python", "PATH", _path, "the nodes' Python, if it is not found"),
        ("scratch", "DIR", _path, "where scratch folders go on a node ($TMPDIR)"),
        ("bundle_time", "TIME", _interval, "of short workunits in a batch job (5m)"),
        ("poll", "TIME", _interval, "between looks at the cluster (15s)"),
        ("shared_delay", "TIME", parse_duration, "before a shared file is surely visible (90s)"),
        ("commands", "DIR", os.path.abspath, "where sbatch is, if not in the PATH"),
    )
]


def complete(options: dict[str, Any]) -> None:
    """Keep what finds the cluster now, since cron will have neither this PATH nor the rest."""
    if "shared" not in options:
        raise BadInput("a Slurm CE needs --shared DIR, a folder that its nodes have too")
    if "commands" not in options:
        sbatch = find_program("sbatch", os.environ.get("PATH", SYSTEM_PATH))
        if not sbatch:
            raise BadInput("sbatch is not in the PATH; name its folder with --commands")
        options["commands"] = os.path.dirname(os.path.abspath(sbatch))
    for name in COMMANDS:
        if not find_program(name, options["commands"]):
            raise BadInput(f"there is no {name} in {printable(options['commands'])}")
    found = {name: os.environ[name] for name in _FINDING_THE_CLUSTER if os.environ.get(name)}
    options.setdefault("variables", found)


def choose_partition(options: dict[str, Any], ce: str, partitions: Mapping[str, Any]) -> None:
    default = next((name for name, each in partitions.items() if each["is_default"]), None)
    name = options.setdefault("partition", ce if ce in partitions else default)
    if name not in partitions:
        known = f"; it has {', '.join(partitions) or 'none'}"
        if name is None:
            raise BadInput(f"Slurm has no default partition, so give --partition{known}")
        raise BadInput(f"Slurm has no partition {name}{did_you_mean(name, [*partitions]) or known}")


def rehearse(cluster: Cluster, options: Mapping[str, Any], partitions: Mapping[str, Any]) -> None:
    """Have Slurm say now whether it would take a job."""
    partition = partitions[options["partition"]]
    if partition["state"] == "up" and partition.get("usable"):
        wall = longest_job(options, partition["seconds"])
        try:
            cluster.rehearse(for_sbatch(options, 1, options.get("memory", 0), wall))
        except CallFailed as error:
            if str(error) != _NO_NODE_YET:
                raise


def longest_job(options: Mapping[str, Any], partition_seconds: int) -> int:
    """0 for no limit."""
    return min(filter(None, (partition_seconds, options.get("wall_limit", 0))), default=0)


def for_sbatch(options: Mapping[str, Any], cpus: int, megabytes: int, wall: int) -> list[str]:
    return [
        *options.get("sbatch", ()),
        *(
            f"--{name}={options[name]}"
            for name in ("partition", "account", "qos")
            if name in options
        ),
        *("--nodes=1", "--ntasks=1", f"--cpus-per-task={cpus}", f"--time={-(-wall // 60)}"),
        *([f"--mem={megabytes}M"] if megabytes else []),
        # gridkit does the retrying, and the head node's ulimits are not meant for jobs.
        *("--no-requeue", "--propagate=NONE", "--chdir=/"),
    ]


def pythons(options: Mapping[str, Any]) -> list[str]:
    """Those that a node tries, in order."""
    if "python" in options:
        return [options["python"]]
    numbered = (f"python3.{minor}" for minor in range(_NEWEST_PYTHON, 8, -1))
    return [os.path.realpath(sys.executable), "python3", *numbered]
