"""The sound ads of a resources file in which some are malformed."""

from __future__ import annotations

from gridkit.base.errors import SourceError
from gridkit.broker.table.resources import ID, SE_ID, Resources
from gridkit.classad import find_ad_end, parse_ads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.broker.table.resources import Problem
    from gridkit.classad import ClassAd

# More than this is no slip in one entry, and each costs a pass over the text.
_MOST_PROBLEMS = 100


def salvage(text: str, filename: str, first: SourceError) -> tuple[list[ClassAd], list[Problem]]:
    """Raises the first error if no CE is left, and any other that leaves the rest in doubt."""
    ads: list[ClassAd] = []
    problems: list[Problem] = []
    for found in _ads_and_errors(text, filename):
        try:
            if isinstance(found, SourceError):
                raise found
            if ID not in found and SE_ID not in found:
                raise found.error_at(next(iter(found), ID), "there is no GlueCEUniqueID")
            Resources.from_ads([found])
            ads.append(found)
        except SourceError as error:
            problems.append((error.line, f"{error.cause}; this ad is left out"))
        if len(problems) > _MOST_PROBLEMS:
            raise first
    if not any(ID in ad for ad in ads):
        raise first
    return ads, problems


def _ads_and_errors(text: str, filename: str) -> Iterator[ClassAd | SourceError]:
    """After an error, reading goes on at the next line that starts with a bracket."""
    line = 1
    while text:
        try:
            yield from parse_ads(text, filename, line)
            return
        except SourceError as error:
            from_its_line = text.split("\n", error.line - line)[-1]
            offset = len(text) - len(from_its_line) + error.column - 1
            rest = text.find("\n[", max(0, offset - 1)) + 1
            if not rest and find_ad_end(text, text.rfind("\n[") + 1) != len(text.rstrip()):
                raise  # the text is cut off
            yield error
        line += text.count("\n", 0, rest)
        text = text[rest:] if rest else ""
