"""gk-machinefeatures: write this machine's features, and announce its shutdown."""

from __future__ import annotations

import os
import time

from gridkit.base.errors import EXIT_OK, BadInput
from gridkit.base.units import parse_duration
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say
from gridkit.cli.verbs import run_verb
from gridkit.node.features.machine import Machine, overridden
from gridkit.node.features.times import parse_time
from gridkit.node.settings import DEFAULT_PATH, count, machine_settings, plain_path, score

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Mapping

_SLACK = 60


def main(argv: list[str]) -> int:
    os.umask(0o022)
    verbs = {
        "set": (_set, "write the features, with these options added to those remembered"),
        "refresh": (_refresh, "write the features again, at boot and from cron"),
        "shutdown": (_shutdown, "announce a shutdown"),
        "cancel": (_cancel, "take the announcement back"),
    }
    return run_verb("gk-machinefeatures", "Tell jobs about this machine.", verbs, argv)


def _set(parser: Parser, argv: list[str]) -> int:
    add = parser.add_argument
    add("--hs06-per-core", metavar="X", type=score, help="one core's score")
    add("--hs06-whole-machine", metavar="X", type=score, help="that of all")
    add("--cpus", metavar="N", type=count, help="the processors on offer to jobs")
    add("--grace", metavar="TIME", type=parse_duration, help="the least notice of a shutdown")
    add("--shutdown-command", metavar="PATH", type=plain_path, help="ends this VM")
    add("--only-2016", action="store_true", help="leave /etc/machinefeatures alone")
    add("--empty-shutdown-files", action="store_true", help="as DIRAC 7 needs")
    add("--reset", action="store_true", help="first forget the remembered options")
    options = _parse(parser, argv)
    if options.hs06_per_core and options.hs06_whole_machine:
        raise BadInput("give the score of one core or of the whole machine, not both")
    given = {
        name: value
        for name, value in vars(options).items()
        if value is not None and value is not False and name not in ("root", "config", "reset")
    }
    _write(options, given, **{"options": {}} if options.reset else {})
    return EXIT_OK


def _refresh(parser: Parser, argv: list[str]) -> int:
    _write(_parse(parser, argv))
    return EXIT_OK


def _shutdown(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("time", metavar="TIME", type=parse_time, help="now, +2h, ISO or Unix time")
    options = _parse(parser, argv)
    if options.time < time.time() - _SLACK:
        raise BadInput(f"{time.ctime(options.time)} is in the past")
    _write(options, announced=options.time)
    return EXIT_OK


def _cancel(parser: Parser, argv: list[str]) -> int:
    if when := _write(_parse(parser, argv), announced=None).systemd_shutdown():
        say(f"systemd still shuts down at {time.ctime(when)}; shutdown -c cancels that")
    return EXIT_OK


def _parse(parser: Parser, argv: list[str]) -> Namespace:
    parser.add_argument("--root", metavar="DIR", default="/", help="put DIR before every path")
    parser.add_argument("--config", metavar="FILE", help=f"by default {DEFAULT_PATH}")
    return parser.parse_args(argv)


def _write(
    chosen: Namespace, given: Mapping[str, object] | None = None, /, **to_remember: object
) -> Machine:
    root = os.path.abspath(chosen.root).rstrip("/")
    settings = machine_settings(chosen.config, root)
    with Machine(root) as machine:
        vars(machine.memory).update(to_remember)
        machine.memory.options = overridden(machine.memory.options, given or {})
        machine.write(settings)
    return machine
