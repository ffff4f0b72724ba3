"""The apps of jobs. They are in each job's archive, so they are read only on request."""

from __future__ import annotations

from gridkit.base.errors import BadInput, is_error
from gridkit.jobs.job import SCRIPT
from gridkit.state.tables.workunits import DONE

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
                record["apps"] = sorted(_apps(site, record["id"].partition(".")[0]))
            except BadInput:  # its archive is damaged, or has just been erased
                record["apps"] = []
        yield record


def _apps(site: Site, job_id: str) -> set[str]:
    plan = site.plan(job_id)
    if plan.job.source != SCRIPT:
        return {*plan.job.apps, *(plan.app(at, "") for at in range(len(plan.job.nodes) or 1))}
    # A script may choose each workunit's app, so only the workunits that it has made tell.
    # A job's `versions` would not: it has every name under which a program is installed.
    key, store = site.look_up(job_id).key, site.store
    # Read first, since a workunit that ends meanwhile is in `runs` by then.
    lines = store.execute("SELECT line FROM workunits WHERE job = ? AND state != ?", key, DONE)
    apps = {plan.app(0, line) for (line,) in lines}
    apps.update(store.column("SELECT app FROM runs WHERE job = ?", key))
    programs = plan.template(0, "").programs
    around = {name for role, (name, _) in programs.items() if role != "command"}
    return apps | around.intersection(plan.job.apps)
