"""The replica catalogue: where the copies of each logical file are. See gridkit-replicas(5)."""

from __future__ import annotations

import re

from gridkit.base.errors import SourceError
from gridkit.base.text import display_name, read_text

MAX_CATALOGUE_SIZE = 1 << 30

_NAME = re.compile(r"(?:si-)?(lfn|guid):\s*(\S.*)", re.IGNORECASE)
_URL = re.compile(r"[A-Za-z][\w+.-]*://(?:[^/@\s]*@)?([\w.-]+|\[[\w:.]+\])(?::\d*)?(?:[/?]\S*)?")
_BEFORE_URL = re.compile(r'[\s,;"]+(?=[A-Za-z][\w+.-]*://)')
_MAYBE_COLUMNS = re.compile(r"[\t,;]| guid:", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^|\s)#")


def file_key(name: str) -> str | None:
    """The one spelling of a logical file name or GUID, or None if it is neither."""
    found = _NAME.fullmatch(name.strip())
    if found is None:
        return None
    kind = found[1].lower()
    return f"{kind}:{found[2].lower() if kind == 'guid' else found[2]}"


def storage_element(url: str) -> str:
    """The SE that holds a replica, in lower case. It is empty if this is no replica's URL."""
    found = _URL.fullmatch(url)
    return found[1].lower() if found else ""


class Catalogue:
    """The replicas of each logical file. `fault` says why no catalogue could be read."""

    def __init__(self, replicas: dict[str, list[str]] | None = None, fault: str = "") -> None:
        self.replicas = replicas or {}
        self.fault = fault

    def urls(self, name: str) -> list[str]:
        return list(dict.fromkeys(self.replicas.get(file_key(name) or "", ())))


NO_CATALOGUE = Catalogue(fault="no replica catalogue is configured")


def read_catalogue(path: str) -> Catalogue:
    text = read_text(path, MAX_CATALOGUE_SIZE)
    replicas: dict[str, list[str]] = {}
    start = 0
    for line in text.split("\n"):
        content = (_COMMENT.split(line, 1)[0] if "#" in line else line).strip(' \t,;"')
        if content.strip():
            name, *urls = _BEFORE_URL.split(content)
            key = file_key(f"lfn:{name}" if name.startswith("/") else name)
            wrong = [url for url in urls if not storage_element(url)]
            if key and urls and _MAYBE_COLUMNS.search(name) and _has_columns(name, line):
                cause = "expected only URLs after the name; quote a name that holds the separator"
                raise SourceError(cause, display_name(path), text, start + line.find(name))
            if key is None or wrong or not urls:
                word, cause = _complaint(name, key, wrong)
                raise SourceError(cause, display_name(path), text, start + line.find(word))
            replicas.setdefault(key, []).extend(urls)
        start += len(line) + 1
    return Catalogue(replicas)


def _has_columns(name: str, line: str) -> bool:
    """Whether a name ends in extra fields, such as a size or a GUID."""
    before, _, after = line.partition(name)
    if '"' in before:
        return '"' in name
    separator = after.lstrip(' "')[:1]
    return (separator in "\t,;" and separator in name) or " guid:" in name.lower()


def _complaint(name: str, key: str | None, wrong_urls: list[str]) -> tuple[str, str]:
    if key is None:
        return (
            name,
            "expected a name that starts with lfn: or guid:, or a # before a title or header",
        )
    if wrong_urls:
        return wrong_urls[0], "expected a replica's URL, with its storage element as the host"
    return name, "expected the name to be followed by a URL such as srm://se.example.org/path"
