"""The verbs that give a scientist their own figures: report and stats."""

from __future__ import annotations

import sys

from gridkit.render.stats import FORMS, is_brief, read_period, usage_dates, writer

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
    as_lines = writer(forms, table, session.options.get("by"))
    dates = usage_dates(table, session.options)
    _show(session, as_lines, brief=is_brief(forms, table), dates=dates)


def _show(
    session: Session,
    as_lines: Callable[[Figures], Iterable[str]],
    *,
    brief: bool,
    dates: tuple[str, str] | None = None,
) -> None:
    period = read_period(session.options.get("period"))
    figures = session.service.figures(period, brief=brief, dates=dates)
    if session.on_wire:
        as_lines = writer(["json"], None)
    sys.stdout.writelines(f"{session.redact_paths(line)}\n" for line in as_lines(figures))
