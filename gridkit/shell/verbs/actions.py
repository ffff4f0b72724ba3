"""The verbs that change jobs."""

from __future__ import annotations

from gridkit.base.errors import BadInput
from gridkit.base.units import parse_priority
from gridkit.jobs.selection import Selection, applies_to, nothing_selected, outcome_line
from gridkit.shell.session import allow_memory, allow_seconds, number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.base.answers import ActionNote
    from gridkit.classad import ClassAd
    from gridkit.shell.session import Session


def act(session: Session) -> None:
    action = "resume" if "cancelled" in session.options else session.verb
    changes = _read_changes(session)
    if not Selection(session.options).wanted:
        if not session.operands:
            raise BadInput("give job ids, or select by --owner, --subproject, --app or --state")
        session.show(session.service.act(action, session.ids(), changes=changes), _notes)
        return
    jobs = session.without_errors(session.statuses())
    ids = [job["id"] for job in jobs if applies_to(action, job, has_changes=bool(changes))]
    if not ids:
        session.tell(nothing_selected(action))
    answers = session.service.act(action, ids, changes=changes)
    session.show(answers, lambda notes: (outcome_line(action, each) for each in notes))


def _read_changes(session: Session) -> ClassAd | None:
    """What --set asks for. Checking it may take no more memory and time than an upload."""
    if "set" not in session.options:
        return None
    from gridkit.flow.configuration import shell_limits
    from gridkit.jobs.reading.requests import read_changes

    limits = shell_limits()
    allow_memory(limits["upload_memory"])
    seconds = limits["upload_time"]
    allow_seconds(seconds, f"the change took longer than the limit of {seconds:g} s")
    return read_changes(session.options["set"].split("\n"))


def reorder(session: Session) -> None:
    value = number(session.operands[0], parse_priority) or 0
    session.show(session.service.act(session.verb, session.ids(skip=1), value), _notes)


def _notes(records: Iterable[ActionNote]) -> Iterable[str]:
    return (record["note"] for record in records if record["note"])
