"""gk-admin ce."""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex

from gridkit.base.errors import EXIT_OK, BadInput, GridError, printable
from gridkit.base.files import remove_tree
from gridkit.base.units import parse_duration
from gridkit.cli.admin.common import given, or_none, show, sibling_command, verb_parsers
from gridkit.cli.command import Parser, whole_number
from gridkit.flow.elements import Elements
from gridkit.flow.site import Site
from gridkit.state import bundles, registry
from gridkit.state.registry import CE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OPTIONS = ("slots", "vos", "tags", "scratch", "wall_limit", "launcher", "closed")


def main(subject: str, argv: list[str]) -> int:
    parser, verbs = verb_parsers(subject)
    for verb in ("add", "set", "remove"):
        verbs[verb].add_argument("name", metavar="NAME", type=_ce_id)
    for verb in ("add", "set"):
        _add_options(verbs[verb])
    verbs["list"].add_argument(
        "--ads", action="store_true", default=False, help="print each CE's ClassAd"
    )
    options = parser.parse_args(argv)
    site = Site()
    store = site.store
    if options.verb == "list":
        _list(site, as_json=options.json, as_ads=options.ads)
        return EXIT_OK
    with store:
        if options.verb == "add":
            registry.add(store, CE, options.name, backend="local", options=_merged({}, options))
        elif options.verb == "set":
            merged = _merged(json.loads(registry.get(store, CE, options.name).options), options)
            registry.change(store, CE, options.name, options=merged, strikes=0, rested_until=0)
        else:
            key = registry.get(store, CE, options.name).key
            if any(bundle.ce == key for bundle in bundles.out(store)):
                raise GridError(
                    f"{options.name} still has work; close it with --closed yes, and wait"
                )
            registry.remove(store, CE, options.name)
            remove_tree(site.layout.ce(key))
    site.ring()
    return EXIT_OK


def _add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--slots", metavar="N", type=or_none(whole_number(1, 10**7)), help="the cores to use")
    add("--vo", dest="vos", metavar="VO", action="append", help="admit only these; none admits all")
    add("--tag", dest="tags", metavar="TAG", action="append", help="a software tag to publish")
    add("--scratch", metavar="DIR", type=or_none(_folder), help="where scratch folders go")
    add("--wall-limit", metavar="TIME", type=or_none(parse_duration), help="for each workunit")
    add(
        "--launcher",
        metavar="sudo|COMMAND",
        type=or_none(_launcher),
        help="runs scientists' own executables",
    )
    add("--closed", choices=("yes", "no"), help="a closed CE is sent nothing new")
    add("--attribute", metavar="NAME=EXPR", action="append", help="publish it; NAME= takes it back")


def _merged(before: dict[str, Any], options: argparse.Namespace) -> str:
    merged = {**before, **given(options, *_OPTIONS)}
    if "attribute" in options:
        from gridkit.classad import ClassAd, parse_ad, unparse

        ad = parse_ad(before["attributes"]) if before.get("attributes") else ClassAd()
        for text in options.attribute:
            name, _, value = text.partition("=")
            if value.strip():
                ad.update(parse_ad(text, "--attribute"))
            elif ad.pop(name.strip(), None) is None:
                raise BadInput(f"the CE has no attribute {printable(name)} of its own")
        if "GlueCEUniqueID" in ad:
            raise BadInput("a CE's GlueCEUniqueID is its name")
        merged["attributes"] = unparse(ad) if ad else None
    return json.dumps(
        {key: value for key, value in merged.items() if value not in (None, ["none"], "no")}
    )


def _list(site: Site, *, as_json: bool, as_ads: bool) -> None:
    elements = Elements(site)
    elements.refresh()
    elements.count(bundles.out(site.store))
    if as_ads:
        from gridkit.classad import unparse

        print("".join(f"{unparse(each.ad())}\n" for each in elements.all), end="")
        return
    records = [
        {
            "name": each.name,
            "backend": each.row.backend,
            "state": "closed" if not each.is_open else "rested" if each.is_rested() else "open",
            "slots": each.slots,
            "busy": min(each.backlog.cores, each.slots),
            "vos": each.options.get("vos", []),
            "tags": each.options.get("tags", []),
        }
        for each in elements.all
    ]
    show(records, as_json=as_json)


def _ce_id(text: str) -> str:
    if not re.fullmatch(r"\w[\w.:/@+-]{0,199}", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{printable(text)!r} cannot be a CE's id")
    return text


def _launcher(text: str) -> list[str]:
    """The words that start gk-runner as {account}."""
    words = ["sudo", "-n", "-H", "-u", "{account}"] if text == "sudo" else shlex.split(text)
    if not any("{account}" in word for word in words):
        raise ValueError("a launcher is sudo, or a command with {account} in it")
    return [*words, *sibling_command("gk-runner")]


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise ValueError(f"{printable(text)} is not a folder")
    return os.path.abspath(text)
