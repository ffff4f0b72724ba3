"""Points in time as people type them."""

from __future__ import annotations

import re
import time

from gridkit.base.units import parse_duration

_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?(\.\d+)? ?(Z|UTC|([+-]\d\d):?(\d\d)?)?"


def parse_time(text: str) -> int:
    """Unix seconds, from `now`, `+2h`, an ISO time or Unix seconds. Raises ValueError."""
    text = text.strip()
    if text.lower() == "now":
        return int(time.time())
    if text.startswith("+"):
        if text[1:].strip().isdecimal():  # shutdown(8) would read minutes
            raise ValueError(f"{text!r} needs a unit, as in {text}m or {text}s")
        return int(time.time()) + parse_duration(text[1:])
    if re.fullmatch(r"@?[1-9]\d{0,9}", text, re.ASCII):
        return int(text.lstrip("@"))
    found = re.fullmatch(_ISO, text.upper(), re.ASCII)
    if not found:
        raise ValueError(f"{text!r} is not a time such as +2h, 2030-05-31T18:00 or Unix seconds")
    from datetime import datetime

    zone = f"{found[4] or '+00'}:{found[5] or '00'}" if found[3] else ""
    return int(datetime.fromisoformat(f"{found[0][:16]}{found[1] or ''}{zone}").timestamp())
