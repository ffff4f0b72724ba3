"""The verbs that change jobs."""

from __future__ import annotations

from gridkit.base.errors import BadInput
from gridkit.base.units import parse_priority
from gridkit.jobs.selection import Selection, applies_to, nothing_selected, outcome_line
from gridkit.shell.session import number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.base.answers import ActionNote
    from gridkit.shell.session import Session


def act(session: Session) -> None:
    action = "resume" if "cancelled" in session.options else session.verb
    if not Selection(session.options).wanted:
        if not session.operands:
            raise BadInput("give job ids, or select by --owner, --subproject, --app or --state")
        session.show(session.service.act(action, session.ids()), _notes)
        return
    jobs = session.without_errors(session.statuses())
    ids = [job["id"] for job in jobs if applies_to(action, job)]
    if not ids:
        session.tell(nothing_selected(action))
    answers = session.service.act(action, ids)
    session.show(answers, lambda notes: (outcome_line(action, each) for each in notes))


def reorder(session: Session) -> None:
    value = number(session.operands[0], parse_priority) or 0
    session.show(session.service.act(session.verb, session.ids(skip=1), value), _notes)


def _notes(records: Iterable[ActionNote]) -> Iterable[str]:
    return (record["note"] for record in records if record["note"])
