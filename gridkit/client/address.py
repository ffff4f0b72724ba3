"""Where a broker is, and how a job's id names it."""

from __future__ import annotations

import re

from gridkit.base.errors import BadInput, printable

LOCAL = "local"

# The ports of the old brokers' own protocols. They stand for the host's ordinary ssh settings.
_OLD_PORTS = ("7772", "7443", "9000")


def normal_address(text: str) -> str:
    """`[user@]host[:port]`, from that or from a URL."""
    from gridkit.base.unix.ssh import ADDRESS

    found = re.fullmatch(ADDRESS, text.strip().rpartition("://")[2].partition("/")[0])
    if not found or not 0 < int(found["port"] or 22) < 65536:
        raise BadInput(f"{printable(text[:100])!r} is not a broker's address, [user@]host[:port]")
    return found[0].rpartition(":")[0] if found["port"] in _OLD_PORTS else found[0]


def split_id(text: str) -> tuple[str, str]:
    """The broker that an id names, or "" if it names none, and the id that the broker knows."""
    if text.startswith("https://"):
        where, _, bare = text.removeprefix("https://").partition("/")
        return LOCAL if where == "localhost:9000" else normal_address(where), bare
    bare, _, where = text.partition("@")
    return where and normal_address(where), bare


def full_id(address: str, bare: str) -> str:
    return bare if address in ("", LOCAL) else f"{bare}@{address}"


def edg_id(job_id: str) -> str:
    """The same id as a gLite URL."""
    address, bare = split_id(job_id)
    if address in ("", LOCAL):
        return f"https://localhost:9000/{bare}"
    default_port = ":7772" if address == "localhost" else ":9000"
    return f"https://{address}{'' if re.search(r':[0-9]+$', address) else default_port}/{bare}"
