"""The site's gridkit.conf: every section and key that it may have. See gridkit.conf(5)."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput
from gridkit.base.home import home_folder
from gridkit.base.settings import parse_settings, read_settings, words
from gridkit.base.text import decode
from gridkit.base.units import parse_count, parse_duration, parse_size, whole_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.settings import Schema, Settings
    from gridkit.storage.urls import Url

_LONGEST_TIMEOUT = 86400


def _text(text: str) -> str:
    if not text:
        raise ValueError("give it a value, or remove the line")
    return text


def _timeout(text: str) -> int:
    seconds = parse_duration(text)
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        raise ValueError("must be between 1s and 1d")
    return seconds


def _some_names(text: str) -> list[str]:
    """An empty list of what is allowed might mean nothing or everything."""
    return words(_text(text.strip(",; ")))


def _command(text: str) -> list[str]:
    import shlex

    # Quotes around a whole value are gone by now, also those around a path with spaces.
    is_a_path = os.path.isfile(os.path.join(home_folder(), _text(text)))
    return [text] if is_a_path else shlex.split(text)


def _hosts(text: str) -> list[str]:
    from gridkit.storage.urls import host_entry

    return list(map(host_entry, _some_names(text)))


def _urls(text: str) -> list[Url]:
    from gridkit.storage.urls import Url

    try:
        return list(map(Url, _some_names(text)))
    except BadInput as error:
        raise ValueError(str(error)) from None


_SHELL_DEFAULTS = {
    "upload_size": 8 << 30,
    "upload_files": 250_000,
    "upload_time": 3600,
    "upload_memory": 1 << 30,
    "sql_time": 10,
    "sql_rows": 10_000,
}

SCHEMA: Schema = {
    "shell": {
        "upload_size": parse_size,
        "upload_files": parse_count,
        "upload_time": _timeout,
        "upload_memory": parse_size,
        "sql_time": _timeout,
        "sql_rows": parse_count,
    },
    "information": {"command": _text, "file": _text, "timeout": _timeout},
    "data": {
        **dict.fromkeys(("catalogue", "proxy", "token_file", "trusted_cas"), _text),
        "hosts": _hosts,
        "store": _urls,
        "retry_for": _timeout,
    },
    "grid": {
        "vo": _some_names,
        **dict.fromkeys(("proxy", "token_file", "trusted_cas"), _text),
        "slots": whole_number(1, 10**7),
    },
    "notify *": {"command": _command, "timeout": _timeout},
    "vo *": {"allow": _some_names, "deny": words},
}


def configuration_path() -> str:
    return f"{home_folder()}/gridkit.conf"


def read_configuration() -> Settings:
    """The values that are set, by section and key."""
    return read_settings(configuration_path(), SCHEMA)


def parse_configuration(data: bytes) -> Settings:
    """Likewise, from the file's bytes as they were at some moment."""
    return parse_settings(decode(data, configuration_path()), configuration_path(), SCHEMA)


def notifications() -> Settings:
    """By name, those that have a command."""
    return {
        section.removeprefix("notify "): settings
        for section, settings in read_configuration().items()
        if section.startswith("notify ") and "command" in settings
    }


def shell_limits() -> dict[str, int]:
    return {**_SHELL_DEFAULTS, **read_configuration().get("shell", {})}
