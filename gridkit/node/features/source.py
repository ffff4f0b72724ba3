"""Reading features of any generation, from a folder or a URL."""

from __future__ import annotations

import os
import stat

from gridkit.base.errors import TryLater, printable
from gridkit.node.features import MACHINE_2011, MACHINE_2016

_MAX_BYTES = 256
_URL_SECONDS = 10
# Beside one of these, hs06 is the whole machine's. The last two are from the years in between.
CORE_COUNTS = ("total_cpu", "jobslots", "log_cores")
# One of these shows that a URL serves features. The last is the folder's own listing.
_SIGNS = ("total_cpu", "jobstart_secs", "hs06", "jobstart", "shutdowntime", "grace_secs", "")


class Unreadable(TryLater):
    """A key may exist, but its value cannot be had."""


class Source:
    """A folder or URL. One that `is_default` was named by nobody, and so need not exist."""

    def __init__(self, location: str, *, is_default: bool = False) -> None:
        self.location = location.rstrip("/")
        self._is_default = is_default
        self._is_url = location.lower().startswith(("http://", "https://"))
        self._answers: bool | None = None

    def text(self, key: str) -> str:
        """A key's text; empty if the source is there and the key is not."""
        place = f"{self.location}/{key}"
        try:
            data = _fetch(place) if self._is_url else _read(place)
            if data is None and not self._exists():
                raise Unreadable(printable(f"{self.location} has no features"))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or getattr(error, "reason", error)
            raise Unreadable(printable(f"{place}: {cause}")) from None
        return (data or b"").decode(errors="replace").lstrip("\ufeff").strip()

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

    def _exists(self) -> bool:
        """Whether a key's absence means anything. A wrong URL answers 404 for every key."""
        if not self._is_url:
            return os.path.isdir(self.location) or (self._is_default and is_absent(self.location))
        if self._answers is None:
            self._answers = any(_fetch(f"{self.location}/{key}") is not None for key in _SIGNS)
        return self._answers


def is_absent(path: str) -> bool:
    """Whether nothing is there, for certain: a broken link or a closed folder may hide features."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def machine_location(chosen: str | None) -> str:
    """The machine's 2016 features, if it has any. `chosen` is the value of $MACHINEFEATURES."""
    return chosen or ("" if is_absent(MACHINE_2016) else MACHINE_2016)


def machine_source(chosen: str | None) -> Source:
    location = machine_location(chosen)
    return Source(location or MACHINE_2011, is_default=not location)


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


def _read(path: str) -> bytes | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        if os.path.islink(path):
            raise
        return None
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError("not a plain file")
        return os.read(descriptor, _MAX_BYTES)
    finally:
        os.close(descriptor)


def _fetch(url: str) -> bytes | None:
    import http.client
    import ssl
    import urllib.error
    import urllib.request

    context = ssl.create_default_context()
    authorities = os.environ.get("X509_CERT_DIR") or "/etc/grid-security/certificates"
    context.load_verify_locations(capath=authorities)
    try:
        with urllib.request.urlopen(url, timeout=_URL_SECONDS, context=context) as response:
            data = bytes(response.read(_MAX_BYTES))
            if response.length and len(data) < _MAX_BYTES:
                raise OSError("the answer was cut short")
            return data
    except urllib.error.HTTPError as error:
        if error.code in (404, 410):
            return None
        raise
    except http.client.HTTPException as error:
        raise OSError(f"a bad answer ({type(error).__name__})") from None
