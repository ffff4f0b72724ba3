"""gk-admin scientist, grant and revoke."""

from __future__ import annotations

from gridkit.base.errors import EXIT_OK, BadInput
from gridkit.base.units import parse_size
from gridkit.cli.admin.common import given, name, or_none, show, verb_parsers
from gridkit.cli.command import Parser, whole_number
from gridkit.flow.site import Site
from gridkit.state import registry
from gridkit.state.registry import Scientist, Subproject


def main(subject: str, argv: list[str]) -> int:
    (_scientist if subject == "scientist" else _grant)(subject, argv)
    return EXIT_OK


def _scientist(subject: str, argv: list[str]) -> None:
    parser, verbs = verb_parsers(subject)
    for verb in ("add", "set", "remove"):
        verbs[verb].add_argument("nick", metavar="NICK", type=name)
    for each in (verbs["add"], verbs["set"]):
        cap = or_none(whole_number(0))
        each.add_argument(
            "--weight", metavar="N", type=whole_number(1, 10**6), help="their share (1)"
        )
        each.add_argument("--max-jobs", metavar="N", type=cap, help="cap on unfinished jobs")
        each.add_argument(
            "--max-disk", metavar="SIZE", type=or_none(parse_size), help="cap on disk"
        )
        each.add_argument("--max-daily", metavar="N", type=cap, help="cap on workunits a day")
    options = parser.parse_args(argv)
    site = Site()
    store = site.store
    fields = given(options, "weight", "max_jobs", "max_disk", "max_daily")
    if options.verb == "list":
        records = [
            {**vars(each), "subprojects": registry.granted(store, each.nick)}
            for each in registry.every(store, Scientist)
        ]
        show(records, as_json=options.json)
    elif options.verb == "remove":
        registry.remove(store, Scientist, options.nick)
    else:
        (registry.add if options.verb == "add" else registry.change)(
            store, Scientist, options.nick, **fields
        )
        site.ring()


def _grant(subject: str, argv: list[str]) -> None:
    parser = Parser(f"gk-admin {subject}")
    parser.add_argument("nick", metavar="NICK")
    parser.add_argument("subproject", metavar="SUBPROJECT")
    options = parser.parse_args(argv)
    with Site().store as store:
        registry.get(store, Scientist, options.nick)
        registry.get(store, Subproject, options.subproject)
        if subject == "grant":
            registry.grant(store, options.nick, options.subproject)
        elif not registry.revoke(store, options.nick, options.subproject):
            raise BadInput(f"{options.nick} does not hold {options.subproject}")
