"""Changing what a job's workunits ask for, under the checks of a submission.

The job's archive stays as it was sent. The changes are in its row, and `Site.plan` applies them.
"""

from __future__ import annotations

import time

from gridkit.base.errors import BadInput, TryLater, printable
from gridkit.classad import MAX_AD_SIZE, ClassAd, parse_ad, unparse, walk
from gridkit.flow.intake.checks import check_request, check_size_of_nodes
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.job import MAX_REMOTE_JOB_FILE, ROWS
from gridkit.jobs.placeholders import text_of
from gridkit.jobs.plan import Plan
from gridkit.jobs.reading import requests
from gridkit.state import archive
from gridkit.state.store import log
from gridkit.state.tables import bundles, jobs, workunits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow


class NewRequest:
    """Making one checks it. That may take as long as a submission, so hold no lock meanwhile."""

    def __init__(self, site: Site, job: JobRow, changes: ClassAd) -> None:
        self._site = site
        self._changes = changes
        self._before = job.requests
        every = parse_ad(job.requests, job.id) if job.requests else ClassAd()
        every.update(changes)
        self._after = unparse(every)
        record = requests.changed_job(site.record(job.id), every)
        if len(record.ad) > (MAX_REMOTE_JOB_FILE if record.remote else MAX_AD_SIZE):
            raise BadInput("the change makes the job's description larger than the limit")
        if record.remote:
            check_size_of_nodes(record)
        plan = Plan(record, None, requests.plain_error)
        whole = Attributes(parse_ad(record.ad, job.id), requests.plain_error)
        if "ExpiryTime" in changes:
            self._expires = requests.read_expiry(whole, time.time())
        for text in (record.ad, *(node["ad"] for node in record.nodes)):
            requests.refuse_side_effects(parse_ad(text, job.id), changes)
        if not record.nodes:
            self._check(plan, 0)
        for at, node in enumerate(record.nodes):
            try:
                self._check(plan.of_node(at), node.get("offset", 0), node.get("sample", ""))
            except BadInput as error:
                raise BadInput(f"node {printable(node['name'])}: {error}") from None

    def _check(self, plan: Plan, offset: int, sample: str = "") -> None:
        """Check a job without nodes, or one node. Its rows start at `offset` in the archive's."""
        self._refuse_unknown_placeholders(plan)
        for index, line in self._workunits(plan, offset, sample):
            try:
                plan.template(index, line)
                if not index:
                    check_request(self._site, Attributes(plan.ad(0, line), requests.plain_error))
            except BadInput as error:
                raise BadInput(f"workunit {index}: {error}" if index else error) from None

    def _refuse_unknown_placeholders(self, plan: Plan) -> None:
        placeholders = plan.placeholders
        for name, expr in self._changes.items():
            for text in map(text_of, walk(expr)):
                rest = placeholders.fill(text, [""] * len(placeholders.tokens))
                if "{{" in rest or "_PARAM_" in rest:
                    known = ", ".join(placeholders.tokens) or "none"
                    raise BadInput(
                        printable(f"{name} has a placeholder that the job lacks; it has {known}")
                    )

    def _workunits(self, plan: Plan, offset: int, sample: str) -> Iterator[tuple[int, str]]:
        """The index and line of each workunit that a submission would check."""
        record = plan.job
        if sample and (plan.uniform or record.for_each):
            yield 0, sample
        elif record.source != ROWS:
            yield from ((index, "") for index in sorted({0, record.total - 1}))
        else:
            with self._site.spool.open(record.id) as file:
                rows = archive.read_rows(file, offset)
                yield from zip(range(1 if plan.uniform else record.total), rows)

    def apply(self, job: JobRow) -> None:
        """Call it in a transaction, with the dispatch lock held."""
        store = self._site.store
        if job.requests != self._before:
            raise TryLater(f"{job.id} has just been changed by another command")
        jobs.change(store, job, requests=self._after, barred="", checked=0)
        if "ExpiryTime" in self._changes:
            jobs.change(store, job, expires=self._expires)
        workunits.move_all(store, job, workunits.PARKED, workunits.DUE)
        workunits.lift_bars(store, job)
        bundles.outdate(store, job.key)
        log(store, job.key, "changed", "; ".join(requests.as_assignments(self._changes)))
        if job.stop in (None, jobs.UNMATCHED):
            jobs.stop(store, job, None)
