"""The verbs about the scientist: help, debug and profile."""

from __future__ import annotations

import os
import re

from gridkit import __version__
from gridkit.base.errors import BadInput, NotAllowed, did_you_mean, printable
from gridkit.render.account import account_lines
from gridkit.shell.verbs.table import IBERCIVIS, VERBS
from gridkit.state.tables import jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.answers import Identity, Profile
    from gridkit.shell.session import Session

_OWN_FIELDS = ["name", "email", "institution"]
_LONGEST_VALUE = 200


def help_text() -> str:
    lines = ["This is a gridkit broker. There is no shell here. Use: ssh HOST COMMAND", ""]
    for verb in VERBS.values():
        lines += [f"  {verb.name} {verb.usage}".rstrip(), f"      {verb.summary}"]
    lines += ["", "Ibercivis's names work too:"]
    lines += [f"  {old}{' ro' * (old == 'msql')} is {new}" for old, new in IBERCIVIS.items()]
    return "\n".join([*lines, "", "An ID of - reads ids from standard input."])


def show_help(session: Session) -> None:
    session.show([{"help": help_text()}], lambda _: [help_text()])


def debug(session: Session) -> None:
    nick = session.scientist.nick
    held = registry.granted(session.site.store, nick)
    record: Identity = {
        "nick": nick,
        "subprojects": held,
        "broker": os.uname().nodename,
        "version": __version__,
    }
    session.show([record], account_lines)
    if not held:
        raise NotAllowed(f"{nick} holds no subproject; ask the administrator for a grant")


def profile(session: Session) -> None:
    store, nick = session.site.store, session.scientist.nick
    if changes := _changes(session.operands):
        registry.change(store, registry.Scientist, nick, **changes)
    scientist = registry.get(store, registry.Scientist, nick)
    unfinished, size = jobs.totals_of(store, nick)
    held = registry.granted(store, nick)
    apps, scripts = (
        [f"{each}/{name}" for each in held for name in registry.programs(store, kind, each)]
        for kind in (registry.APP, registry.SCRIPT)
    )
    record: Profile = {
        "nick": nick,
        "name": scientist.name,
        "email": scientist.email,
        "institution": scientist.institution,
        "subprojects": held,
        "apps": apps,
        "scripts": scripts,
        "vos": scientist.vos.split(),
        "own_executables": scientist.account is not None,
        "keys": [key.fingerprint for key in registry.keys(store, nick)],
        "weight": scientist.weight,
        "max_jobs": scientist.max_jobs,
        "max_disk": scientist.max_disk,
        "max_daily": scientist.max_daily,
        "unfinished_jobs": unfinished,
        "bytes": size,
    }
    record["versions"] = {
        f"{each}/{name}": _version_of(path)
        for each in held
        for kind in (registry.APP, registry.SCRIPT)
        for name, path in registry.programs(store, kind, each).items()
    }
    session.show([record], account_lines)


def _version_of(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError:
        return ""
    return f"{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}"


def _changes(words: list[str]) -> dict[str, str]:
    changes: dict[str, str] = {}
    for word in words:
        field, equals, value = word.partition("=")
        if not equals and changes:  # ssh has dropped the quotes around a value with spaces
            changes[list(changes)[-1]] += f" {word}"
        elif equals and field.lower() in _OWN_FIELDS:
            changes[field.lower()] = value
        else:
            hint = did_you_mean(field, _OWN_FIELDS)
            raise BadInput(
                f"you can set name=, email= and institution=, not {printable(word[:40])}{hint}"
            )
    if any(len(value) > _LONGEST_VALUE for value in changes.values()):
        raise BadInput(f"a field has at most {_LONGEST_VALUE} characters")
    if changes.get("email") and not re.fullmatch(r"\w[^@\s]*@[\w.-]+", changes["email"]):
        raise BadInput(f"{changes['email']} is not an email address")
    return changes
