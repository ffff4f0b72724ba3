"""Downloading from the first replica that works, and trying again what may pass."""

from __future__ import annotations

import threading
import time

from gridkit.storage.faults import Abandoned, NoClient, TransferFailed
from gridkit.storage.gridftp import GridFtp
from gridkit.storage.https import Https
from gridkit.storage.xrootd import XRootD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import TypeVar

    from gridkit.storage.access import Access, Protocol
    from gridkit.storage.urls import Url

    Result = TypeVar("Result")

_PROTOCOLS: dict[str, type[Protocol]] = {
    "https": Https,
    "davs": Https,
    "root": XRootD,
    "gsiftp": GridFtp,
}
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30


class Mover:
    """The connections of one identity. One thread uses it, and another may `abandon` it."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self.abandoned = threading.Event()
        self._protocols: dict[type[Protocol], Protocol] = {}

    def protocol(self, url: Url) -> Protocol:
        """Raises NoClient."""
        kind = _PROTOCOLS[url.scheme]
        if kind not in self._protocols:
            self._protocols[kind] = kind(self.access, self.abandoned)
        return self._protocols[kind]

    def persist(
        self, urls: Sequence[Url], work: Callable[[Protocol, Url], Result], seconds: float
    ) -> Result:
        """Do the work on the first URL that allows it.

        Those whose faults may pass are tried again, for `seconds` after the first round.
        """
        failures: dict[Url, TransferFailed] = {}
        lack: NoClient | None = None
        pause, give_up_at = _FIRST_PAUSE, 0.0
        while True:
            for url in urls:
                try:
                    return work(self.protocol(url), url)
                except TransferFailed as error:
                    failures[url] = error
                except NoClient as error:
                    lack = error
            urls = [url for url, error in failures.items() if error.may_pass]
            give_up_at = give_up_at or time.monotonic() + seconds
            if not urls or (left := give_up_at - time.monotonic()) <= 0:
                break
            if self.abandoned.wait(min(pause, left)):
                raise Abandoned
            pause = min(2 * pause, _LONGEST_PAUSE)
        if lack and not urls:  # another node may reach that replica
            raise lack
        kind = failures[urls[0] if urls else next(iter(failures))].kind
        said = (
            f"{url}: {error.detail}" if error.kind == kind else f"{url} {error}"
            for url, error in failures.items()
        )
        raise TransferFailed(kind, "; ".join(said))

    def abandon(self) -> None:
        self.abandoned.set()
        self.close()

    def close(self) -> None:
        for protocol in list(self._protocols.values()):
            protocol.close()
