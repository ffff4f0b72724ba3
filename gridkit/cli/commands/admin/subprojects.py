"""gk-admin subproject, app and script."""

from __future__ import annotations

import argparse
import os
import sys

from gridkit.base.errors import EXIT_OK, BadInput, GridError, did_you_mean, printable
from gridkit.base.units import parse_duration, whole_number
from gridkit.cli.commands.admin.common import given, name, or_none, program, show, verb_parsers
from gridkit.flow.site import Site
from gridkit.state.tables import jobs, registry
from gridkit.state.tables.registry import Subproject

DEFAULT_MIN = 1000
DEFAULT_MAX = 10_000
LARGEST_MAX = 10_000_000

_GRANTS = ("readable", "writable")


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
    verbs["add"].add_argument("path", metavar="PATH", type=program)
    verbs["set"].add_argument("path", metavar="PATH", type=program, nargs="?", default=None)
    for add in (verbs["add"].add_argument, verbs["set"].add_argument):
        add("--trusted", nargs="?", const="yes", choices=("yes", "no"), help="never confine it")
        for grant in _GRANTS:
            add(
                f"--{grant}",
                metavar="DIR",
                action="append",
                type=or_none(_granted_path),
                help="to it when confined; none takes all back",
            )
    options = parser.parse_args(argv)
    site = Site()
    store = site.store
    if options.subproject:
        registry.get(store, Subproject, options.subproject)
    if options.verb == "list":
        records = [
            {
                "subproject": each.name,
                "name": known.name,
                "path": known.path,
                **(_confinement_of(known) if options.json else {}),
            }
            for each in registry.every(store, Subproject)
            if options.subproject in (None, each.name)
            for known in registry.installed(store, kind, each.name)
        ]
        show(records, as_json=options.json)
        return
    with store:
        installed = registry.programs(store, kind, options.subproject)
        if options.verb == "add" and options.name in installed:
            raise BadInput(f"the {kind} {options.name} exists already; use set to change it")
        if options.verb != "add" and options.name not in installed:
            raise BadInput(
                f"there is no {kind} {options.name}{did_you_mean(options.name, list(installed))}"
            )
        if options.verb == "remove":
            registry.uninstall(store, kind, options.subproject, options.name)
        else:
            path = options.path or installed[options.name]
            fields = _confinement_given(site, options)
            registry.install(store, kind, options.subproject, options.name, path, **fields)
    site.wake_all()
    _warn_of_imports(site, kind, options)


def _warn_of_imports(site: Site, kind: str, options: argparse.Namespace) -> None:
    from gridkit.flow.hooks.confinement import import_warning

    for known in registry.installed(site.store, kind, options.subproject):
        if known.name == options.name and (warning := import_warning(site, kind, known)):
            print(f"gk-admin: warning: {warning}", file=sys.stderr)


def _confinement_of(known: registry.Program) -> dict[str, object]:
    grants = {grant: vars(known)[grant].splitlines() for grant in _GRANTS}
    return {"trusted": bool(known.trusted), **grants}


def _granted_path(text: str) -> str:
    # It need not exist here, since it may be on a cluster's nodes alone.
    if not text or not os.path.abspath(text).isprintable():
        raise ValueError(f"{printable(text)!r} cannot be a path")
    return os.path.abspath(text)


def _confinement_given(site: Site, options: argparse.Namespace) -> dict[str, object]:
    """The fields that --trusted, --readable and --writable set."""
    fields: dict[str, object] = {}
    if "trusted" in options:
        fields["trusted"] = options.trusted == "yes"
    for grant, paths in given(options, *_GRANTS).items():
        for path in filter(None, paths):
            _refuse_private(site, grant, path)
        fields[grant] = "\n".join(filter(None, paths))
    return fields


def _refuse_private(site: Site, grant: str, path: str) -> None:
    from gridkit.flow.admin.copies import copy_folders
    from gridkit.flow.hooks.confinement import private_paths
    from gridkit.node.confinement.paths import Paths

    real = os.path.realpath(path)
    homes = [os.path.realpath(site.layout.home), *copy_folders(site.layout)]
    opened = Paths(private_paths(site, registry.every(site.store, registry.CE))).private_in(real)
    opened += [home for home in homes if real.startswith(f"{home}/")]
    if opened:
        raise BadInput(
            f"--{grant} {path} would open {opened[0]} to remote jobs; name another folder"
        )
