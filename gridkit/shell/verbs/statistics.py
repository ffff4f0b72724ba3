"""The verbs that give a scientist their own figures: report and stats."""

from __future__ import annotations

import sys

from gridkit.render.stats import FORMS, is_brief, read_period, writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from gridkit.base.answers import Figures
    from gridkit.shell.session import Session


def report(session: Session) -> None:
    from gridkit.render.html.report import page_lines

    _show(session, page_lines, brief=False)


def stats(session: Session) -> None:
    forms = [form for form in FORMS if form in session.options]
    table = next(iter(session.operands), None)
    _show(session, writer(forms, table), brief=is_brief(forms, table))


def _show(session: Session, as_lines: Callable[[Figures], Iterable[str]], *, brief: bool) -> None:
    figures = session.service.figures(read_period(session.options.get("period")), brief=brief)
    if session.on_wire:
        as_lines = writer(["json"], None)
    sys.stdout.writelines(f"{session.redact_paths(line)}\n" for line in as_lines(figures))
