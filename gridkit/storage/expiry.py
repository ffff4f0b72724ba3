"""When a proxy or a bearer token ends. One that is damaged raises ValueError or IndexError."""

from __future__ import annotations

import base64
import json
import re
import time
from calendar import timegm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]*)")


def end_of_token(text: bytes) -> float:
    """Only the server knows when a token that is no JWT ends."""
    if not re.fullmatch(rb"[\w.~+/-]+=*", text):
        raise ValueError
    try:
        claims = json.loads(base64.urlsafe_b64decode(text.split(b".")[1] + b"=="))
        return max(0.0, float(claims["exp"]))
    except (ValueError, LookupError, TypeError, OverflowError):
        return float("inf")


def end_of_proxy(text: bytes) -> float:
    return min(_not_after(base64.b64decode(each)) for each in _CERTIFICATE.findall(text))


def _not_after(certificate: bytes) -> float:
    """The ssl module tells this only of a peer's certificate. See RFC 5280, section 4.1."""
    signed = _elements(_elements(certificate)[0][1])[0][1]
    fields = [value for tag, value in _elements(signed) if tag != 0xA0]  # without the version
    text = _elements(fields[3])[1][1].decode()
    return timegm(time.strptime(text, "%y%m%d%H%M%SZ" if len(text) == 13 else "%Y%m%d%H%M%SZ"))


def _elements(der: bytes) -> list[tuple[int, bytes]]:
    """The tag and the contents of each DER element in a row."""

    def each() -> Iterator[tuple[int, bytes]]:
        at = 0
        while at < len(der):
            tag, size, at = der[at], der[at + 1], at + 2
            if size > 0x7F:
                size, at = int.from_bytes(der[at : at + size - 0x80], "big"), at + size - 0x80
            yield tag, der[at : at + size]
            at += size

    return list(each())
