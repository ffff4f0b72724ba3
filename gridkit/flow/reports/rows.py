"""A job as a table: each workunit's values, state and cost, in order."""

from __future__ import annotations

from itertools import islice

from gridkit.base.errors import BadInput
from gridkit.jobs.job import NODES, RANGE, ROWS, Job
from gridkit.jobs.labels import Labels
from gridkit.jobs.results.names import ASSIMILATING, MOST_ROWS
from gridkit.state import archive
from gridkit.state.tables import history, jobs, sweeps, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.base.answers import Row, RowPage
    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow

_PAGE = 1000


def pages(site: Site, job: JobRow) -> Iterator[RowPage]:
    """At least one. Workunits that were never made are there too, if their values are known."""
    try:
        labels = site.labels(job)
    except BadInput:  # results outlive a damaged archive, though their values do not
        labels = Labels(Job(id=job.id, submitted=job.submitted, ad="[]"))
    rows, columns = _rows(site, job, labels), list(labels.job.columns)
    if not columns and labels.job.has_output_name and len(labels.job.placeholders) == 1:
        columns = ["value"]  # which the name would otherwise show
    while True:
        page = list(islice(rows, _PAGE))
        yield {"id": job.id, "columns": columns, "rows": page}
        if len(page) < _PAGE:
            return


def _rows(site: Site, job: JobRow, labels: Labels) -> Iterator[Row]:
    stretches = sweeps.in_order(site.store, job)  # as the results come
    for page in (each[at : at + _PAGE] for each in stretches for at in range(0, len(each), _PAGE)):
        ends = page[0], page[-1]
        made = history.with_last_attempts(site.store, job, *ends)
        waiting = history.awaiting_assimilator(site.store, job, *ends)  # last, to miss none
        for index, line, state, wave, bundle, entries, assimilated, *attempt in made:
            status, began, seconds, cpu, peak, node = attempt
            name = ASSIMILATING if index in waiting else workunits.STATE_NAMES[state]
            row = _unmade(labels, index, line, name)
            row["wave"], row["has_output"] = wave, entries > 0 or bundle == workunits.NOT_HELD
            if assimilated:
                row["is_assimilated"] = True
            if began is not None:
                row["exit"], row["started"], row["seconds"] = status, began, seconds
                row["cpu_seconds"], row["peak_memory"] = cpu or None, peak or None
                row["node"] = node
            elif state == workunits.DONE:
                row["exit"] = 0
            yield row
    state = "cancelled" if job.stop in jobs.FOR_GOOD else "unsent"
    if job.cursor < job.total <= MOST_ROWS:
        for index, line in enumerate(_lines_to_come(site, job, labels), job.cursor):
            yield _unmade(labels, index, line, state)
    for sweep in sweeps.every(site.store, job) if labels.job.has_sweeps else ():
        for index in range(max(sweep.rest, job.cursor), sweep.end)[:MOST_ROWS]:
            name = f"{labels.job.nodes[sweep.node]['name']}/{index - sweep.rest + 1}"
            yield {
                "index": index,
                "name": name,
                "folder": name,
                "values": [],
                "state": state,
                "place": sweep.node,
            }


def _lines_to_come(site: Site, job: JobRow, labels: Labels) -> Iterator[str]:
    source = labels.job.source
    if source == ROWS:
        with site.spool.open(job.id) as file:
            yield from islice(archive.read_rows(file, 0), job.cursor, None)
    elif source == RANGE or (source == NODES and not job.cursor):
        yield from ("" for _ in range(job.cursor, job.total))


def _unmade(labels: Labels, index: int, line: str, state: str) -> Row:
    folder = labels.output_name(index, line)
    row: Row = {
        "index": index,
        "name": folder or labels.name(index, line),
        "folder": folder,
        "values": list(labels.cells(index, line)),
        "state": state,
    }
    if labels.job.nodes:
        row["place"] = labels.node_of(index, line)
    return row
