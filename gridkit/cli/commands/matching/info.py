"""gk-info: refresh what the grid publishes, and list its CEs."""

from __future__ import annotations

import gc
import os
import sys

from gridkit.base.errors import EXIT_NO, EXIT_OK, BadInput, GridError, printable
from gridkit.base.units import parse_duration
from gridkit.broker.table.resources import EXCLUDED, ID
from gridkit.broker.table.snapshot import load_resources
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say
from gridkit.cli.resources import open_resources, problem_lines, warn_of_problems
from gridkit.flow.ces.information import published_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterable, Iterator

    from gridkit.broker.listing import Listing
    from gridkit.classad.values import Value

_SUMMARY = {
    "SITE": "GlueSiteUniqueID",
    "STATUS": "GlueCEStateStatus",
    ">CPUS": "GlueCEInfoTotalCPUs",
    ">FREE": "GlueCEStateFreeCPUs",
    ">RUNNING": "GlueCEStateRunningJobs",
    ">WAITING": "GlueCEStateWaitingJobs",
    ">RESPONSE": "GlueCEStateEstimatedResponseTime",
}


def main(argv: list[str]) -> int:
    args = _parse_arguments(argv)
    gc.disable()  # ads are many small objects in no cycles
    if args.refresh is not None:
        status = _refresh(args.refresh or args.resources, args.timeout)
    elif args.status:
        status = _status(args.resources, as_json=args.json)
    else:
        status = _list(args)
    gc.freeze()
    return status


def _parse_arguments(argv: list[str]) -> Namespace:
    parser = Parser("gk-info", "List the CEs that this site knows of, or refresh them.")
    add, form = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("ces", nargs="*", metavar="CE", help="only these CEs")
    add("--resources", metavar="FILE", help="the CEs, as LDIF or ClassAds (default: this site's)")
    add("--vo", help="only those that admit this VO or FQAN, as it sees them")
    add("--where", metavar="EXPR", action="append", default=[], help="only those where it is true")
    form("--attribute", metavar="EXPR", action="append", help="print each id and this value")
    form("--ids", action="store_true", help="print only the ids")
    form("--ads", action="store_true", help="print ClassAds that --resources can read")
    add("--json", action="store_true", help="print one JSON object a line")
    form("--status", action="store_true", help="print the age and problems of what is published")
    form(
        "--refresh",
        nargs="?",
        const="",
        metavar="FILE",
        help="replace what is published, from FILE, - or the source in gridkit.conf",
    )
    add(
        "--timeout",
        type=parse_duration,
        metavar="TIME",
        help="how long a refresh waits for its source",
    )
    args = parser.parse_args(argv)
    refreshing = args.refresh is not None
    if (refreshing or args.status) and (args.ces or args.vo is not None or args.where):
        parser.error("--refresh and --status are about all the CEs, and take no filter")
    if args.json and (refreshing or args.ids or args.ads):
        parser.error("--json does not go with --refresh, --ids or --ads")
    if args.refresh and args.resources:
        parser.error("a refresh has one source; leave out --resources")
    if args.timeout is not None and not (refreshing and 0 < args.timeout <= 86400):
        parser.error("--timeout goes with --refresh, and is between 1s and 1d")
    return args


def _refresh(path: str | None, timeout: int | None) -> int:
    import signal

    from gridkit.flow.ces.refresh import refresh

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the command is ended too
    try:
        warn_of_problems(*refresh(path, timeout))
    except GridError as error:
        if not os.path.exists(published_path()):
            raise
        say(str(error))
        say("the last good information is kept")
        return error.exit_status
    return EXIT_OK


def _status(path: str | None, *, as_json: bool) -> int:
    import json
    import time

    from gridkit.render.text import counted, duration, moment

    if path is None:
        path = published_path()
        if not os.path.exists(path):
            raise GridError("nothing is published here yet; see gk-info --refresh")
    resources = load_resources(path)
    ces, ses = len(resources.attribute(ID).values), len(resources.storage)
    problems = problem_lines(resources, path)
    written = os.path.getmtime(path) if os.path.isfile(path) else time.time()
    age = max(0, round(time.time() - written))
    if as_json:
        counts = {"refreshed": round(written), "age": age, "ces": ces, "ses": ses}
        print(json.dumps({**counts, "problems": [line.rstrip() for line in problems]}))
    else:
        counts_text = ", ".join(map(counted, (ces, ses, len(problems)), ("CE", "SE", "problem")))
        print(f"{counts_text}; refreshed {moment(written)}, {duration(age)} ago")
        sys.stdout.writelines(problems)
    return EXIT_OK


def _list(args: Namespace) -> int:
    from gridkit.broker.listing import Listing
    from gridkit.classad import parse_expression

    conditions = [parse_expression(text, "--where") for text in args.where]
    chosen = {text: parse_expression(text, "--attribute") for text in args.attribute or ()}
    configured: set[str] = set()
    if args.resources is None:
        from gridkit.flow.ces.site_resources import site_resources

        resources, configured = site_resources()
    else:
        resources = open_resources(args.resources)
    if unknown := [ce for ce in args.ces if not resources.rows_of([ce])]:
        raise BadInput(f"there is no CE {printable(unknown[0])}")
    listing = Listing(resources, args.vo, args.ces, conditions)
    for remark in listing.unknown_names([*conditions, *chosen.values()]):
        say(remark)
    if not listing.ids:
        return EXIT_NO
    if args.ids:
        lines: Iterable[str] = listing.ids
    elif args.ads:
        lines = _ads(listing)
    else:
        shown = chosen or {name: parse_expression(name) for name in _SUMMARY.values()}
        rows = zip(listing.ids, *map(listing.values, shown.values()))
        if args.json:
            lines = _objects(listing, list(shown), rows, configured)
        elif chosen:
            lines = ("\t".join(map(_text, row)) for row in rows)
        else:
            lines = _table(rows, configured)
    sys.stdout.writelines(f"{line}\n" for line in lines)
    return EXIT_OK


def _ads(listing: Listing) -> Iterator[str]:
    from gridkit.classad import unparse

    for ad in listing.ads():
        ad.entries.pop(EXCLUDED, None)
        yield unparse(ad)


def _objects(
    listing: Listing, names: list[str], rows: Iterable[tuple[Value, ...]], configured: set[str]
) -> Iterator[str]:
    import json

    from gridkit.classad import Budget
    from gridkit.classad.jsontext import to_json

    keys = list(map(json.dumps, ["ce", "configured", *names]))
    for ce, *values in rows:
        texts = (
            to_json(each, None, listing.job, Budget()) for each in (ce, ce in configured, *values)
        )
        yield "{" + ", ".join(map("{}: {}".format, keys, texts)) + "}"


def _table(rows: Iterable[tuple[Value, ...]], configured: set[str]) -> Iterator[str]:
    from gridkit.classad import UNDEFINED
    from gridkit.render.text import table

    def cells(ce: str, *values: Value) -> list[str]:
        texts = ["" if value is UNDEFINED else _text(value) for value in values]
        return [*texts, "yes" if ce in configured else "no", ce]

    return table([*_SUMMARY, "CONFIGURED", "CE"], (cells(*row) for row in rows))


def _text(value: Value) -> str:
    if type(value) is str or type(value) is int:
        return printable(str(value))
    from gridkit.classad import unparse

    return unparse(value)
