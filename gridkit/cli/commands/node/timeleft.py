"""gk-timeleft: how long this job may still run."""

from __future__ import annotations

import os

from gridkit.base.errors import EXIT_NO, EXIT_OK, EXIT_TRY_LATER
from gridkit.base.units import parse_duration
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say
from gridkit.node.features.batch_clock import are_the_jobs_own, ask_end
from gridkit.node.features.timeleft import FOR_EVER, WALL, TimeLeft


def main(argv: list[str]) -> int:
    parser = Parser("gk-timeleft", "Print the seconds left to this job, unlimited, or unknown.")
    add = parser.add_argument
    add("--hs06", action="store_true", help="in HS06-seconds, over all the job's cores")
    add("--json", action="store_true", help="print one object with all that is known")
    add(
        "--need",
        metavar="TIME",
        type=parse_duration,
        help="answer by exit status whether so much is left",
    )
    options = parser.parse_args(argv)
    left = TimeLeft(os.environ)
    _follow_batch_system(left)
    amount, doubt = left.seconds(), left.doubt
    if options.json:
        _print_json(left)
    if options.hs06 and amount < FOR_EVER:
        if score := left.score_per_core():
            amount *= score * left.cores
        else:
            amount, doubt = amount and FOR_EVER, doubt or "this node's score is not known"
    if options.need is not None and amount < options.need:
        return EXIT_NO  # an unknown limit could only shorten the time
    if options.need is None and not options.json:
        print("unknown" if doubt else "unlimited" if amount == FOR_EVER else int(amount))
    if doubt:
        say(doubt)
    return EXIT_TRY_LATER if doubt else EXIT_OK


def _follow_batch_system(left: TimeLeft) -> None:
    """Features are written when a job starts, and its limit may have moved since."""
    if WALL in left.ends and (end := ask_end(os.environ)):
        left.move_end(end if _has_only_the_jobs_limit(left) else min(end, left.ends[WALL]))


def _has_only_the_jobs_limit(left: TimeLeft) -> bool:
    """False under a workunit's deadline, or under a pilot that gives its own features."""
    if "GRIDKIT_BUNDLE" in os.environ:
        return "GRIDKIT_DEADLINE" not in os.environ
    return are_the_jobs_own(left.job, os.environ)


def _print_json(left: TimeLeft) -> None:
    import json

    amount, score = left.seconds(), left.score_per_core()
    is_limited = not left.doubt and amount < FOR_EVER
    record = {
        "state": "unknown" if left.doubt else "limited" if is_limited else "unlimited",
        "seconds": int(amount) if is_limited else None,
        "hs06_seconds": int(amount * score * left.cores) if is_limited and score else None,
        "limited_by": left.first_limit() if is_limited else None,
        "cpu_seconds": None if left.cpu_seconds is None else int(left.cpu_seconds),
        "cores": int(left.cores),
        "ends": {name: int(when) for name, when in left.ends.items()},
    }
    print(json.dumps(record))
