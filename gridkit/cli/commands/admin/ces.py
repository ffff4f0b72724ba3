"""gk-admin ce."""

from __future__ import annotations

import argparse
import json
import re

from gridkit.backends.registry import (
    HTCONDOR_CE,
    KINDS,
    VARIANTS,
    WORKSTATION,
    backend_class,
    public_kind,
)
from gridkit.base.errors import EXIT_OK, BadInput, GridError, printable
from gridkit.base.files import remove_tree
from gridkit.base.units import parse_duration, whole_number
from gridkit.cli.arguments import Parser
from gridkit.cli.commands.admin.common import given, or_none, show, verb_parsers
from gridkit.cli.entry import say
from gridkit.flow.ces.elements import Elements, backend_paths
from gridkit.flow.site import Site
from gridkit.state.tables import bundles, registry
from gridkit.state.tables.registry import CE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gridkit.backends.interface import Option

_OPTIONS = ("slots", "vos", "tags", "wall_limit", "closed")
_OWN = "backend_"
_ANOTHER_HOST = "a CE cannot move to another host or login; add a new one, and remove this"


def main(subject: str, argv: list[str]) -> int:
    parser, verbs = verb_parsers(subject)
    for verb in ("add", "set", "remove"):
        verbs[verb].add_argument("name", metavar="NAME", type=_ce_id)
    # Only these need every back end imported.
    for verb in {"add", "set"}.intersection(argv[:1]):
        if verb == "add":
            verbs[verb].add_argument("--backend", choices=KINDS, default="local", help="its kind")
        _add_options(verbs[verb])
        _add_backend_options(verbs[verb])
    verbs["list"].add_argument(
        "--ads", action="store_true", default=False, help="print each CE's ClassAd"
    )
    options = parser.parse_args(argv)
    site = Site()
    if options.verb == "list":
        _list(site, as_json=options.json, as_ads=options.ads)
        return EXIT_OK
    {"add": _add, "set": _set, "remove": _remove}[options.verb](site, options)
    site.wake_all()
    return EXIT_OK


def _add(site: Site, options: argparse.Namespace) -> None:
    store, kind = site.store, options.backend
    if kind == "local" and vars(options).get(f"{_OWN}ssh", ["none"])[-1] != "none":
        kind = WORKSTATION
    if kind == "htcondor" and vars(options).get(f"{_OWN}remote", ["none"])[-1] != "none":
        kind = HTCONDOR_CE
    chosen = _merged(kind, {}, options)
    backend_class(kind).set_up(backend_paths(site, kind, options.name, 0), chosen)
    with store:
        registry.add(store, CE, options.name, backend=kind, options=json.dumps(chosen))
        if backend_class(kind).RETIRES_LOCAL:
            _retire_local(site)


def _retire_local(site: Site) -> None:
    """Retire the local CE that came with the site, unless somebody has changed it."""
    local = registry.find(site.store, CE, "local")
    if not local or (local.key, local.options) != (1, "{}"):
        return
    if _has_work(site, local):
        registry.change(site.store, CE, local.name, options=json.dumps({"closed": "yes"}))
        say("closed the CE local; gk-admin ce set local --closed no opens it again")
    else:
        registry.remove(site.store, CE, local.name)
        say("removed the CE local; gk-admin ce add local brings it back")


def _set(site: Site, options: argparse.Namespace) -> None:
    ce = registry.get(site.store, CE, options.name)
    before = json.loads(ce.options)
    chosen = _merged(ce.backend, before, options)
    if any(chosen.get(key) != before.get(key) for key in ("ssh", "remote")):
        raise BadInput(_ANOTHER_HOST)
    # A CE that is out of reach can still be closed.
    if vars(options).keys() != {"verb", "name", "closed"}:
        backend_class(ce.backend).set_up(backend_paths(site, ce.backend, ce.name, ce.key), chosen)
    registry.change(site.store, CE, ce.name, options=json.dumps(chosen), strikes=0, rested_until=0)


def _remove(site: Site, options: argparse.Namespace) -> None:
    with site.store:
        ce = registry.get(site.store, CE, options.name)
        if _has_work(site, ce):
            raise GridError(f"{ce.name} still has work; close it with --closed yes, and wait")
        registry.remove(site.store, CE, ce.name)
    try:
        if "ssh" in (chosen := json.loads(ce.options)):
            from gridkit.backends.ssh.set_up import clean_up

            paths = backend_paths(site, ce.backend, ce.name, ce.key)
            others = [json.loads(each.options) for each in registry.every(site.store, CE)]
            for left in clean_up(paths, chosen, others):
                say(f"{ce.name} is removed, but {left}")
    finally:
        remove_tree(site.layout.ce(ce.key))


def _has_work(site: Site, ce: CE) -> bool:
    return ce.key in bundles.busy_ces(site.store)


def _add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--slots", metavar="N", type=or_none(whole_number(1, 10**7)), help="the cores to use")
    listed: dict[str, Any] = {"action": "extend", "type": _listed}
    add("--vo", dest="vos", metavar="VO", **listed, help="admit only these; none admits all")
    add("--tag", dest="tags", metavar="TAG", **listed, help="a software tag to publish")
    add("--wall-limit", metavar="TIME", type=or_none(parse_duration), help="for each workunit")
    add("--closed", choices=("yes", "no"), help="a closed CE is sent nothing new")
    add("--attribute", metavar="NAME=EXPR", action="append", help="publish it; NAME= takes it back")


def _add_backend_options(parser: Parser) -> None:
    """Declare the back ends' options as plain text: two kinds may read one name differently."""
    takers: dict[str, dict[str, Option]] = {}
    for kind in (*KINDS, *VARIANTS):
        for option in backend_class(kind).OPTIONS:
            takers.setdefault(option.name, {}).setdefault(public_kind(kind), option)
    for name, by_kind in takers.items():
        kinds_by_help: dict[str, list[str]] = {}
        for kind, option in by_kind.items():
            kinds_by_help.setdefault(option.help, []).append(kind)
        parser.add_argument(
            _flag(name),
            dest=f"{_OWN}{name}",
            action="append",
            metavar=next(iter(by_kind.values())).metavar,
            help="; ".join(f"{', '.join(kinds)}: {text}" for text, kinds in kinds_by_help.items()),
        )


def _backend_options(kind: str, options: argparse.Namespace) -> dict[str, Any]:
    known = {option.name: option for option in backend_class(kind).OPTIONS}
    chosen = {}
    for key, texts in vars(options).items():
        if (name := key.removeprefix(_OWN)) == key:
            continue
        if name not in known:
            if kind == "local" and name == "ssh":
                raise BadInput(_ANOTHER_HOST)
            raise BadInput(f"{_flag(name)} is not for a CE whose --backend is {public_kind(kind)}")
        try:
            values = list(map(or_none(known[name].convert), texts))
        except ValueError as error:
            raise BadInput(f"{_flag(name)}: {error}") from None
        chosen[name] = values if known[name].repeated and None not in values else values[-1]
    return chosen


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _merged(kind: str, before: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    merged = {**before, **given(options, *_OPTIONS), **_backend_options(kind, options)}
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
    return {key: value for key, value in merged.items() if value not in (None, ["none"], "no")}


def _list(site: Site, *, as_json: bool, as_ads: bool) -> None:
    elements = Elements(site)
    elements.refresh()
    for trouble in elements.observe():
        say(trouble)
    elements.count(bundles.out(site.store))
    if as_ads:
        from gridkit.classad import unparse

        print("".join(f"{unparse(each.ad())}\n" for each in elements.all), end="")
        return
    has_column = not as_json and any("ssh" in each.options for each in elements.all)
    records = [
        {
            "name": each.name,
            "backend": public_kind(each.row.backend),
            "state": "closed" if not each.is_open else "rested" if each.is_rested() else "open",
            "slots": each.slots,
            "busy": min(each.backlog.cores, each.slots),
            "vos": each.options.get("vos", []),
            "tags": each.options.get("tags", []),
            **({"launcher": each.options.get("launcher", [])} if as_json else {}),
            **({"ssh": each.options.get("ssh", "")} if has_column or "ssh" in each.options else {}),
        }
        for each in elements.all
    ]
    show(records, as_json=as_json)


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",")]


def _ce_id(text: str) -> str:
    if not re.fullmatch(registry.CE_NAME, text, re.ASCII):
        raise ValueError(f"{printable(text)!r} cannot be a CE's id")
    return text
