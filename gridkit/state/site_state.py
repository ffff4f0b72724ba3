"""A site's store and spool, opened."""

from __future__ import annotations

from gridkit.base.home import home_folder
from gridkit.state.spool import Spool
from gridkit.state.store import Store


class SiteState:
    """All that a look at the CEs needs. `flow.site.Site` adds what concerns jobs."""

    def __init__(self) -> None:
        self.store = Store(home_folder())
        self.layout = self.store.layout
        self.spool = Spool(self.layout.spool, create=self.store.exists)
