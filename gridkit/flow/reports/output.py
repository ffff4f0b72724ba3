"""Listing a job's results, in workunit order."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput, GridError
from gridkit.base.unix.locks import Lock
from gridkit.bundle.records import STREAMS
from gridkit.flow.collect.results import are_whole
from gridkit.jobs.delivery import Result
from gridkit.state.tables import history, sweeps, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.flow.site import Site
    from gridkit.state.store import Store
    from gridkit.state.tables.jobs import JobRow

_LARGEST_PAGE = 2000


def results(
    site: Site,
    job: JobRow,
    start: int = 0,
    *,
    to_gap: bool = False,
    only_new: bool = False,
    node: int | None = None,
) -> Iterator[Result]:
    """The result of each workunit from `start` on that has ended, and is past the assimilator.

    With `to_gap` they stop before the first that may yet change. `only_new` leaves out those that
    a resumed job has reused. A DAG's come node by node, or from just one `node`.
    """
    store, folder = site.store, site.layout.job(job.id)
    losses, first, elsewhere = 0, 0, 0
    name_of = _namer(site, job)
    for unit in _workunits_from(store, job, start, node, to_gap=to_gap):
        if only_new and unit.bundle in (workunits.REUSED, workunits.NOT_HELD):
            continue
        if unit.bundle == workunits.NOT_HELD:
            elsewhere += 1
            continue
        ran = unit.bundle is not None and not job.waves
        if unit.state not in (workunits.DONE, workunits.FAILED) and not (
            unit.state == workunits.CANCELLED and ran
        ):
            continue
        path = folder.output(unit.idx) if unit.entries else None
        if unit.wave > 1 and not path:  # its earlier waves may have left something
            if not os.path.isdir(folder.output(unit.idx)):
                _finish_moves(site)
            path = folder.output(unit.idx) if os.path.isdir(folder.output(unit.idx)) else None
        if not are_whole(unit, folder):
            _finish_moves(site)
            if not are_whole(unit, folder):
                losses, first = losses + 1, first if losses else unit.idx
                if not os.path.isdir(folder.output(unit.idx)):
                    continue
        result = Result(unit.idx, path, succeeded=unit.state == workunits.DONE)
        result.name = name_of(unit.idx, unit.line) or result.name
        result.was_cut_off = unit.state == workunits.CANCELLED
        if unit.attempts > unit.wave:
            attempts = list(history.attempts(store, job, unit.idx, unit.idx))[:-1]
            result.earlier = [(each.started, each.started + each.seconds) for each in attempts]
        yield result
    if losses:
        more = f", and so were some of {losses - 1:,} more" if losses > 1 else ""
        raise GridError(f"{folder.output(first)}: results of workunit {first} were removed{more}")
    if elsewhere:
        raise GridError(
            f"{job.id} has reused {elsewhere:,} results of a job that was erased; they are only in "
            "the folder that gk-run delivered them to"
        )


def _namer(site: Site, job: JobRow) -> Callable[[int, str], str]:
    try:
        return site.labels(job).output_name
    except BadInput:
        return lambda *_: ""  # results outlive a damaged archive


def _workunits_from(
    store: Store, job: JobRow, start: int, node: int | None, *, to_gap: bool
) -> Iterator[workunits.Workunit]:
    """In pages that start small, since the caller may want only the next one."""
    size = 1
    for stretch in sweeps.in_order(store, job, node):
        left = range(max(start, stretch.start), stretch.stop)
        while left:
            page = left[:size]
            units = workunits.by_index(store, job, page).values()
            waiting = history.awaiting_assimilator(store, job, page[0], page[-1])
            for unit in units:
                has_ended = unit.state in (workunits.DONE, workunits.FAILED)
                if to_gap and (not has_ended or unit.idx in waiting):
                    return
                if unit.idx not in waiting:
                    yield unit
            left, size = left[size:], min(4 * size, _LARGEST_PAGE)


def named_streams(site: Site, job: JobRow) -> list[str]:
    """The streams (stdout, stderr) whose names the job also uses for files of its own."""
    try:
        record = site.record(job.id)
    except BadInput:
        return list(STREAMS)  # results outlive a damaged archive
    texts = [record.ad, *(node["ad"] for node in record.nodes)]
    return [
        name
        for name in STREAMS
        if any(f'"{name}"' in each or f'/{name}"' in each for each in texts)
    ]


def _finish_moves(site: Site) -> None:
    """Finish moving results, for a collector that is between commit and move, or died there."""
    from gridkit.flow.ces.elements import Elements
    from gridkit.flow.collect.collector import Collector

    with Lock(site.layout.dispatch_lock):
        Collector(site, Elements(site)).collect()
