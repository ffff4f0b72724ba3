"""The CEs that match a job, as lines of text."""

from __future__ import annotations

from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gridkit.base.answers import Matches

_NAMED = 10


def rank_text(rank: float) -> str:
    return str(int(rank)) if abs(rank) < 1e16 and rank == int(rank) else repr(rank)


def match_lines(records: Iterable[Matches], *, ranks: bool) -> Iterator[str]:
    for record in records:
        if record["explanation"]:
            from gridkit.render.explanation import explanation_lines

            yield from explanation_lines("the job", record["explanation"])
            continue
        for match in record["matches"]:
            yield printable(match["ce"]) + (f"\t{rank_text(match['rank'])}" if ranks else "")


def unrunnable_in(record: Matches) -> list[str]:
    """The CEs that match, but are only published."""
    return [match["ce"] for match in record["matches"] if not match.get("runnable", True)]


def unrunnable_note(record: Matches) -> str:
    return note_on_unrunnable(unrunnable_in(record))


def note_on_unrunnable(ces: list[str]) -> str:
    """For standard error, since scripts read the list itself."""
    more = f" and {len(ces) - _NAMED:,} more" if len(ces) > _NAMED else ""
    return f"cannot be sent work: {printable(', '.join(ces[:_NAMED]))}{more}" if ces else ""
