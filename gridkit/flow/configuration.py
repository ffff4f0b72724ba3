"""The site's gridkit.conf: every section and key that it may have. See gridkit.conf(5)."""

from __future__ import annotations

import os
import time

from gridkit.base.errors import BadInput
from gridkit.base.files import change_stamp
from gridkit.base.home import home_folder
from gridkit.base.settings import MAX_BYTES, parse_settings, read_settings, words
from gridkit.base.text import decode, read_bytes
from gridkit.base.units import parse_count, parse_duration, parse_size, whole_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.settings import Schema, Settings
    from gridkit.storage.urls import Url

_LONGEST_TIMEOUT = 86400
_WRITE_SECONDS = 0.5

_sizes: dict[str, int] = {}  # by path, when it was last read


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


def configuration_bytes() -> bytes | None:
    """The file's contents; None if it cannot be read.

    Editors empty or move the file and then write it, so one that has shrunk gets a moment.
    """
    path, until = configuration_path(), time.monotonic() + _WRITE_SECONDS
    while True:
        try:
            data: bytes | None = read_bytes(path, MAX_BYTES)
        except BadInput:
            data = None
        has_shrunk = len(data or b"") < _sizes[path] if path in _sizes else data == b""
        stamp = change_stamp(path) if has_shrunk else None
        is_old = stamp and stamp[3] / 1e9 < time.time() - _WRITE_SECONDS
        if not has_shrunk or is_old or time.monotonic() > until:
            _sizes[path] = len(data or b"")
            return data
        time.sleep(_WRITE_SECONDS / 50)


def read_configuration() -> Settings:
    """The values that are set, by section and key."""
    return parse_configuration(configuration_bytes())


def parse_configuration(data: bytes | None) -> Settings:
    """Likewise, from what `configuration_bytes` gave at some moment."""
    if data is None:
        return read_settings(configuration_path(), SCHEMA)  # nothing, or the cause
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
