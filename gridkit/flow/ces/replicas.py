"""The replica catalogue that gridkit.conf names."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput
from gridkit.base.files import change_stamp, read_file, sync
from gridkit.base.home import home_folder
from gridkit.flow.configuration import read_configuration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.broker.data.catalogue import Catalogue

NONE_CONFIGURED = "the site has no replica catalogue; gridkit.conf may name one under [data]"


def catalogue_path() -> str | None:
    path = read_configuration().get("data", {}).get("catalogue")
    return path and os.path.join(home_folder(), os.path.expanduser(path))


def _own_path() -> str:
    """It takes the site's uploads if no catalogue is named, or that one cannot be written."""
    return f"{home_folder()}/uploaded-replicas"


def site_catalogue() -> Catalogue:
    from gridkit.broker.data.catalogue import Catalogue, read_catalogue

    paths = [*filter(None, [catalogue_path()]), *filter(os.path.exists, [_own_path()])]
    if not paths:
        return Catalogue(fault=NONE_CONFIGURED)
    catalogue, *more = map(read_catalogue, paths)
    for name, urls in more[0].replicas.items() if more else ():
        catalogue.replicas.setdefault(name, []).extend(urls)
    return catalogue


def _append(path: str, lines: list[bytes], *, may_have_them: bool) -> None:
    """Add whole lines, durably, or none."""
    with open(path, "a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        if may_have_them:
            present = set(read_file(path).splitlines(keepends=True))
            lines = [line for line in lines if line not in present]
        is_ended = not size or os.pread(file.fileno(), 1, size - 1) == b"\n"
        unwritten = b"".join([b"" if is_ended else b"\n", *lines])
        try:
            while unwritten:
                unwritten = unwritten[file.write(unwritten) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise
    if not size:
        sync(os.path.dirname(path))


class WatchedCatalogue:
    """The catalogue, read again when it changes. While it is wrong, jobs that need it wait."""

    def __init__(self) -> None:
        self._catalogue: Catalogue | None = None
        self._state: object = None

    def __call__(self) -> Catalogue:
        from gridkit.broker.data.catalogue import Catalogue

        if self._catalogue is None:
            self._state = _state_of_file()
            try:
                self._catalogue = site_catalogue()
            except BadInput as error:
                self._catalogue = Catalogue(fault=str(error).partition("\n")[0])
        return self._catalogue

    def add(self, replicas: dict[str, str]) -> None:
        """Enter a URL for each of these names. Hold the dispatch lock."""
        self.refresh()
        catalogue = self()
        lines = [f"{name}\t{url}\n".encode() for name, url in replicas.items()]
        try:
            path = catalogue_path() or _own_path()
            _append(path, lines, may_have_them=bool(catalogue.fault))
        except (OSError, BadInput):
            _append(_own_path(), lines, may_have_them=bool(catalogue.fault))
        if not catalogue.fault:  # which spares reading it all again
            for name, url in replicas.items():
                catalogue.replicas.setdefault(name, []).append(url)
            self._state = _state_of_file()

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
    return path and (path, change_stamp(path)), _own_path(), change_stamp(_own_path())
