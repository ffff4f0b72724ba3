"""gk-admin scientist, grant and revoke."""

from __future__ import annotations

import os
import pwd
import re
import sys

from gridkit.base.errors import EXIT_OK, BadInput, printable
from gridkit.base.units import parse_size, whole_number
from gridkit.cli.arguments import Parser
from gridkit.cli.commands.admin import audit
from gridkit.cli.commands.admin.access import rights_of, update_installed_keys
from gridkit.cli.commands.admin.common import given, name, or_none, show, verb_parsers
from gridkit.cli.entry import say
from gridkit.flow.admin import departures
from gridkit.flow.site import Site
from gridkit.shell import keys
from gridkit.state.tables import jobs, nicks, registry
from gridkit.state.tables.registry import Scientist, Subproject

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.state.store import Store

_CAPS = ("max_jobs", "max_cores", "max_disk", "max_daily")
_LISTED = ("nick", "weight", *_CAPS, "account", "email")


def main(subject: str, argv: list[str]) -> int:
    (_scientist if subject == "scientist" else _grant)(subject, argv)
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
            type=_vos,
            action="extend",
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
        add("--max-cores", metavar="N", type=cap, help="cap on the cores in use at once")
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
    fields = given(options, "account", "weight", *_CAPS)
    if "vos" in options:
        fields["vos"] = " ".join(vo for vo in dict.fromkeys(options.vos) if vo != "none")
    new_keys = [
        key for path in getattr(options, "key", ()) for key in keys.read_keys(path, options.nick)
    ]
    site.admit()
    former, held = "", list[str]()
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
            former, held = departures.retire(site, options.nick)
        elif options.verb == "add":
            registry.add(store, Scientist, options.nick, **fields)
            if departures.has_leftovers(site, options.nick):
                former, held = departures.retire(site, options.nick)
            _check_proxy_settings(site, options.nick)
        else:
            registry.change(store, Scientist, options.nick, **fields)
        for fingerprint in getattr(options, "remove_key", ()):
            registry.remove_key(store, options.nick, fingerprint)
        for key in new_keys:
            registry.add_key(store, key)
        is_installed = update_installed_keys(store)
    if not is_installed and new_keys and sys.stderr.isatty():
        say("sshd does not know the key until you run: gk-admin authorized-keys --install")
    audit.effects.extend(f"added the key {key.fingerprint}" for key in new_keys)
    if former and any(jobs.every(store, former)):
        say(f"the jobs of the former {options.nick} now have the owner {former}")
    _announce(site, held)


def _check_proxy_settings(site: Site, nick: str) -> None:
    """Refuse to give a nick's new holder the credential that is on record for an earlier one."""
    from gridkit.node.proxy.settings import FILE_NAME, has_owner

    path = f"{site.layout.home}/{FILE_NAME}"
    if not has_owner(path, nick):
        return
    if nicks.former_holders(site.store, nick):
        raise BadInput(f"{path} still has the former {nick}'s [owner {nick}]; remove that first")
    say(f"{path} has [owner {nick}] already; check that its subject is this scientist's")


def _announce(site: Site, held: list[str]) -> None:
    """Name the jobs that were held, and have their runners start no more workunits."""
    for job_id in held:
        audit.effects.append(f"held {job_id}")
        say(f"held the unfinished job {job_id}; gk-release or gk-cancel it")
    if held:
        from gridkit.flow.admin.control import collect_now

        collect_now(site)
    site.wake_all()


def _listed(store: Store, scientist: Scientist) -> dict[str, object]:
    return {
        **{field: getattr(scientist, field) for field in _LISTED},
        **rights_of(store, scientist),
    }


def _grant(subject: str, argv: list[str]) -> None:
    parser = Parser(f"gk-admin {subject}")
    parser.add_argument("nick", metavar="NICK")
    parser.add_argument("subproject", metavar="SUBPROJECT")
    options = parser.parse_args(argv)
    site = Site()
    site.admit()
    held = []
    with site.store as store:
        registry.get(store, Scientist, options.nick)
        registry.get(store, Subproject, options.subproject)
        if subject == "grant":
            registry.grant(store, options.nick, options.subproject)
        else:
            held = departures.revoke(site, options.nick, options.subproject)
    _announce(site, held)


def _vos(text: str) -> list[str]:
    return [_vo(each.strip()) for each in text.split(",")]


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
