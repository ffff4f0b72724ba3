"""What gk-report and gk-stats share: whose figures, of what period, and where they go."""

from __future__ import annotations

import os
import sys

from gridkit.base.errors import BadInput
from gridkit.base.files import write_atomically
from gridkit.cli.brokers import Brokers, add_broker_option
from gridkit.render.stats import read_period

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Iterable

    from gridkit.base.answers import Figures
    from gridkit.cli.arguments import Parser
    from gridkit.client.service import JobService


def add_figure_options(parser: Parser) -> None:
    parser.add_argument("--output", metavar="FILE", help="replace this file, in one step")
    parser.add_argument("--period", metavar="TIME", help="how far back to look, up to 30d (1d)")
    parser.add_argument("--scientist", metavar="NICK", help="only what this scientist may see")
    add_broker_option(parser)


def publish(
    options: Namespace,
    as_lines: Callable[[Figures], Iterable[str]],
    *,
    brief: bool,
    dates: tuple[str, str] | None = None,
) -> int:
    brokers = Brokers(options.broker, nick=options.scientist)
    period = read_period(options.period)
    figures = _gather(
        brokers, options.scientist, lambda of: of.figures(period, brief=brief, dates=dates)
    )
    content = "".join(f"{line}\n" for line in as_lines(figures))
    if options.output in (None, "-"):
        sys.stdout.write(content)
    elif not brokers.exit_status:  # whoever reads the file would take a part for the whole
        _replace(options.output, content.encode())
    return brokers.exit_status


def _gather(
    brokers: Brokers, scientist: str | None, ask: Callable[[JobService], Figures]
) -> Figures:
    if len(brokers.addresses) > 1:
        from gridkit.client.combining import combined_figures

        return combined_figures(brokers.from_each(lambda at: ask(brokers.remote(at))))
    if brokers.is_local and scientist is not None:
        return ask(brokers.local().seen_by(scientist))
    return ask(brokers.service(brokers.addresses[0]))


def _replace(path: str, data: bytes) -> None:
    """Replace a file atomically, following links and keeping its permissions."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise BadInput(f"{path} is not a plain file")
    target = os.path.realpath(path)
    try:
        if os.path.exists(target):
            os.umask(0)
            write_atomically(target, data, mode=os.stat(target).st_mode & 0o777)
        else:
            write_atomically(target, data)
    except OSError as error:
        error.filename = path  # not the temporary file's name
        raise
