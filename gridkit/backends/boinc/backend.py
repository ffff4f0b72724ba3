"""The back end for a BOINC project: its options, and when to look. See gridkit-boinc(7).

What is done at each look is in boinc_work, which is imported only for a CE of this kind.
"""

from __future__ import annotations

import os
import re
import time

from gridkit.backends.interface import GONE, RUNNING, UNKNOWN, Backend, Option, Pace
from gridkit.base.errors import BadInput, TryLater, printable
from gridkit.base.files import make_folder, read_file, remove_file, write_atomically
from gridkit.base.units import parse_count, parse_duration, parse_size
from gridkit.base.unix.locks import is_locked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from gridkit.backends.interface import BackendPaths, Launch, Needs
    from gridkit.bundle.folder import BundleFolder

_MAPPING = re.compile(r"([\w.-]+/[\w.-]+)=(\w[\w.-]{0,99})", re.ASCII)
_LEAST_REST, _MOST_REST = 1.0, 60.0  # seconds between two looks at the database
_APPS_LAST = 60.0


def _count(text: str) -> int:
    return parse_count(text, 9999)


def _mapping(text: str) -> tuple[str, str]:
    if not (found := _MAPPING.fullmatch(text)):
        raise ValueError(f"{printable(text)!r} is not of the form SUBPROJECT/APP=BOINC_APP")
    return found[1], found[2]


def _option(name: str, metavar: str, convert: Callable[[str], object], meaning: str) -> Option:
    return Option(name=name, metavar=metavar, convert=convert, help=meaning, repeated=name == "app")


def _limits(options: Mapping[str, Any]) -> dict[str, int]:
    """create_work's own defaults allow no second try."""
    quorum = options.get("quorum", min(2, options.get("replication", 2)))
    replication = options.get("replication", quorum)
    total = options.get("max_total", max(10, 3 * replication))
    return {
        "min_quorum": quorum,
        "target_nresults": replication,
        "max_error_results": options.get("max_errors", min(total, 3)),
        "max_success_results": options.get("max_successes", min(total, replication + 4)),
        "max_total_results": total,
        "delay_bound": options.get("deadline", 7 * 86400),
    }


class _Pacing:
    """Keeps the looks at the database to a twentieth of the time."""

    def __init__(self) -> None:
        self.due_at = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self.due_at

    def rest(self, began: float) -> None:
        now = time.monotonic()
        self.due_at = now + min(max(_LEAST_REST, 20 * (now - began)), _MOST_REST)

    def hurry(self) -> None:
        self.due_at = 0.0


class BoincBackend(Backend):
    RETIRES_LOCAL = True
    READS_TASKS = True
    COUNTS_WHEN_POLLED = True
    OPTIONS = (
        _option("project", "DIR", os.path.realpath, "the project's folder"),
        _option(
            "app", "SUBPROJECT/APP=BOINC_APP", _mapping, "the project's app that stands for it"
        ),
        _option("quorum", "N", _count, "copies that must agree (2)"),
        _option("replication", "N", _count, "copies sent at first (the quorum)"),
        _option("deadline", "TIME", parse_duration, "for a volunteer to return a copy (7d)"),
        _option("max_errors", "N", _count, "copies that may fail (3)"),
        _option("max_successes", "N", _count, "copies that may succeed and not agree (6)"),
        _option("max_total", "N", _count, "copies in all (10)"),
        _option("max_output", "SIZE", parse_size, "of each output file (100M)"),
    )

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        from gridkit.backends.boinc.work import Work

        super().__init__(paths, options)
        self._limits = _limits(options)
        self._counting, self._polling, self._unstaging = _Pacing(), _Pacing(), _Pacing()
        self._work = Work(paths, options, self._limits, self._counting.hurry)
        # What stopped the last poll, if anything: under cron, the next process must tell of it.
        self._obstacle = f"{paths.folder}/obstacle"
        self._unsent: dict[str, int] = {}
        self._counted_after: bytes | None = None
        self._apps_read_at = -_APPS_LAST
        self._trouble = ""  # with the database

    @classmethod
    def set_up(cls, paths: BackendPaths, options: dict[str, Any]) -> None:
        from gridkit.backends.boinc.project import Project

        if "project" not in options or "app" not in options:
            raise BadInput("a BOINC CE needs --project DIR and --app SUBPROJECT/APP=BOINC_APP")
        if "wall_limit" in options:
            raise BadInput("BOINC cannot keep to a --wall-limit; see --deadline")
        quorum, replication, errors, successes, total, deadline = _limits(options).values()
        if not quorum <= replication <= successes <= total or errors > total:
            raise BadInput(
                f"--quorum {quorum}, --replication {replication}, --max-successes {successes} and "
                f"--max-total {total} must not decrease, nor --max-errors {errors} exceed the last"
            )
        if not 0 < deadline <= 365 * 86400 or options.get("max_output") == 0:
            raise BadInput("--deadline goes from 1s to 365d, and --max-output must be above 0")
        project = Project(options["project"])
        project.check(dict(options["app"]).values())
        inboxes = os.path.dirname(project.inbox(paths.site, ""))
        if os.path.exists(f"{paths.folder}/making") and not os.path.isdir(inboxes):
            raise BadInput("this CE has worked for another project; add a CE for this one")
        project.share_folder(inboxes)

    @property
    def slots(self) -> int:
        return int(self.options.get("slots", 1000))

    def pace(self) -> Pace:
        return Pace(serial=False, largest=1000, replans=False)

    def describe(self, *, idle: bool = False) -> dict[str, object]:
        return {"GlueCEInfoLRMSType": "boinc"}

    def refusal(self, needs: Needs) -> str:
        return self._work.refusal(needs)

    def observe(self) -> str:
        stamp, apps = read_file(self._work.making), set(self._work.mapped.values())
        if self._counting.is_due() or (stamp != self._counted_after and not self._trouble):
            began, busy = time.monotonic(), is_locked(self._work.making)
            try:
                if self._trouble or began > self._apps_read_at + _APPS_LAST:
                    self._work.read_apps()
                    self._apps_read_at = began
                self._unsent, self._trouble = self._work.unsent(), ""
            except (TryLater, OSError) as fault:
                self._trouble = str(fault)
            self._counted_after = None if busy else stamp
            self._counting.rest(began)
        missing = (f"the BOINC project has no app {name}" for name in apps - self._unsent.keys())
        return self._trouble or read_file(self._obstacle).decode() or next(missing, "")

    def intake(self, subproject: str, least: int, most: int) -> int:
        if (
            self._trouble
            or read_file(self._obstacle)
            or self._counted_after != read_file(self._work.making)
        ):
            return 0
        apps = {app for key, app in self._work.mapped.items() if key.startswith(f"{subproject}/")}
        unsent = sum(self._unsent.get(app, most) for app in apps)
        room = (most - unsent) // self._limits["target_nresults"]
        return max(room, int(not unsent)) if unsent < least else 0

    def submit(self, launches: Sequence[Launch]) -> None:
        for each in launches:
            self._work.take_on(each)
            try:
                self._work.advance(each.folder, {})
            except TryLater as fault:
                self._trouble = str(fault)  # `poll` takes it up

    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        if not self._polling.is_due():
            state = UNKNOWN if self._trouble else RUNNING
            return [state if self._work.has(each) else GONE for each in bundles]
        began, live = time.monotonic(), None
        try:
            if not self._trouble and not is_locked(self._work.making):
                live = self._work.live()
        except (TryLater, OSError) as fault:
            self._trouble = str(fault)
        self._polling.rest(began)
        states, obstacle = [], ""
        for bundle in bundles:
            try:
                states.append(self._work.advance(bundle, live))
            except (TryLater, OSError) as fault:  # the other CEs must still be collected
                obstacle, live = printable(str(fault)), None
                states.append(UNKNOWN)
        if obstacle:
            make_folder(self.paths.folder)
            write_atomically(self._obstacle, obstacle.encode(), durable=False)
        else:
            remove_file(self._obstacle)
        return states

    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        for bundle in bundles:
            bundle.recall()

    def discard(self, bundle: BundleFolder) -> None:
        self._work.discard(bundle)
        super().discard(bundle)

    def staged_jobs(self) -> list[str]:
        return [] if self._trouble else self._work.staged_jobs()

    def unstage(self, job_id: str) -> None:
        try:
            self._work.remove_inputs(job_id)
            began = time.monotonic()
            if self._unstaging.is_due() and not self._work.remove_templates(job_id):
                self._unstaging.rest(began)
        except TryLater as fault:
            self._trouble = str(fault)


BACKEND = BoincBackend
