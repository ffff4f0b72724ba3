"""gk-admin scientist, grant, revoke and authorized-keys."""

from __future__ import annotations

import os
import pwd
import re
import sys

from gridkit.base.errors import EXIT_OK, BadInput, printable
from gridkit.base.text import read_text
from gridkit.base.units import parse_size, whole_number
from gridkit.base.unix.processes import sibling_command
from gridkit.cli.arguments import Parser
from gridkit.cli.commands.admin.common import given, name, or_none, show, verb_parsers
from gridkit.cli.entry import say
from gridkit.flow.site import Site
from gridkit.shell import keys
from gridkit.state.layout import Layout
from gridkit.state.tables import registry
from gridkit.state.tables.registry import Scientist, Subproject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.flow.admin.backup import Finding
    from gridkit.state.store import Store

_INSTALLED_IN = "authorized_keys"
_INSTALLED_FOR = "home in authorized_keys"  # goes stale on a restore or a move
_LISTED = ("nick", "weight", "max_jobs", "max_disk", "max_daily", "account", "email")


def main(subject: str, argv: list[str]) -> int:
    {"scientist": _scientist, "authorized-keys": _authorized_keys}.get(subject, _grant)(
        subject, argv
    )
    return EXIT_OK


def _scientist(subject: str, argv: list[str]) -> None:
    parser, verbs = verb_parsers(subject)
    for verb in ("add", "set", "remove"):
        verbs[verb].add_argument("nick", metavar="NICK", type=name)
    for add in (verbs["add"].add_argument, verbs["set"].add_argument):
        cap = or_none(whole_number(0))
        add("--key", metavar="FILE", action="append", help="add the public keys in this file")
        add(
            "--vo",
            dest="vos",
            metavar="VO",
            type=_vo,
            action="append",
            help="a VO or FQAN they may claim",
        )
        add(
            "--account",
            metavar="USER",
            type=or_none(_account),
            help="lets them run their own executables",
        )
        add("--weight", metavar="N", type=whole_number(1, 10**6), help="their share (1)")
        add("--max-jobs", metavar="N", type=cap, help="cap on unfinished jobs")
        add("--max-disk", metavar="SIZE", type=or_none(parse_size), help="cap on disk")
        add("--max-daily", metavar="N", type=cap, help="cap on workunits a day")
    verbs["set"].add_argument(
        "--remove-key", metavar="FINGERPRINT", action="append", help="as list shows it"
    )
    options = parser.parse_args(argv)
    site = Site()
    store = site.store
    if options.verb == "list":
        show(
            [_listed(store, each) for each in registry.every(store, Scientist)],
            as_json=options.json,
        )
        return
    fields = given(options, "account", "weight", "max_jobs", "max_disk", "max_daily")
    if "vos" in options:
        fields["vos"] = " ".join(vo for vo in options.vos if vo != "none")
    new_keys = [
        key for path in getattr(options, "key", ()) for key in keys.read_keys(path, options.nick)
    ]
    with store:
        for other in registry.every(store, Scientist):
            if (
                other.account
                and other.account == fields.get("account")
                and other.nick != options.nick
            ):
                raise BadInput(f"{other.account} is {other.nick}'s account; each needs their own")
        if options.verb == "remove":
            registry.remove(store, Scientist, options.nick)
        else:
            (registry.add if options.verb == "add" else registry.change)(
                store, Scientist, options.nick, **fields
            )
        for fingerprint in getattr(options, "remove_key", ()):
            registry.remove_key(store, options.nick, fingerprint)
        for key in new_keys:
            registry.add_key(store, key)
        if path := registry.site_value(store, _INSTALLED_IN):
            keys.install(path, store.layout.home, registry.keys(store), sibling_command("gk-shell"))
        elif new_keys and sys.stderr.isatty():
            say("sshd does not know the key until you run: gk-admin authorized-keys --install")
    site.wake_all()


def _listed(store: Store, scientist: Scientist) -> dict[str, object]:
    return {
        **{field: getattr(scientist, field) for field in _LISTED},
        "subprojects": registry.granted(store, scientist.nick),
        "vos": scientist.vos.split(),
        "keys": [key.fingerprint for key in registry.keys(store, scientist.nick)],
    }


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


def _authorized_keys(subject: str, argv: list[str]) -> None:
    parser = Parser(f"gk-admin {subject}", "Print the scientists' lines for authorized_keys.")
    parser.add_argument(
        "--install",
        metavar="FILE",
        nargs="?",
        const="~/.ssh/authorized_keys",
        help="keep them in this file from now on (~/.ssh/authorized_keys)",
    )
    path = parser.parse_args(argv).install
    store, shell = Site().store, sibling_command("gk-shell")
    if not path:
        sys.stdout.writelines(
            f"{line}\n"
            for line in keys.authorized_lines(registry.keys(store), store.layout.home, shell)
        )
        return
    path = os.path.abspath(os.path.expanduser(path))
    with store:
        former = registry.site_value(store, _INSTALLED_FOR)
        if former and os.path.exists(Layout(former).store):
            former = None  # a backup that is being tried out must not take the site's keys
        keys.install(path, store.layout.home, registry.keys(store), shell, former)
        registry.set_site_value(store, _INSTALLED_IN, path)
        registry.set_site_value(store, _INSTALLED_FOR, store.layout.home)


def check_authorized_keys(site: Site) -> Iterator[Finding]:
    from gridkit.flow.admin.backup import FAULT, WARNING

    store = site.store
    path = registry.site_value(store, _INSTALLED_IN)
    if not registry.keys(store):
        return
    if not path:
        yield WARNING, "sshd may not know the keys; run gk-admin authorized-keys --install"
        return
    present = read_text(path, 1 << 30) if os.path.exists(path) else ""
    former = registry.site_value(store, _INSTALLED_FOR)
    if former and os.path.realpath(former) != os.path.realpath(store.layout.home):
        advice = f"once that folder is gone, run gk-admin authorized-keys --install {path}"
        yield FAULT, f"{path} leads to {former}; {advice}"
    for key in registry.keys(store):
        if not re.search(rf"(?m)^restrict,command=.* {key.nick}\" {re.escape(key.line)}", present):
            yield FAULT, f"{path} lacks a key of {key.nick}; run gk-admin authorized-keys --install"
    for each in filter(os.path.exists, (path, os.path.dirname(path), os.path.expanduser("~"))):
        if os.stat(each).st_mode & 0o022:
            yield FAULT, f"sshd will ignore {path}, since others can write to {each}"


def _vo(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+|(/[\w.=-]+)+", text, re.ASCII):
        raise ValueError(f"{printable(text)!r} is neither a VO nor an FQAN")
    return text


def _account(text: str) -> str:
    try:
        uid = pwd.getpwnam(text).pw_uid
    except KeyError:
        raise ValueError(f"there is no Unix account {printable(text)}") from None
    if uid in (0, os.getuid()):
        raise ValueError(f"{text} could read everything; make an account for this scientist alone")
    return text
