"""What a runner keeps from one workunit's transfers to the next: connections, copies, receipts."""

from __future__ import annotations

from contextlib import suppress

from gridkit.bundle.records import DONE
from gridkit.node.storage.cache import FetchedCache
from gridkit.storage.faults import NoClient, TransferFailed
from gridkit.storage.mover import Mover

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.bundle.records import Manifest, Outcome
    from gridkit.storage.access import Access
    from gridkit.storage.upload import Upload
    from gridkit.storage.urls import Url


class Session:
    def __init__(self, manifest: Manifest, scratch: str) -> None:
        # A batch job's lanes share its scratch root.
        own = f"{manifest.scratch_root if manifest.lanes != 1 else scratch}/cache"
        self.cache = FetchedCache(manifest.cache or own)
        self._has_job_cache = bool(manifest.cache)
        self._mover: Mover | None = None
        self._receipts: dict[int, tuple[Access, Sequence[Url]]] = {}

    def mover(self, access: Access) -> Mover:
        if not self._mover or vars(self._mover.access) != vars(access):
            if self._mover:
                self._mover.close()
            self._mover = Mover(access)
        return self._mover

    def withdraw(self, mover: Mover, uploads: Sequence[Upload]) -> None:
        """With new connections, since the mover's may have been abandoned."""
        tidier = Mover(mover.access)
        with suppress(TransferFailed, NoClient):
            for upload in uploads:
                upload.withdraw(tidier.protocol(upload.url))
        tidier.close()

    def note_receipts(self, index: int, mover: Mover, receipts: Sequence[Url]) -> None:
        self._receipts[index] = mover.access, receipts

    def note_outcome(self, outcome: Outcome) -> None:
        if outcome.verdict != DONE:  # the next attempt needs them
            self._receipts.pop(outcome.index, None)

    def close(self, *, is_batch_job: bool, in_haste: bool) -> None:
        """Call it once all outcomes are published. A receipt that stays does no harm."""
        self.cache.close(keep=self._has_job_cache and not is_batch_job)
        for access, receipts in () if in_haste else self._receipts.values():
            mover = self.mover(access)
            for url in receipts:
                try:
                    mover.protocol(url).remove(url)
                except (TransferFailed, NoClient) as error:
                    if getattr(error, "may_pass", True):
                        return
        if self._mover:
            self._mover.close()
