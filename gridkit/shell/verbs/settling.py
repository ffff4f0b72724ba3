"""The verb settle: find out whether a submission arrived, and see that it no longer can."""

from __future__ import annotations

from gridkit.base.errors import EXIT_NO
from gridkit.jobs.job import job_id_for
from gridkit.state.tables import nicks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.answers import Receipt
    from gridkit.shell.session import Session


def settle(session: Session) -> None:
    job_id = job_id_for(
        nicks.token_owner(session.site.store, session.scientist.nick), session.operands[0]
    )
    exists = session.site.spool.withdraw(job_id)
    answer: Receipt = {"id": job_id if exists else None, "warnings": []}
    session.show([answer], lambda _: [job_id] * exists)
    if not exists:
        session.exit_status = EXIT_NO
