"""Counts, durations and sizes as people type them."""

from __future__ import annotations

import re

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_count(text: str, most: int = 10**9) -> int:
    """A number from 1 to `most`, in plain digits. Raises ValueError."""
    if not re.fullmatch(r"\d{1,18}", text, re.ASCII) or not 0 < int(text) <= most:
        raise ValueError(f"{text!r} is not a whole number from 1 to {most}")
    return int(text)


def parse_duration(text: str) -> int:
    """Seconds, from `90`, `15m` or `1h30m`. Raises ValueError."""
    compact = text.lower().replace(" ", "")
    if not re.fullmatch(r"\d{1,12}|(\d{1,9}[smhd]){1,4}", compact, re.ASCII):
        raise ValueError(f"{text!r} is not a duration such as 90s, 15m, 1h30m or 2d")
    return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(\D?)", compact))


def parse_size(text: str) -> int:
    """Bytes, from `500`, `20M` or `1.5GB`, in powers of 1024. Raises ValueError."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.strip().upper(), re.ASCII)
    if not found:
        raise ValueError(f"{text!r} is not a size such as 500M or 2G")
    return min(int(float(found[1]) * (1 << 10 * " KMGT".index(found[2] or " "))), 2**62)


def parse_megabytes(text: str) -> int:
    """MiB of memory, from `500` of them, `500M` or `2G`. Raises ValueError."""
    size = parse_size(f"{text.strip()}M" if text.strip()[-1:].isdigit() else text)
    if size < 1 << 20:
        raise ValueError(f"{text!r} is less than a megabyte")
    return -(-size >> 20)
