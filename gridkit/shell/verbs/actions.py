"""The verbs that change jobs."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.flow.reports.status import Plain
    from gridkit.shell.session import Session


def act(session: Session) -> None:
    action = "resume" if "cancelled" in session.options else session.verb
    session.show(session.service.act(action, session.ids()), _notes)


def reorder(session: Session) -> None:
    number = session.number(session.operands[0], -(10**9), 10**9) or 0
    session.show(session.service.act(session.verb, session.ids(skip=1), number), _notes)


def _notes(records: Iterable[Plain]) -> Iterable[str]:
    return (record["note"] for record in records if record["note"])
