"""The verbs that change jobs."""

from __future__ import annotations

from gridkit.base.units import parse_priority
from gridkit.shell.session import number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.base.answers import ActionNote
    from gridkit.shell.session import Session


def act(session: Session) -> None:
    action = "resume" if "cancelled" in session.options else session.verb
    session.show(session.service.act(action, session.ids()), _notes)


def reorder(session: Session) -> None:
    value = number(session.operands[0], parse_priority) or 0
    session.show(session.service.act(session.verb, session.ids(skip=1), value), _notes)


def _notes(records: Iterable[ActionNote]) -> Iterable[str]:
    return (record["note"] for record in records if record["note"])
