"""gk-info: refresh what the grid publishes, and list its CEs."""

from __future__ import annotations

import gc
import os
import sys
from functools import reduce
from itertools import islice

from gridkit.base.errors import (
    EXIT_BAD_INPUT,
    EXIT_NO,
    EXIT_OK,
    GridError,
    NoBroker,
    NotAllowed,
    TryLater,
    error_for,
    printable,
)
from gridkit.base.units import parse_duration
from gridkit.broker.table.resources import EXCLUDED, ID, SE_ID, Resources
from gridkit.broker.table.snapshot import load_resources
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.cli.entry import left_to_exit, say
from gridkit.cli.resources import open_resources, problem_lines, warn_of_problems

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterable, Iterator

    from gridkit.broker.listing import Listing
    from gridkit.classad import Expr
    from gridkit.classad.values import Value
    from gridkit.client.remote import Remote
    from gridkit.render.text import SharedCells

    Row = tuple[str, str, bool, list[Value]]  # the broker, the CE, whether configured, and values

_LINES_AT_ONCE = 1000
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
    try:
        if args.refresh is not None:
            status = _refresh(args.refresh or args.resources, args.timeout)
        elif args.status:
            status = _status(args.resources, as_json=args.json)
        else:
            status = _list(args)
    except ModuleNotFoundError:  # only the client's package is installed
        raise NoBroker from None
    return status


def _parse_arguments(argv: list[str]) -> Namespace:
    parser = Parser("gk-info", "List the CEs that the brokers know of, or refresh this site's.")
    add, form = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("ces", nargs="*", metavar="CE", help="only these CEs")
    add("--resources", metavar="FILE", help="the CEs, as LDIF or ClassAds (default: this site's)")
    add_broker_option(parser)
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
    if args.broker and (refreshing or args.status or args.resources):
        parser.error("--broker does not go with --refresh, --status or --resources")
    if args.json and (refreshing or args.ids or args.ads):
        parser.error("--json does not go with --refresh, --ids or --ads")
    if args.refresh and args.resources:
        parser.error("a refresh has one source; leave out --resources")
    if args.timeout is not None and not (refreshing and 0 < args.timeout <= 86400):
        parser.error("--timeout goes with --refresh, and is between 1s and 1d")
    return args


def _refresh(path: str | None, timeout: int | None) -> int:
    import signal

    from gridkit.flow.ces.information import published_path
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
        from gridkit.flow.ces.information import published_path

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
    from gridkit.classad.tree import Reference

    conditions = [parse_expression(text, "--where") for text in args.where]
    chosen = {text: parse_expression(text, "--attribute") for text in args.attribute or ()}
    sites, status = _sites(args)
    left_to_exit.append(sites)
    for ce in args.ces:
        if not any(resources.rows_of([ce]) for resources, _ in sites.values()):
            raise error_for(status or EXIT_BAD_INPUT, f"there is no CE {printable(ce)}")
    listings = {at: Listing(site[0], args.vo, args.ces, conditions) for at, site in sites.items()}
    remarks = [each.unknown_names([*conditions, *chosen.values()]) for each in listings.values()]
    for remark in remarks[0] if all(remarks) else ():
        say(remark)
    ids = [ce for listing in listings.values() for ce in listing.ids]
    if not ids:
        return status or EXIT_NO
    if args.ids:
        lines: Iterator[str] = iter(dict.fromkeys(ids))
    elif args.ads:
        lines = _ads(listings.values())
    else:
        shown = chosen or {name: Reference(name) for name in _SUMMARY.values()}
        rows = (
            (at, ce, ce in sites[at][1], values)
            for at, listing in listings.items()
            for ce, *values in zip(listing.ids, *map(listing.values, shown.values()))
        )
        if args.json:
            lines = _objects(next(iter(listings.values())), list(shown), rows)
        elif chosen:
            lines = ("\t".join(map(_text, (ce, *values))) for _, ce, _, values in rows)
        else:
            lines = _table(listings, {at: site[1] for at, site in sites.items()}, shown.values())
    while some := list(islice(lines, _LINES_AT_ONCE)):
        sys.stdout.write("\n".join([*some, ""]))
    return status


def _sites(args: Namespace) -> tuple[dict[str, tuple[Resources, set[str]]], int]:
    """The CEs and the configured ones' ids, by remote broker or under "". Then an exit status."""
    if args.resources is not None:
        return {"": (open_resources(args.resources), set())}, EXIT_OK
    brokers = Brokers(args.broker)
    if brokers.is_local:
        from gridkit.flow.ces.site_resources import site_resources

        resources, elements = site_resources()
        return {"": (resources, set(elements))}, EXIT_OK
    return brokers.from_each(lambda at: _ask(brokers.remote(at))), brokers.exit_status


def _ask(remote: Remote) -> tuple[Resources, set[str]]:
    from gridkit.base.answers import ResourceAd
    from gridkit.classad import parse_ad

    try:
        records = list(remote.ask(ResourceAd, "info"))
    except NotAllowed as error:
        if str(error).startswith("unknown command"):
            raise TryLater(f"{remote.address}: its gridkit is too old to list CEs") from None
        raise
    ads = [parse_ad(each["ad"], remote.address) for each in records]
    configured = {str(ad.evaluate(ID)) for ad, each in zip(ads, records) if each["configured"]}
    return Resources.from_ads(ads), configured


def _ads(listings: Iterable[Listing]) -> Iterator[str]:
    """Each id once, as --resources needs."""
    from gridkit.classad import unparse

    seen = set()
    for ad in (ad for listing in listings for ad in listing.ads()):
        ad.entries.pop(EXCLUDED, None)
        if (key := (str(ad.evaluate(ID)), str(ad.evaluate(SE_ID)))) not in seen:
            seen.add(key)
            yield unparse(ad)


def _objects(listing: Listing, names: list[str], rows: Iterable[Row]) -> Iterator[str]:
    import json

    from gridkit.classad import Budget
    from gridkit.classad.jsontext import to_json

    keys = list(map(json.dumps, ["ce", "configured", *names, "broker"]))
    for address, ce, configured, values in rows:
        cells = (ce, configured, *values, *filter(None, [address]))
        texts = (to_json(each, None, listing.job, Budget()) for each in cells)
        yield "{" + ", ".join(map("{}: {}".format, keys, texts)) + "}"


def _table(
    listings: dict[str, Listing], configured: dict[str, set[str]], shown: Iterable[Expr]
) -> Iterator[str]:
    from gridkit.classad import UNDEFINED
    from gridkit.render.text import table_of_columns

    def cells(expr: Expr, listing: Listing) -> SharedCells:
        values, places = listing.shared_values(expr)
        texts = [
            f"{each}" if type(each) in (int, str) else "" if each is UNDEFINED else _text(each)
            for each in values
        ]
        return texts, places

    has_brokers = "" not in listings
    headings = [*_SUMMARY, "CONFIGURED", *["BROKER"] * has_brokers, "CE"]
    tables = [
        [
            *(cells(expr, listing) for expr in shown),
            (("no", "yes"), list(map(configured[address].__contains__, listing.ids))),
            *[([address], [0] * len(listing.ids))] * has_brokers,
            (listing.ids, range(len(listing.ids))),
        ]
        for address, listing in listings.items()
    ]
    return table_of_columns(headings, [reduce(_stacked, parts) for parts in zip(*tables)])


def _stacked(top: SharedCells, bottom: SharedCells) -> SharedCells:
    return [*top[0], *bottom[0]], [*top[1], *(len(top[0]) + place for place in bottom[1])]


def _text(value: Value) -> str:
    if type(value) is str or type(value) is int:
        return printable(str(value))
    from gridkit.classad import unparse

    return unparse(value)
