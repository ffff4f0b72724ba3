"""The verbs that take a job: submit and check."""

from __future__ import annotations

import json
import os
import signal
import sys

from gridkit.base.errors import BadInput, GridError
from gridkit.base.files import remove_tree
from gridkit.base.units import parse_priority
from gridkit.bundle.variables import MAX_ENVIRONMENT
from gridkit.flow.configuration import shell_limits
from gridkit.flow.intake import submit as submitting
from gridkit.flow.intake import uploads
from gridkit.jobs.job import job_id_for
from gridkit.shell.intake import receive
from gridkit.shell.session import allow_memory, allow_seconds, number
from gridkit.state.tables import nicks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.answers import Receipt
    from gridkit.shell.session import Session

_VARIABLES_SECONDS = 120


def submit(session: Session) -> None:
    _take(session, accept=True)


def check(session: Session) -> None:
    _take(session, accept=False)


def _take(session: Session, *, accept: bool) -> None:
    site, options, scientist = session.site, session.options, session.scientist
    holder = nicks.token_owner(site.store, scientist.nick)
    chosen: dict[str, object] = {
        "priority": number(options.get("priority"), parse_priority),
        "subproject": options.get("subproject"),
        "name": options.get("name"),
        "after": options["after"].split(",") if "after" in options else None,
        "id": job_id_for(holder, options["token"]) if options.get("token") else None,
    }
    limits = shell_limits()
    if scientist.max_disk is not None:
        limits["upload_size"] = min(limits["upload_size"], scientist.max_disk)
    allow_memory(limits["upload_memory"])
    if "env" in options:
        chosen["passed_on"] = _read_variables()
    site.spool.sweep()
    workspace, lock = site.spool.workspace()
    try:
        receive(f"{workspace}/files", limits)
        submission = uploads.check_upload(site, scientist.nick, f"{workspace}/files", chosen)
        signal.alarm(0)
        nicks.require_holder(site.store, scientist.nick, holder)
        if accept:
            submitting.accept(site, submission)
            session.jobs_made.append(submission.job.id)
    except GridError as error:
        error.args = (str(error).replace(f"{workspace}/files/", ""),)
        raise
    finally:
        remove_tree(workspace)
        lock.release()
    for warning in () if session.on_wire else submission.warnings:
        session.tell(f"warning: {warning}")
    answer: Receipt = {"id": submission.job.id if accept else None, "warnings": submission.warnings}
    session.show([answer], lambda _: [submission.job.id] if accept else [])


def _read_variables() -> dict[str, str]:
    """The client's values for GetEnv: a JSON object on the line before the archive."""
    allow_seconds(_VARIABLES_SECONDS, f"no line of variables came in {_VARIABLES_SECONDS} s")
    line = sys.stdin.buffer.readline(MAX_ENVIRONMENT + 1)
    if len(line) > MAX_ENVIRONMENT:
        raise BadInput(f"the variables take more than the limit of {MAX_ENVIRONMENT:,} bytes")
    try:
        variables = dict(json.loads(line).items())
        if b"\0" in os.fsencode("".join(variables.values())):
            raise ValueError
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise BadInput('with --env, the input starts with a line like {"SEED": "1"}') from None
    return variables
