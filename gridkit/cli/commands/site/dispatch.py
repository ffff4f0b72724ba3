"""gk-dispatch: broker, start and collect workunits."""

from __future__ import annotations

from gridkit.base.units import parse_duration
from gridkit.cli.arguments import Parser
from gridkit.cli.background import continue_in_child

DEFAULT_HORIZON = 300


def main(argv: list[str]) -> int:
    parser = Parser("gk-dispatch", "Broker, start and collect workunits.")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--once", action="store_true", help="make one pass, as from cron")
    mode.add_argument("--drain", action="store_true", help="return when nothing can progress")
    parser.add_argument(
        "--horizon",
        metavar="TIME",
        type=parse_duration,
        help="with --once, the time to the next pass (5m)",
    )
    options = parser.parse_args(argv)
    if options.horizon is not None and not options.once:
        parser.error("--horizon goes with --once")
    continue_in_child()
    # Only now, or the child would have to copy most of the memory that importing has filled.
    from gridkit.cli.commands.site.dispatching import dispatch

    horizon = DEFAULT_HORIZON if options.horizon is None else options.horizon
    return dispatch(once=options.once, drain=options.drain, horizon=horizon)
