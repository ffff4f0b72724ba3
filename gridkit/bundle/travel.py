"""What passes between a travelling runner and the bundle's folder, where no folder is shared.

The carrier takes OUTWARD to the node's working folder, and brings RETURNED back when the job ends.
It puts the job's standard output in NEWS: as it is written if it can, or else at the end.
"""

from __future__ import annotations

import binascii
import json
import zlib

from gridkit.base.record import Record

OUTWARD = "outward"  # Python can run this folder
RETURNED = "returned"
NEWS = "news"
PARCEL = "parcel"  # in OUTWARD. In RETURNED it is named by its run, so that two cannot mix.
LAST_NEWS = "last-news"  # in the returned parcel
PRINTED = "printed"  # before an index: some of a running workunit's output, as an Answer

MOST_PRINTED_BYTES = 4 << 20  # of those, from one batch job
MOST_NEWS_BYTES = 96 << 10  # in a line; a stream is too slow for more
MOST_PARCEL_BYTES = 2 << 20  # that a line unpacks to

_PREFIX = b"gridkit-news "


class News(Record):
    """How the bundle stands on its node."""

    run: str  # tells one start of the batch job from another
    claimant: str
    started: int
    current: int | None
    pulse: int
    is_finished: bool


def encode_news(news: News, parcel: bytes = b"") -> bytes:
    """One line. It begins with a line end, since a site's wrapper may have printed before it."""
    data = zlib.compress(json.dumps(vars(news)).encode() + b"\n" + parcel)
    return b"\n" + _PREFIX + binascii.b2a_base64(data)


def decode_news(line: bytes) -> tuple[News, bytes] | None:
    """The news and its parcel, if it has one. None for a line that is damaged, or is not news."""
    before, _, encoded = line.strip().partition(_PREFIX)
    try:
        stream = zlib.decompressobj()
        data = stream.decompress(binascii.a2b_base64(encoded), 2 * MOST_PARCEL_BYTES)
        fields, _, parcel = data.partition(b"\n")
        news = News(**json.loads(fields))
        current = 0 if news.current is None else news.current
        is_sound = (
            all(type(each) is str and _is_word(each) for each in (news.run, news.claimant))
            and all(
                type(n) is int and 0 <= n < 1 << 62 for n in (news.started, news.pulse, current)
            )
            and type(news.is_finished) is bool
        )
    except (zlib.error, ValueError, TypeError, AttributeError, RecursionError):
        return None
    return (news, parcel) if is_sound and stream.eof and not before else None


def _is_word(text: str) -> bool:
    return len(text) < 40 and text.isascii() and text.replace("-", "").isalnum()
