"""The settings of proxy renewal, and the request that they allow a job."""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput, NotAllowed, printable
from gridkit.base.settings import read_settings, words
from gridkit.base.units import parse_duration
from gridkit.node.proxy.renewal import LONGEST_LIFETIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FILE_NAME = "proxy.conf"

_DEFAULT_PORT = 7512


def server(text: str) -> str:
    found = re.fullmatch(r"(\w[\w.-]{0,252})(?::(\d{1,5}))?", text.strip(), re.ASCII)
    if not found or not 0 < int(found[2] or _DEFAULT_PORT) < 65536:
        raise ValueError(f"{text[:80]!r} is not HOST or HOST:PORT")
    return f"{found[1].lower()}:{int(found[2] or _DEFAULT_PORT)}"


def lifetime(text: str) -> int:
    seconds = parse_duration(text)
    if seconds % 3600 or not 0 < seconds <= LONGEST_LIFETIME:
        raise ValueError("a proxy lasts a whole number of hours, from 1h to 24h")
    return seconds


def margin(text: str) -> int:
    seconds = parse_duration(text)
    if seconds < 60:  # MyProxy's own tools read a bare number as hours
        raise ValueError(f"{text!r} is less than a minute; write hours as in 2h")
    return seconds


def _path(text: str) -> str:
    path = os.path.expanduser(text)
    if not os.path.isabs(path):
        raise ValueError(f"{text!r} is not an absolute path")
    return path


_OF_THE_SITE: dict[str, Callable[[str], Any]] = {
    "servers": lambda text: list(map(server, words(text))),
    "lifetime": lifetime,
    "renew_below": margin,
    "timeout": parse_duration,
    "certificate": _path,
    "key": _path,
    "trusted_cas": _path,
}
_OF_A_PERSON: dict[str, Callable[[str], Any]] = {
    "user": str,
    "subject": str,
    "credential_name": str,
    "voms": words,
    "pass_phrase_file": _path,
}
_CREDENTIALS = ("proxy", "token")  # files that something else keeps fresh
_OF_AN_OWNER = {**_OF_A_PERSON, **dict.fromkeys(_CREDENTIALS, _path)}
_SCHEMA = {"": {**_OF_THE_SITE, **_OF_A_PERSON, "proxy": _path}, "owner *": _OF_AN_OWNER}


def own_settings(path: str) -> dict[str, Any]:
    return read_settings(path, _SCHEMA).get("", {})


def secret_files(path: str) -> list[str]:
    """The credentials that a settings file names."""
    sections = read_settings(path, _SCHEMA).values()
    names = ("certificate", "key", "pass_phrase_file", *_CREDENTIALS)
    return [each[name] for each in sections for name in names if each.get(name)]


def request_for_job(path: str, owner: str, named: str | None) -> dict[str, Any]:
    """The fields of a RenewalRequest; none if the site renews no proxies.

    A job chooses among the site's servers, and nothing else. Whose credential is fetched follows
    from its owner alone. Anybody can store a credential under a free MyProxy name, so the owner's
    subject must be on record.
    """
    site = own_settings(path)
    if not site.get("servers"):
        return {}
    host = (named or "").strip().lower()
    chosen = [each for each in site["servers"] if host in ("", each, each.rpartition(":")[0])]
    if named and not chosen:
        known = ", ".join(site["servers"])
        raise BadInput(f"MyProxyServer {printable(named[:80])} is not one of this site's: {known}")
    return {**request_for_owner(path, owner), "servers": chosen}


def request_for_owner(path: str, owner: str) -> dict[str, Any]:
    """The fields of a RenewalRequest for a scientist's proxy, from any of the site's servers."""
    settings = read_settings(path, _SCHEMA)
    site = {key: value for key, value in settings.get("", {}).items() if key in _OF_THE_SITE}
    personal = {k: v for k, v in settings.get(f"owner {owner}", {}).items() if k in _OF_A_PERSON}
    if not personal.get("subject"):
        raise NotAllowed(
            f"no proxy subject is on record for {owner}; the administrator sets subject under "
            f"[owner {owner}] in {FILE_NAME}"
        )
    return {**site, "user": owner, **personal}


def own_credential(path: str, owner: str) -> tuple[str, str]:
    """A scientist's `proxy` or `token` with its file, which is empty for a proxy from MyProxy.

    Both are empty if they have none.
    """
    settings = read_settings(path, _SCHEMA)
    personal = settings.get(f"owner {owner}", {})
    for kind in _CREDENTIALS:
        if personal.get(kind):
            return kind, personal[kind]
    return "proxy" if personal.get("subject") and settings.get("", {}).get("servers") else "", ""


def has_owner(path: str, owner: str) -> bool:
    """Whether the file has a section for this owner."""
    return f"owner {owner}" in read_settings(path, _SCHEMA)
