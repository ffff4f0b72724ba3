"""The verbs about the CEs: list-match and info."""

from __future__ import annotations

import signal

from gridkit.base.errors import EXIT_NO
from gridkit.flow.ces.list_match import list_matches
from gridkit.flow.ces.refusals import why_refused
from gridkit.flow.configuration import shell_limits
from gridkit.flow.intake.vo_claims import assign_vo
from gridkit.jobs.job import MAX_REMOTE_JOB_FILE
from gridkit.jobs.reading.jobfile import read_job
from gridkit.jobs.reading.sources import first_workunit
from gridkit.render.matches import match_lines, unrunnable_note
from gridkit.shell.session import allow_memory, allow_seconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.answers import ResourceAd
    from gridkit.shell.session import Session

_MATCH_SECONDS = 120


def list_match(session: Session) -> None:
    allow_memory(shell_limits()["upload_memory"])
    attributes = read_job(session.read_text(MAX_REMOTE_JOB_FILE), "<stdin>")
    allow_seconds(_MATCH_SECONDS, f"matching took longer than the limit of {_MATCH_SECONDS} s")
    if "vo" in session.options:
        attributes.ad["VirtualOrganisation"] = session.options["vo"]
    assign_vo(attributes, session.scientist)
    ad = first_workunit(attributes, None)
    record = list_matches(
        ad,
        explain="explain" in session.options,
        ce=session.options.get("ce"),
        site=session.site,
    )
    record["runnable"] = any(match.get("runnable", True) for match in record["matches"])
    if record["runnable"] and (refusal := why_refused(session.site, session.scientist, ad)):
        record["runnable"], record["why_not"] = False, refusal
    signal.alarm(0)
    session.show([record], lambda records: match_lines(records, ranks="rank" in session.options))
    if not (session.on_wire or "explain" in session.options) and (note := unrunnable_note(record)):
        session.tell(note)
    if not record["matches"]:
        session.exit_status = EXIT_NO
        if not session.on_wire and "explain" not in session.options:
            session.tell(record["why_not"])


def info(session: Session) -> None:
    from gridkit.broker.listing import Listing
    from gridkit.broker.table.resources import ID
    from gridkit.classad import unparse
    from gridkit.flow.ces.site_resources import site_resources

    resources, configured = site_resources()
    records: list[ResourceAd] = [
        {"ad": unparse(ad), "configured": ad.evaluate(ID) in configured}
        for ad in Listing(resources, None, (), []).ads()
    ]
    session.show(records, lambda listed: (each["ad"] for each in listed))
