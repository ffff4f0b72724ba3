"""The replica catalogue that gridkit.conf names."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput
from gridkit.base.files import change_stamp
from gridkit.base.home import home_folder
from gridkit.broker.data.catalogue import Catalogue, read_catalogue
from gridkit.flow.configuration import read_configuration

NONE_CONFIGURED = "the site has no replica catalogue; gridkit.conf may name one under [data]"


def catalogue_path() -> str | None:
    path = read_configuration().get("data", {}).get("catalogue")
    return path and os.path.join(home_folder(), os.path.expanduser(path))


def site_catalogue() -> Catalogue:
    path = catalogue_path()
    return read_catalogue(path) if path else Catalogue(fault=NONE_CONFIGURED)


class WatchedCatalogue:
    """The catalogue, read again when it changes. While it is wrong, jobs that need it wait."""

    def __init__(self) -> None:
        self._catalogue: Catalogue | None = None
        self._state: object = None

    def __call__(self) -> Catalogue:
        if self._catalogue is None:
            self._state = _state_of_file()
            try:
                self._catalogue = site_catalogue()
            except BadInput as error:
                self._catalogue = Catalogue(fault=str(error).partition("\n")[0])
        return self._catalogue

    def refresh(self) -> bool:
        """Forget the catalogue if its file has changed. Returns whether it had."""
        changed = self._catalogue is not None and self._state != _state_of_file()
        if changed:
            self._catalogue = None
        return changed


def _state_of_file() -> object:
    try:
        path = catalogue_path()
    except (BadInput, OSError) as error:
        return str(error)
    return path and (path, change_stamp(path))
