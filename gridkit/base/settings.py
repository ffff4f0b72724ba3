"""Settings files: `key = value` lines under `[section]` headings. See gridkit.conf(5)."""

from __future__ import annotations

import os

from gridkit.base.errors import SourceError, did_you_mean
from gridkit.base.text import read_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    # For each section, what converts each key's text; it raises ValueError. A section declared
    # as "vo *" is written `[vo NAME]`, "" is what comes before any heading, and the key "*"
    # stands for any key.
    Schema = Mapping[str, Mapping[str, Callable[[str], Any]]]
    Settings = dict[str, dict[str, Any]]

MAX_BYTES = 4 << 20

_AROUND_ITEMS = "\"'{}\u201c\u201d\u2018\u2019"


def read_settings(path: str, schema: Schema) -> Settings:
    """The values by section and key. A file that does not exist sets nothing."""
    if not os.path.lexists(path):
        return {}
    return parse_settings(read_text(path, MAX_BYTES), path, schema)


def parse_settings(text: str, path: str, schema: Schema) -> Settings:
    settings: Settings = {}
    section, keys = "", schema.get("", {})
    start = 0
    for line in text.split("\n"):
        at, start = start + len(line) - len(line.lstrip()), start + len(line) + 1
        content = _without_comment(line)
        try:
            if content.startswith("[") and content.endswith("]"):
                section, keys = _section(content[1:-1], schema)
                settings.setdefault(section, {})
            elif content:
                key, value = _setting(content, keys, schema)
                if key in settings.setdefault(section, {}):
                    raise ValueError(f"{key} is set twice")
                settings[section][key] = value
        except ValueError as error:
            raise SourceError(str(error), path, text, at) from None
    return settings


def words(text: str) -> list[str]:
    """A list, with commas, semicolons or spaces between its items, which may be in quotes."""
    if " ;" in text.rstrip("; "):
        raise ValueError("a comment starts with #, and a ; between items has no space before it")
    items = (word.strip(_AROUND_ITEMS) for word in text.replace(",", " ").replace(";", " ").split())
    return list(filter(None, items))


def yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "true", "on", "1", "no", "false", "off", "0"):
        raise ValueError(f"{text!r} is neither yes nor no")
    return text.lower() in ("yes", "true", "on", "1")


def _without_comment(line: str) -> str:
    """A # starts a comment at the start of a word, outside quotes."""
    quote = ""
    for at, char in enumerate(line if "#" in line else ""):
        starts_word = at == 0 or line[at - 1] in " \t="
        if char == "#" and not quote and starts_word:
            return line[:at].strip()
        if char == quote or (char in "\"'" and not quote and starts_word):
            quote = "" if quote else char
    return "" if line.lstrip().startswith(";") else line.strip()


def _section(heading: str, schema: Schema) -> tuple[str, Mapping[str, Callable[[str], Any]]]:
    kind, _, name = " ".join(heading.split()).partition(" ")
    kind = kind.lower()
    declared = f"{kind} *" if name else kind
    if not kind or declared not in schema:
        hint = did_you_mean(declared, list(schema)).replace("*", "NAME")
        raise ValueError(f"unknown section [{heading}]{hint}")
    if not set(name).isdisjoint(" ,;/"):
        raise ValueError(f"[{heading}] must have one name, with no space, comma or slash in it")
    return " ".join((kind, name.strip(_AROUND_ITEMS))).strip(), schema[declared]


def _setting(
    line: str, keys: Mapping[str, Callable[[str], Any]], schema: Schema
) -> tuple[str, Any]:
    written, equals, value = (part.strip() for part in line.partition("="))
    if not equals:
        raise ValueError("expected key = value, or a [section]")
    key = written.lower().replace("-", "_")
    convert = keys.get(key) if key != "*" else None
    if convert is None:
        homes = [
            name.replace("*", "NAME")
            for name, known in schema.items()
            if key in known and name and "*" not in known
        ]
        if "*" in keys and not homes:  # a table must not swallow a misplaced setting
            key, convert = written, keys["*"]
    if convert is None:
        hint = f"; it belongs under [{homes[0]}]" if homes else did_you_mean(key, list(keys))
        raise ValueError(f"unknown setting {written}{hint}")
    if len(value) > 1 and value[0] in "\"'" and value.find(value[0], 1) == len(value) - 1:
        value = value[1:-1]
    try:
        return key, convert(value)
    except ValueError as error:
        raise ValueError(f"{written}: {error}") from None
