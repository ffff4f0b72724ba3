"""Keeping a bundle's proxy fresh while its workunits run."""

from __future__ import annotations

import os
import time

from gridkit.base.errors import GridError
from gridkit.node.proxy.renewal import RenewalRequest, renew

_RETRY_SECONDS = 60


class ProxyKeeper:
    def __init__(self, path: str, request: RenewalRequest) -> None:
        self.path = path
        self._request = request
        self._expires = 0.0
        self._next_try = 0.0
        self._fault = ""

    def refresh(self) -> None:
        """Renew the proxy if it is due. After a failure, the old one serves while it lasts."""
        now = time.time()
        if now < self._next_try:
            return
        try:
            self._expires = now + renew(self.path, self._request, max(0, int(self._expires - now)))
            self._fault = ""
        except (GridError, OSError) as error:
            self._fault = str(error).partition("\n")[0]
        self._next_try = max(self._expires - self._request.threshold, time.time() + _RETRY_SECONDS)

    def why_none(self) -> str:
        """Why there is no valid proxy for a workunit; empty if there is one."""
        if self._expires and not os.path.exists(self.path):  # the last workunit removed it
            self._expires = self._next_try = 0.0
        self.refresh()
        return "" if time.time() < self._expires else self._fault or "the proxy has expired"
