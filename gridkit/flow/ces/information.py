"""What the site knows of the grid: the published CEs, and the VOs' site lists."""

from __future__ import annotations

import os
from functools import cached_property

from gridkit.base.errors import SourceError, TryLater
from gridkit.base.files import change_stamp
from gridkit.base.home import home_folder
from gridkit.flow.configuration import configuration_bytes, parse_configuration, read_configuration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.broker.site_lists import SiteLists
    from gridkit.broker.table.resources import Resources
    from gridkit.classad import ClassAd


def published_path() -> str:
    """The file that holds the text of the last good refresh."""
    return f"{home_folder()}/information"


def published_resources() -> Resources | None:
    if not os.path.exists(published_path()):
        return None
    from gridkit.broker.table.snapshot import load_resources

    return load_resources(published_path())


def site_lists(configuration: bytes | None = None) -> SiteLists:
    """From these bytes of gridkit.conf, or else from the file."""
    from gridkit.broker.site_lists import SiteLists

    settings = read_configuration() if configuration is None else parse_configuration(configuration)
    return SiteLists(
        (section.removeprefix("vo "), key == "allow", values[key])
        for section, values in settings.items()
        if section.startswith("vo ")
        for key in ("allow", "deny")
        if key in values
    )


class Information:
    """The published CEs and the site lists as they were at one time.

    Neither file is parsed until it is needed. `edited` says that an earlier version was read.
    """

    def __init__(self, *, edited: bool = False) -> None:
        self._edited = edited
        self._state = _state_of_files()
        self._ads: dict[str, ClassAd | None] = {}

    def is_stale(self) -> bool:
        return self._state != _state_of_files()

    def version(self) -> str:
        """Text that changes with either file. It is empty if no published CE can be sent work."""
        configuration, stamp = self._state
        try:
            settings = parse_configuration(configuration) if stamp and configuration else {}
            if not settings.get("grid", {}).get("vo"):
                return ""
        except SourceError:
            pass  # it may be meant to have one; whoever needs the settings will name the slip
        from zlib import crc32

        return f"{crc32(configuration or b'')} {stamp}"

    @cached_property
    def published(self) -> Resources | None:
        return published_resources()

    @cached_property
    def site_lists(self) -> SiteLists:
        try:
            return site_lists(self._state[0])
        except SourceError as error:
            # A slip in an edit must not end a running dispatcher, nor let work past the lists.
            if self._edited:
                raise TryLater(str(error).partition("\n")[0]) from None
            raise

    def published_ad(self, ce: str) -> ClassAd | None:
        if self.published and ce not in self._ads:
            from gridkit.broker.table.combining import describe

            rows = self.published.rows_of([ce])
            self._ads[ce] = describe(self.published, rows.bit_length() - 1) if rows else None
        return self._ads.get(ce)


def _state_of_files() -> tuple[bytes | None, object]:
    """A value that changes with either file. The configuration is compared by its bytes."""
    return configuration_bytes(), change_stamp(published_path())
