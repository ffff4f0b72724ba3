"""Reading features of any generation, from a folder or a URL."""

from __future__ import annotations

import os

from gridkit.base.errors import TryLater, printable
from gridkit.node.features import MACHINE_2011, MACHINE_2016

_MAX_BYTES = 256
_URL_SECONDS = 10
# Beside one of these, hs06 is the whole machine's. The last two are from the years in between.
CORE_COUNTS = ("total_cpu", "jobslots", "log_cores")


class Unreadable(TryLater):
    """A key may exist, but its value cannot be had."""


class Source:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self._is_url = location.lower().startswith(("http://", "https://"))

    def text(self, key: str) -> str:
        """A key's text; empty if it is absent."""
        place = f"{self.location}/{key}"
        try:
            data = _fetch(place) if self._is_url else _read(place)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or getattr(error, "reason", error)
            raise Unreadable(printable(f"{place}: {cause}")) from None
        return data.decode(errors="replace").lstrip("\ufeff").strip()

    def number(self, *keys: str) -> float | None:
        """The value of the first of these keys that has one."""
        for key in keys:
            if text := self.text(key):
                try:
                    if 0 <= float(text) < 2**63:
                        return float(text)
                except ValueError:
                    pass
                raise Unreadable(printable(f"{self.location}/{key}: {text[:40]!r} is not usable"))
        return None

    def number_if_readable(self, *keys: str) -> float | None:
        try:
            return self.number(*keys)
        except Unreadable:
            return None


def machine_location(chosen: str | None) -> str:
    """The machine's 2016 features, if it has any. `chosen` is the value of $MACHINEFEATURES."""
    return chosen or (MACHINE_2016 if os.path.isdir(MACHINE_2016) else "")


def machine_source(chosen: str | None) -> Source:
    return Source(machine_location(chosen) or MACHINE_2011)


def score_per_core(machine: Source, *, site_is_of_2011: bool = False) -> float | None:
    """One core's HS06 score. None if it is unclear whether hs06 is per core."""
    try:
        score = machine.number("hs06")
        if not score:
            return None
        cores = machine.number(*CORE_COUNTS)
    except Unreadable:
        return None
    if cores is not None:
        return score / cores if cores else None
    return score if site_is_of_2011 or machine.location.endswith(MACHINE_2011) else None


def _read(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return b""
    try:
        return os.read(descriptor, _MAX_BYTES)
    finally:
        os.close(descriptor)


def _fetch(url: str) -> bytes:
    import http.client
    import ssl
    import urllib.error
    import urllib.request

    context = ssl.create_default_context()
    authorities = os.environ.get("X509_CERT_DIR") or "/etc/grid-security/certificates"
    context.load_verify_locations(capath=authorities)
    try:
        with urllib.request.urlopen(url, timeout=_URL_SECONDS, context=context) as response:
            return bytes(response.read(_MAX_BYTES))
    except urllib.error.HTTPError as error:
        if error.code in (404, 410):
            return b""
        raise
    except http.client.HTTPException as error:
        raise OSError(f"a bad answer ({type(error).__name__})") from None
