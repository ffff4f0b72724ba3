"""The verbs that only ask: status, wait, log, queue, next and sql."""

from __future__ import annotations

import json
import time

from gridkit.base.errors import EXIT_NO, BadInput, TryLater, printable
from gridkit.base.units import whole_number
from gridkit.jobs.job import has_stopped
from gridkit.jobs.selection import Selection
from gridkit.render import jobs as render
from gridkit.shell.session import allow_memory, number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gridkit.base.answers import JobStatus, StatusOrError
    from gridkit.shell.session import Session


def status(session: Session) -> None:
    has_ids = bool(session.operands)

    def as_text(records: Iterable[JobStatus]) -> Iterator[str]:
        jobs = list(records)
        yield from render.status_lines(jobs, details=has_ids)
        for lines in filter(None, map(render.advice_lines, jobs)):
            session.tell("\n".join(lines))

    if "workunits" not in session.options:
        session.show(session.statuses(), as_text)
    elif has_ids and not Selection(session.options).wanted:
        session.show(session.service.workunits(session.ids()), render.workunit_lines)
    else:
        raise BadInput("--workunits needs a job id, and takes no selector")


def wait(session: Session) -> None:
    seconds = number(session.options.get("timeout"), whole_number(0))
    records: list[StatusOrError] = []
    told_at, watch = 0.0, render.DispatcherWatch()
    for records in session.service.wait(session.ids(), seconds):
        if time.monotonic() > told_at + 1:
            told_at = time.monotonic()
            _check_connection()
            if session.on_wire:
                print(session.redact_paths(json.dumps({"jobs": records})), flush=True)
            elif warning := watch.warning(records):
                session.tell(warning)
    answered = list(session.without_errors(records))
    if session.on_wire:
        print(session.redact_paths(json.dumps({"jobs": records})))
        return
    for record in answered:
        if not has_stopped(record):
            raise TryLater(render.still_going(record))
        if lines := render.outcome_lines(record):
            session.tell("\n".join(lines))
        if record["state"] != "done":
            session.exit_status = max(session.exit_status, EXIT_NO)


def _check_connection() -> None:
    """Raise BrokenPipeError if the client has gone. Without a terminal, sshd sends no signal."""
    import select

    poll = select.poll()
    poll.register(1, 0)
    if poll.poll(0):
        raise BrokenPipeError


def log(session: Session) -> None:
    index = number(session.options.get("workunit"), whole_number(0))
    records = session.service.log(
        session.ids(), attempts="no-attempts" not in session.options, index=index
    )
    session.show(records, render.log_lines)


def queue(session: Session) -> None:
    session.show(session.service.queue(session.words()), render.queue_lines)


def next_job(session: Session) -> None:
    """Show the scientist's first job that can go on in each queue."""
    firsts = (
        [job for job in record["jobs"] if job["id"] == record["next"]]
        or [job for job in record["jobs"] if not has_stopped(job)][:1]
        for record in session.service.queue(session.words())
    )
    session.show(
        (job for first in firsts for job in first),
        lambda jobs: render.status_lines(jobs, details=False),
    )


def sql(session: Session) -> None:
    from gridkit.flow.configuration import shell_limits
    from gridkit.render.text import table
    from gridkit.state.query import MAX_BYTES, run_query

    site = session.site
    limits = shell_limits()
    query = session.read_text(100_000) if session.operands == ["-"] else " ".join(session.operands)
    site.admit()
    # SQLite can cap its own memory only from 3.31 on. The extra half is for Python and the answer.
    allow_memory(MAX_BYTES * 3 // 2)
    names, rows = run_query(
        site.layout.store, session.scientist.nick, query, limits["sql_time"], limits["sql_rows"]
    )
    if session.on_wire or "json" in session.options:
        lines = [json.dumps(dict(zip(names, row))) for row in rows]
    else:
        lines = list(table([printable(name).lstrip(">") or "?" for name in names], rows))
    print("".join(f"{session.redact_paths(line)}\n" for line in lines), end="")
