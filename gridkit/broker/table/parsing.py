"""Parsing a resources file, LDIF or ClassAds, into a table. Malformed ads are left out."""

from __future__ import annotations

import re

from gridkit.base.errors import BadInput, SourceError
from gridkit.broker.table.resources import ID, SE_ID, Resources
from gridkit.broker.table.source import read_at
from gridkit.classad import find_ad_end, parse_ads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.broker.table.resources import Problem
    from gridkit.broker.table.source import Source
    from gridkit.classad import ClassAd

# More than this is no slip in one entry, and each costs a pass over the text.
_MOST_PROBLEMS = 100
_LDIF_LINE = r"(?im)^(dn:|result: |# (extended LDIF|LDAPv)|ldap_\w+.*\(-?\d+\)$|version: 1$)"
_TELLING_LENGTH = 1 << 16


def is_ldif(source: Source) -> bool:
    start = read_at(source, 0, _TELLING_LENGTH).decode(errors="ignore").lstrip()
    return not start.startswith("[") and bool(re.search(_LDIF_LINE, start))


def parse_source(source: Source, filename: str) -> Resources:
    """The CEs and SEs in the text of a resources file, which is LDIF or ClassAds."""
    problems: list[Problem] = []
    if is_ldif(source):
        from gridkit.broker.glue import ads_in

        resources = Resources.from_ads(ads_in(source, filename, problems))
    else:
        text = read_at(source, 0, -1).decode()
        try:
            resources = Resources.from_ads(parse_ads(text, filename))
        except SourceError as error:
            ads, problems = _sound_ads(text, filename, error)
            resources = Resources.from_ads(ads)
    if not resources.size:
        causes = "".join(f"\n{filename}:{line}: {cause}" for line, cause in problems[:5])
        raise BadInput(f"{filename}: there is no CE in this file{causes}")
    resources.problems = problems
    return resources


def _sound_ads(text: str, filename: str, first: SourceError) -> tuple[list[ClassAd], list[Problem]]:
    """The well-formed ads, and the others' errors. Raises if no CE is left or the text is cut."""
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
    """Each ad or parse error. After an error, the next line with a bracket starts an ad."""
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
