"""The apps of jobs. They are in each job's archive, so they are read only on request."""

from __future__ import annotations

from gridkit.base.errors import BadInput, is_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gridkit.base.answers import StatusOrError
    from gridkit.flow.site import Site


def with_apps(site: Site, records: Iterable[StatusOrError]) -> Iterator[StatusOrError]:
    """Add `apps` to each status: the installed apps, and the file names of own executables."""
    for record in records:
        if not is_error(record):
            try:
                plan = site.plan(record["id"].partition(".")[0])
                programs = [plan.app(at, "") for at in range(len(plan.job.nodes) or 1)]
                record["apps"] = sorted({*plan.job.apps, *programs})
            except BadInput:  # its archive is damaged, or has just been erased
                record["apps"] = []
        yield record
