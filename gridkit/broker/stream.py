"""Jobs from standard input, each handed on as soon as it has arrived."""

from __future__ import annotations

import os
from itertools import islice

from gridkit.base.errors import BadInput
from gridkit.base.text import STDIN_NAME, decode
from gridkit.classad import MAX_AD_SIZE, parse_ad, parse_ads
from gridkit.classad.lexer import END, Span
from gridkit.classad.reading import closed_ads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gridkit.classad import ClassAd

_CHUNK = 1 << 18
# Stands for the ads already handed on, so that what follows must be a bracketed ad too.
_EARLIER = "[]"


def read_job_batches() -> Iterator[Iterable[ClassAd]]:
    """Bracketed jobs, or one job in any form. Between batches, this may wait for input."""
    undecoded, text, line, skipped = b"", "", 1, 0
    while True:
        chunk = _read()
        undecoded += chunk
        # No character and no line end is split after a bracket.
        whole = undecoded.rfind(b"]") + 1 if chunk else len(undecoded)
        text += decode(undecoded[:whole], STDIN_NAME, line + text.count("\n"))
        undecoded = undecoded[whole:]
        if not chunk:
            break
        end = 0
        if whole and (skipped or _first_token(text) == "["):
            batch = []
            try:
                for ad, after in closed_ads(text, STDIN_NAME, line, skipped * len(_EARLIER)):
                    batch.append(ad)
                    end = after
            except BadInput:
                yield batch  # the jobs before a faulty one are answered first
                raise
        if end:
            yield batch
            line += text.count("\n", 0, end)
            text, skipped = _EARLIER + text[end:], 1
        if len(text) + len(undecoded) > MAX_AD_SIZE:
            raise BadInput(f"{STDIN_NAME}:{line}: a job is longer than {MAX_AD_SIZE:,} characters")
    if skipped:
        yield islice(parse_ads(text, STDIN_NAME, line), skipped, None)
    elif _first_token(text) != END:
        yield [parse_ad(text, STDIN_NAME)]


def _read() -> bytes:
    try:
        return os.read(0, _CHUNK)
    except OSError as error:
        raise BadInput(f"{STDIN_NAME}: {error.strerror}") from None


def _first_token(text: str) -> str:
    head = Span(text, STDIN_NAME, 1, 0, len(text))
    return next((text[start:end] for start, end in head.places()), END)
