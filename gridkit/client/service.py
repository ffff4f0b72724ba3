"""What the commands ask of a broker. Import it under TYPE_CHECKING."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from gridkit.base.answers import (
        ActionNote,
        ErrorRecord,
        Event,
        FetchedJob,
        Figures,
        Matches,
        Queue,
        RowPage,
        StatusOrError,
        WorkunitStatus,
    )
    from gridkit.base.tarstream import Sink
    from gridkit.classad import ClassAd
    from gridkit.jobs.delivery import Result
    from gridkit.jobs.naming import Candidate


class JobService(Protocol):
    """The methods of both the local `flow.service.Service`, which describes them, and `Remote`."""

    def status(
        self, ids: Sequence[str] | None, *, waves: bool = False, nodes: bool = False
    ) -> Iterator[StatusOrError]: ...

    def candidates(self) -> list[Candidate]: ...

    def workunits(self, ids: Sequence[str]) -> Iterator[WorkunitStatus | ErrorRecord]: ...

    def rows(self, ids: Sequence[str]) -> Iterator[RowPage | ErrorRecord]: ...

    def log(
        self, ids: Sequence[str], *, attempts: bool = True, index: int | None = None
    ) -> Iterator[Event | ErrorRecord]: ...

    def queue(self, names: Sequence[str]) -> Iterator[Queue]: ...

    def figures(self, period: int, *, brief: bool, dates: tuple[str, str] | None) -> Figures: ...

    def list_matches(
        self, ad: ClassAd, *, explain: bool = False, ce: str | None = None
    ) -> Matches: ...

    def fetch(
        self,
        ids: Sequence[str],
        staging: str | Sink,
        *,
        only_new: bool = False,
        only_file: str | None = None,
        node: str | None = None,
    ) -> Iterator[FetchedJob | ErrorRecord | Result]: ...

    def wait(self, ids: Sequence[str], seconds: float | None) -> Iterator[list[StatusOrError]]: ...

    def act(
        self, action: str, ids: Sequence[str], number: int = 0, changes: ClassAd | None = None
    ) -> Iterator[ActionNote | ErrorRecord]: ...
