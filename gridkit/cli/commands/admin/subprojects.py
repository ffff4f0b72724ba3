"""gk-admin subproject, app and script."""

from __future__ import annotations

from gridkit.base.errors import EXIT_OK, BadInput, GridError, did_you_mean
from gridkit.base.units import parse_duration, whole_number
from gridkit.cli.commands.admin.common import given, name, or_none, program, show, verb_parsers
from gridkit.flow.site import Site
from gridkit.state.tables import jobs, registry
from gridkit.state.tables.registry import Subproject

DEFAULT_MIN = 1000
DEFAULT_MAX = 10_000
LARGEST_MAX = 10_000_000


def main(subject: str, argv: list[str]) -> int:
    (_subproject if subject == "subproject" else _program)(subject, argv)
    return EXIT_OK


def _subproject(subject: str, argv: list[str]) -> None:
    parser, verbs = verb_parsers(subject)
    for verb in ("add", "set", "remove"):
        verbs[verb].add_argument("name", metavar="NAME", type=name)
    for each in (verbs["add"], verbs["set"]):
        count, hook = whole_number(1, LARGEST_MAX), or_none(program)
        each.add_argument("--min", metavar="N", type=count, help="refill below this many unsent")
        each.add_argument("--max", metavar="N", type=count, help="refill up to this many")
        each.add_argument(
            "--timeout", metavar="TIME", type=parse_duration, help="for a script or hook"
        )
        each.add_argument("--verifier", metavar="PATH", type=hook, help="may reject a result")
        each.add_argument("--assimilator", metavar="PATH", type=hook, help="takes each result on")
    options = parser.parse_args(argv)
    site = Site()
    store = site.store
    if options.verb == "list":
        show([vars(each) for each in registry.every(store, Subproject)], as_json=options.json)
        return
    fields = given(options, "min", "max", "timeout", "verifier", "assimilator")
    if fields.get("timeout") == 0:
        raise BadInput("the timeout must be at least a second")
    site.admit()
    with store:
        if options.verb == "remove":
            if unfinished := jobs.active(store, options.name):
                raise GridError(f"{options.name} has unfinished jobs, such as {unfinished[0].id}")
            registry.remove(store, Subproject, options.name)
        elif options.verb == "add":
            # A default gives way to the limit that was given.
            fields.setdefault("max", max(DEFAULT_MAX, fields.get("min", 0)))
            fields.setdefault("min", min(DEFAULT_MIN, fields["max"]))
            _check_limits(fields["min"], fields["max"])
            registry.add(store, Subproject, options.name, **fields)
        else:
            now = registry.get(store, Subproject, options.name)
            _check_limits(fields.get("min", now.min), fields.get("max", now.max))
            registry.change(store, Subproject, options.name, **fields)
    site.wake_all()


def _check_limits(least: int, most: int) -> None:
    if least > most:
        raise BadInput(f"MIN ({least}) must not be above MAX ({most})")


def _program(kind: str, argv: list[str]) -> None:
    parser, verbs = verb_parsers(kind)
    verbs["list"].add_argument("subproject", metavar="SUBPROJECT", nargs="?", default=None)
    for verb in ("add", "set", "remove"):
        verbs[verb].add_argument("subproject", metavar="SUBPROJECT")
        verbs[verb].add_argument("name", metavar="NAME", type=name)
        if verb != "remove":
            verbs[verb].add_argument("path", metavar="PATH", type=program)
    options = parser.parse_args(argv)
    store = Site().store
    if options.subproject:
        registry.get(store, Subproject, options.subproject)
    if options.verb == "list":
        records = [
            {"subproject": each.name, "name": known, "path": path}
            for each in registry.every(store, Subproject)
            if options.subproject in (None, each.name)
            for known, path in registry.programs(store, kind, each.name).items()
        ]
        show(records, as_json=options.json)
        return
    with store:
        installed = list(registry.programs(store, kind, options.subproject))
        if options.verb == "add" and options.name in installed:
            raise BadInput(f"the {kind} {options.name} exists already; use set to change it")
        if options.verb != "add" and options.name not in installed:
            raise BadInput(
                f"there is no {kind} {options.name}{did_you_mean(options.name, installed)}"
            )
        if options.verb == "remove":
            registry.uninstall(store, kind, options.subproject, options.name)
        else:
            registry.install(store, kind, options.subproject, options.name, options.path)
