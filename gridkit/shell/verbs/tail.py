"""The verb that follows a workunit's output."""

from __future__ import annotations

import json
from contextlib import closing

from gridkit.base.errors import BadInput
from gridkit.base.units import whole_number
from gridkit.render.tail import print_tail
from gridkit.shell.session import number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.shell.session import Session


def tail(session: Session) -> None:
    _, index, *_ = (*session.operands, None)
    (job,) = session.service.resolve([session.operands[0].partition("@")[0]])
    if "all" in session.options and "lines" in session.options:
        raise BadInput("--all does not go with --lines")
    records = session.service.tail(
        job,
        number(index, whole_number(0)),
        number(session.options.get("lines"), whole_number(0)),
        from_start="all" in session.options,
    )
    with closing(records):
        if not session.on_wire:  # ssh may pass it on to a terminal
            session.exit_status = print_tail(records, session.tell, is_terminal=True)
            return
        for record in records:
            print(session.redact_paths(json.dumps(record)), flush=True)
