"""gk-jobfeatures: write, remove and sweep jobs' features, by hand or as a batch system's hook."""

from __future__ import annotations

import os
import time
from argparse import REMAINDER

from gridkit.base.errors import EXIT_OK, GridError, printable
from gridkit.base.units import parse_duration, parse_size
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say
from gridkit.cli.verbs import run_verb
from gridkit.node.features import jobfolders
from gridkit.node.features.job import Allocation
from gridkit.node.features.source import machine_source, score_per_core
from gridkit.node.features.times import parse_time
from gridkit.node.settings import DEFAULT_PATH, count, job_settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace


def main(argv: list[str]) -> int:
    os.umask(0o022)
    verbs = {
        "write": (_write, "write one job's features, and print their folder"),
        "remove": (_remove, "remove one job's features"),
        "sweep": (_sweep, "remove the features that crashes have left"),
        "hook": (_hook, "serve a batch system; a failure is logged, and the exit status is 0"),
    }
    return run_verb("gk-jobfeatures", "Tell a job what it is allowed.", verbs, argv)


def _write(parser: Parser, argv: list[str]) -> int:
    add = parser.add_argument
    add("--dir", help="the job's own folder; by default /var/tmp/jobfeatures/ID")
    add("--job-id", metavar="ID", required=True)
    add("--start", metavar="T", type=parse_time, default=time.time(), help="by default, now")
    add("--wall", metavar="S", type=parse_duration, help="the limit on elapsed time")
    add("--cpu", metavar="S", type=parse_duration, help="the limit on CPU time, over all processes")
    add("--cores", metavar="N", type=count, default=1, help="by default 1")
    add("--memory", metavar="SIZE", type=parse_size, help="the limit on resident memory")
    add("--swap", metavar="SIZE", type=parse_size, help="the limit on swap")
    add("--scratch", metavar="SIZE", type=parse_size, help="the limit on scratch space")
    add("--shutdown", metavar="T", type=parse_time, help="a deadline for this job alone")
    add("--grace", metavar="S", type=parse_duration, help="the least notice of that deadline")
    options = _parse(parser, argv)
    settings = job_settings(options.config)
    folder, name = options.dir, jobfolders.folder_name(options.job_id)
    if not folder:
        parent = jobfolders.own_parent(settings)
        jobfolders.claim_parent(parent)
        folder = f"{parent}/{name}"
    chosen = os.environ.get("MACHINEFEATURES") or vars(settings).get("machinefeatures")
    score = score_per_core(machine_source(chosen))
    jobfolders.write_job(folder, Allocation(**vars(options)), score, settings)
    print(os.path.abspath(folder))
    return EXIT_OK


def _remove(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--job-id", metavar="ID", required=True)
    options = _parse(parser, argv)
    jobfolders.remove_job(jobfolders.own_parent(job_settings(options.config)), options.job_id)
    return EXIT_OK


def _sweep(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--verbose", action="store_true", help="print each folder that goes")
    options = _parse(parser, argv)
    for folder in jobfolders.sweep(jobfolders.own_parent(job_settings(options.config))):
        if options.verbose:
            print(folder)
    return EXIT_OK


def _hook(parser: Parser, argv: list[str]) -> int:
    from importlib import import_module

    from gridkit.node.hooks import EVENTS, SYSTEMS, UNSET

    parser.add_argument("--syslog", action="store_true", help="log there, not on standard error")
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("event", choices=EVENTS)
    parser.add_argument(
        "arguments", metavar="ARG", nargs=REMAINDER, help="as the system's hook passes"
    )
    try:
        options = _parse(parser, argv)
    except SystemExit:
        return EXIT_OK
    log = _syslog if options.syslog else say
    try:
        kind = import_module(f"gridkit.node.hooks.{options.system}").HOOK
        getattr(kind(job_settings(options.config), options.arguments, log), options.event)()
    except Exception as error:  # not even a bug here may drain a node
        is_expected = isinstance(error, (GridError, OSError, ValueError))
        cause = str(error).partition("\n")[0] if is_expected else repr(error)
        log(f"{options.system} {options.event}: {cause}")
        # Grid Engine would put this in the job's output.
        if options.event != "end" and options.system != "gridengine":
            print(UNSET)
    return EXIT_OK


def _syslog(message: str) -> None:
    import syslog

    syslog.openlog("gk-jobfeatures", syslog.LOG_PID, syslog.LOG_DAEMON)
    syslog.syslog(syslog.LOG_WARNING, printable(message))


def _parse(parser: Parser, argv: list[str]) -> Namespace:
    parser.add_argument("--config", metavar="FILE", help=f"by default {DEFAULT_PATH}")
    return parser.parse_args(argv)
