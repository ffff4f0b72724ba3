"""Cutting a stream into jobs as it arrives: JDL ads in brackets, and JSON objects of one line."""

from __future__ import annotations

import json
import os
from codecs import BOM_UTF8

from gridkit.base.errors import BadInput
from gridkit.base.record import Record
from gridkit.base.text import decode
from gridkit.base.unix.waiting import readable
from gridkit.classad import MAX_AD_SIZE, ClassAd, find_ad_end, parse_expression, unparse
from gridkit.classad.reading import skip_gap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_CHUNK = 1 << 16
_BYTES = "latin-1"  # a character for each byte, so that one job's bad byte spoils no other
_EXPRESSIONS = ("requirements", "rank")


class StreamedJob(Record):
    number: int  # from 1
    line: int  # on which it begins
    data: bytes

    def jdl(self, filename: str) -> str:
        """Raises BadInput."""
        text = decode(self.data, filename)
        if text.startswith("["):
            return text
        try:
            return unparse(json.loads(text, object_pairs_hook=_as_ad))
        except (ValueError, OverflowError, RecursionError) as error:
            raise BadInput(f"bad JSON: {getattr(error, 'msg', error)}") from None


def _as_ad(members: list[tuple[str, Any]]) -> ClassAd:
    ad = ClassAd()
    for name, value in members:
        is_expression = name.lower() in _EXPRESSIONS and isinstance(value, str)
        ad[name] = parse_expression(value, name) if is_expression else _checked(value)
    return ad


def _checked(value: Any) -> Any:
    if value is None:
        raise ValueError("null is no value; leave the attribute out")
    return list(map(_checked, value)) if isinstance(value, list) else value


def read_jobs(descriptor: int, filename: str) -> Iterator[StreamedJob | None]:
    """Each job, and None before each wait for input. Raises BadInput if a job's end is unsure."""
    text, at, line, number, has_ended = "", 0, 1, 0, False
    before = b""
    while True:
        start = skip_gap(text, at)
        if end := _end_of_job(text, start, has_ended=has_ended):
            number, line = number + 1, line + text.count("\n", at, start)
            yield StreamedJob(number=number, line=line, data=text[start:end].encode(_BYTES))
            at, line = end, line + text.count("\n", start, end)
        elif has_ended and start == len(text):
            return
        elif fault := _fault(text, at, start, has_ended=has_ended):
            line += text.count("\n", at, start)
            raise BadInput(f"{filename}:{line}: {fault}")
        else:
            if not readable([descriptor], 0):
                yield None
            more = os.read(descriptor, max(_CHUNK, len(text) - at))
            has_ended = not more
            text, at = text[at:] + _with_newlines(more, before).decode(_BYTES), 0
            before = more[-1:]
            if not number:
                text = text.removeprefix(BOM_UTF8.decode(_BYTES))


def _with_newlines(data: bytes, before: bytes) -> bytes:
    """A CR ends its line at once, since a pipe's writer may await the answer to it."""
    data = data.removeprefix(b"\n") if before == b"\r" else data
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _end_of_job(text: str, start: int, *, has_ended: bool) -> int:
    """0 unless a whole job begins there."""
    if text.startswith("{", start):
        return text.find("\n", start) + 1 or len(text) * has_ended
    return (text.startswith("[", start) and find_ad_end(text, start)) or 0


def _fault(text: str, at: int, start: int, *, has_ended: bool) -> str:
    """Why no more input can make a job of the rest; empty if some may."""
    if len(text) - at > MAX_AD_SIZE:
        return f"no job ends within the limit of {MAX_AD_SIZE:,} bytes"
    if text.startswith(("[", "{", "/*"), start):
        return "a bracket, quote or comment is never closed" * has_ended
    is_whole = has_ended or text.find("\n", start) >= 0
    return "expected a job: JDL in [ ], or a JSON object on one line" * is_whole
