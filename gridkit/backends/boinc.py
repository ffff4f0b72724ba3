"""The back end for a BOINC project. See gridkit-boinc(7).

A bundle becomes a batch of BOINC workunits, which end in any order. Its ledger is on disk before
the first of them exists and fixes their names, so the database can always say which are missing.
gk-boinc-hook leaves each one's ending in an inbox before BOINC counts it as assimilated. So the
database is read first and the inbox second, and a workunit that is in neither is really gone.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import time

from gridkit.backends.boinc_project import (
    ENDING,
    WISHES,
    App,
    Batch,
    Ending,
    Order,
    Project,
    ProjectFault,
    Unfit,
    Workunit,
    area,
    matching,
    prefix_of,
)
from gridkit.backends.interface import GONE, RUNNING, UNKNOWN, Backend, Option, Pace
from gridkit.base.errors import BadInput, printable
from gridkit.base.files import (
    list_folder,
    make_folder,
    remove_file,
    remove_tree,
    sync_all,
    write_atomically,
)
from gridkit.base.locks import Lock, is_locked
from gridkit.base.processes import describe_exit
from gridkit.base.record import Record
from gridkit.base.units import parse_duration, parse_size
from gridkit.bundle import records
from gridkit.bundle.folder import as_detail, encode_report
from gridkit.bundle.records import STREAMS, Outcome, Report, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from gridkit.backends.interface import Launch, Needs, Place
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest

_MAPPING = re.compile(r"([\w.-]+/[\w.-]+)=(\w[\w.-]{0,99})", re.ASCII)
_LEAST_REST, _MOST_REST = 1.0, 60.0  # seconds between two looks at the database
_APPS_LAST = 60.0

_CANCELLED = 16
_TOO_MANY_ERRORS = 2
_CAUSES = {
    _CANCELLED: "cancelled in the BOINC project",
    1: "BOINC could not send it to any host",
    _TOO_MANY_ERRORS: "too many of its BOINC copies failed",
    4: "its BOINC copies did not agree",
    8: "too many of its BOINC copies failed or came back late",
}
_OWN_STATUSES = (*range(1, 192), 195)  # the rest are the client's; 195 is BOINC's wrapper's


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,3}", text, re.ASCII):
        raise ValueError(f"{printable(text)!r} is not a whole number from 1 to 9999")
    return int(text)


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


class _Ledger(Record):
    """What is remembered of a bundle."""

    job_id: str
    batch: str  # random, since a restored site uses its bundles' numbers again
    subproject: str
    memory: int
    open: list[int]  # the indexes not yet reported
    made: bool = False  # each of those is in the database, or has been
    outcomes: int = 0
    reports: int = 0


class _Pacing:
    """Keeps the looks at the database to a twentieth of the time."""

    def __init__(self) -> None:
        self.due_at = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self.due_at

    def rest(self, began: float) -> None:
        now = time.monotonic()
        self.due_at = now + min(max(_LEAST_REST, 20 * (now - began)), _MOST_REST)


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

    def __init__(self, place: Place, options: Mapping[str, Any]) -> None:
        super().__init__(place, options)
        self._project = Project(options["project"])
        self._mapped: dict[str, str] = dict(options["app"])
        self._limits = _limits(options)
        self._jobs = f"{self._project.root}/{area(place.site)}/jobs"
        # Whoever makes workunits holds this lock, tools that outlive a dispatcher included.
        # Its content changes each time, which tells all dispatchers that their counts are stale.
        self._making = f"{place.folder}/making"
        # What stopped the last poll, if anything: under cron, the next process must tell of it.
        self._obstacle = f"{place.folder}/obstacle"
        self._apps: dict[str, App] = {}
        self._unsent: dict[str, int] = {}
        self._counted_after: bytes | None = None
        self._apps_read_at = -_APPS_LAST
        self._trouble = ""  # with the database
        self._counting, self._polling, self._unstaging = _Pacing(), _Pacing(), _Pacing()

    @classmethod
    def set_up(cls, place: Place, options: dict[str, Any]) -> None:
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
        inboxes = os.path.dirname(project.inbox(place.site, ""))
        if os.path.exists(f"{place.folder}/making") and not os.path.isdir(inboxes):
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
        for what, asked in (
            ("a Prologue", needs.prologue),
            ("an Epilogue", needs.epilogue),
            ("an Environment", needs.environment),
            ("more than one core", needs.cpus > 1),
        ):
            if asked:
                return f"BOINC cannot give a workunit {what}"
        if needs.scripted and not needs.task:
            return ""
        try:
            name = self._app_name(
                needs.subproject, needs.task.get("app", "") if needs.task else needs.app
            )
            if needs.task and name in self._apps:  # if it is not, the CE takes nothing just now
                Order(Task(**needs.task), needs.input_folder, self._apps[name])
        except Unfit as unfit:
            return str(unfit)
        return ""

    def observe(self) -> str:
        stamp, apps = _read(self._making), set(self._mapped.values())
        if self._counting.is_due() or (stamp != self._counted_after and not self._trouble):
            began, busy = time.monotonic(), is_locked(self._making)
            try:
                if self._trouble or began > self._apps_read_at + _APPS_LAST:
                    self._project = Project(self._project.root)
                    self._apps = {name: App(self._project, name) for name in apps}
                    self._apps_read_at = began
                self._unsent, self._trouble = self._project.unsent(apps), ""
            except (ProjectFault, OSError) as fault:
                self._trouble = str(fault)
            self._counted_after = None if busy else stamp
            self._counting.rest(began)
        missing = (f"the BOINC project has no app {name}" for name in apps - self._unsent.keys())
        return self._trouble or _read(self._obstacle).decode() or next(missing, "")

    def intake(self, subproject: str, least: int, most: int) -> int:
        if self._trouble or _read(self._obstacle) or self._counted_after != _read(self._making):
            return 0
        apps = {app for key, app in self._mapped.items() if key.startswith(f"{subproject}/")}
        unsent = sum(self._unsent.get(app, most) for app in apps)
        room = (most - unsent) // self._limits["target_nresults"]
        return max(room, int(not unsent)) if unsent < least else 0

    def submit(self, launches: Sequence[Launch]) -> None:
        for each in launches:
            bundle, manifest = each.folder, each.manifest
            bundle.create(manifest)
            # Volunteers keep work for days, so this bundle must outlive a power cut.
            written = [f"{bundle.path}/{name}" for name in os.listdir(bundle.path)]
            sync_all([*written, self.place.bundles])
            ledger = _Ledger(job_id=each.job_id, batch=os.urandom(6).hex())
            ledger.subproject, ledger.memory = each.needs.subproject, each.needs.memory
            ledger.open = [task["index"] for task in manifest.tasks]
            _save(bundle, ledger)
            try:
                self._advance(bundle, {})
            except ProjectFault as fault:
                self._trouble = str(fault)  # `poll` takes it up

    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        if not self._polling.is_due():
            state = UNKNOWN if self._trouble else RUNNING
            return [state if os.path.exists(_ledger_of(each)) else GONE for each in bundles]
        began, live = time.monotonic(), None
        try:
            if not self._trouble and not is_locked(self._making):
                live = self._project.workunits(prefix_of(self.place.site))
        except (ProjectFault, OSError) as fault:
            self._trouble = str(fault)
        self._polling.rest(began)
        states, obstacle = [], ""
        for bundle in bundles:
            try:
                states.append(self._advance(bundle, live))
            except (ProjectFault, OSError) as fault:  # the other CEs must still be collected
                obstacle, live = printable(str(fault)), None
                states.append(UNKNOWN)
        if obstacle:
            make_folder(self.place.folder)
            write_atomically(self._obstacle, obstacle.encode(), durable=False)
        else:
            remove_file(self._obstacle)
        return states

    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        for bundle in bundles:
            bundle.recall()

    def discard(self, bundle: BundleFolder) -> None:
        if ledger := _load(bundle):
            inbox = self._project.inbox(self.place.site, ledger.batch)
            if os.path.exists(inbox):  # in one step, since the hook may be writing there
                os.rename(inbox, f"{inbox}.closed")
            remove_tree(f"{inbox}.closed")
        super().discard(bundle)

    def staged_jobs(self) -> list[str]:
        return [] if self._trouble else list_folder(self._jobs)

    def unstage(self, job_id: str) -> None:
        folder, prefix = f"{self._jobs}/{job_id}", prefix_of(self.place.site, job_id)
        try:
            for name in list_folder(folder):
                if name.startswith(prefix):
                    self._project.unstage(name)
                    os.unlink(f"{folder}/{name}")
            # A transitioner that has yet to see a cancel exits if an output template is gone.
            if self._unstaging.is_due():
                began = time.monotonic()
                if self._project.is_undecided(prefix):
                    self._unstaging.rest(began)
                else:
                    remove_tree(folder)
        except ProjectFault as fault:
            self._trouble = str(fault)

    def _app_name(self, subproject: str, app: str) -> str:
        if not app:
            raise Unfit("BOINC runs only its project's apps, and no executable of a job's own")
        if f"{subproject}/{app}" not in self._mapped:
            raise Unfit(f"it has no BOINC app for {subproject}/{app}")
        return self._mapped[f"{subproject}/{app}"]

    def _advance(self, bundle: BundleFolder, live: Mapping[str, Workunit] | None) -> str:
        """Do all that is due for a bundle. `live` is None if the database cannot be asked."""
        ledger = _load(bundle)
        if ledger is None:
            return GONE
        _release_report(bundle, ledger)
        prefix = prefix_of(self.place.site, ledger.job_id, ledger.batch)
        inbox = self._project.inbox(self.place.site, ledger.batch)
        stopping = bundle.is_recalled() or bool(self.options.get("closed"))
        cancelled, was_made = bundle.is_cancelled(), ledger.made
        faults: Mapping[int, Outcome] = {}
        if live is not None and not ledger.made:
            live, faults = self._make(bundle, ledger, inbox, stopping=stopping)
            ledger.made = True
        arrived = set(list_folder(inbox))
        endings, report, unwanted, running = {}, Report(outcomes=[], returned=[]), [], []
        for index in ledger.open:
            unit = live.get(f"{prefix}{index}") if live else None
            if str(index) in arrived:
                with open(f"{inbox}/{index}/{ENDING}", "rb") as file:
                    ending = Ending(**json.load(file))
                if stopping and ending.error_mask & _CANCELLED:  # by a dispatcher that then died
                    report.returned.append(index)
                else:
                    endings[index] = ending
            elif live is None:
                continue
            elif not unit and stopping:
                report.returned.append(index)
            elif not unit:
                cause = "BOINC has dropped it, or assimilated it without gk-boinc-hook"
                report.outcomes.append(faults.get(index) or _fault(index, records.DEEP, cause))
            elif stopping and not unit.sent:
                unwanted.append(unit.id)
                report.returned.append(index)
            elif cancelled:
                unwanted.append(unit.id)
                report.outcomes.append(_fault(index, records.CANCELLED, "cancelled"))
            elif unit.sent:
                running.append(index)
        self._project.cancel(unwanted)
        if endings:
            report.outcomes += _take_endings(bundle, inbox, endings)
        if report.outcomes or report.returned:
            _publish(bundle, ledger, report)
            self._counting.due_at = 0
        elif ledger.made != was_made:
            _save(bundle, ledger)
        for name in arrived.difference(map(str, ledger.open)):
            if name.isdecimal():
                remove_tree(f"{inbox}/{name}")
        if live is None:
            running = sorted(set(bundle.running() or ()).intersection(ledger.open))
        bundle.set_running(running, ledger.outcomes)
        return GONE if not ledger.open else UNKNOWN if live is None else RUNNING

    def _make(
        self, bundle: BundleFolder, ledger: _Ledger, inbox: str, *, stopping: bool
    ) -> tuple[Mapping[str, Workunit], Mapping[int, Outcome]]:
        """Make the workunits that do not exist. Returns those that do, and why others do not."""
        make_folder(self.place.folder)
        lock = Lock(self._making)
        if not lock.acquire(wait=False):
            raise ProjectFault("a tool that an earlier dispatcher started is still running")
        try:
            os.pwrite(lock.fileno(), os.urandom(8), 0)
            manifest = bundle.manifest()
            batch = Batch(self._project, self.place.site, ledger.job_id, ledger.batch, manifest)
            live = batch.look_up()
            wanted = {index for index in ledger.open if f"{batch.prefix}{index}" not in live}
            wanted -= {int(name) for name in list_folder(inbox) if name.isdecimal()}
            missing = [task for task in _tasks(manifest).values() if task.index in wanted]
            batch.unstage(missing)  # what an earlier try has staged may be cut short
            if stopping or not missing:
                return live, {}
            self._project.share_folder(inbox)
            faults = self._prepare(batch, missing, ledger)
            live, complaint = batch.make(self._limits, lock.fileno())
            missing = [task for task in missing if f"{batch.prefix}{task.index}" not in live]
            batch.unstage(missing)
            for index in {task.index for task in missing} - faults.keys():
                faults[index] = _fault(index, records.SHALLOW, "BOINC did not create it", complaint)
            return live, faults
        finally:
            os.pwrite(lock.fileno(), os.urandom(8), 0)
            lock.release()

    def _prepare(self, batch: Batch, tasks: list[Task], ledger: _Ledger) -> dict[int, Outcome]:
        """Returns the faults of those that cannot be made."""
        faults, most_bytes = {}, self.options.get("max_output", 100 << 20)
        for task in tasks:
            try:
                name = self._app_name(ledger.subproject, task.app)
                if name not in self._apps:
                    self._apps[name] = App(self._project, name)
                batch.add(task, self._apps[name], ledger.memory, most_bytes)
            except Unfit as unfit:
                faults[task.index] = _fault(task.index, unfit.verdict, str(unfit))
        return faults


BACKEND = BoincBackend


def _tasks(manifest: Manifest) -> dict[int, Task]:
    return {own["index"]: Task(**manifest.shared, **own) for own in manifest.tasks}


def _ledger_of(bundle: BundleFolder) -> str:
    return f"{bundle.path}/boinc.json"


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def _load(bundle: BundleFolder) -> _Ledger | None:
    text = _read(_ledger_of(bundle))
    return _Ledger(**json.loads(text)) if text else None


def _save(bundle: BundleFolder, ledger: _Ledger) -> None:
    write_atomically(_ledger_of(bundle), json.dumps(vars(ledger)).encode())


def _publish(bundle: BundleFolder, ledger: _Ledger, report: Report) -> None:
    """Saving the ledger is the commit: a crash before it loses no ending, nor one after it."""
    reported = {*report.returned, *(each.index for each in report.outcomes)}
    ledger.open = [index for index in ledger.open if index not in reported]
    ledger.outcomes += len(report.outcomes)
    ledger.reports += 1
    write_atomically(f"{bundle.path}/next-report.{ledger.reports}", encode_report(report))
    _save(bundle, ledger)
    _release_report(bundle, ledger)


def _release_report(bundle: BundleFolder, ledger: _Ledger) -> None:
    if os.path.exists(prepared := f"{bundle.path}/next-report.{ledger.reports}"):
        os.rename(prepared, bundle.report_path(ledger.reports))


def _fault(index: int, verdict: str, cause: str, detail: str = "") -> Outcome:
    outcome = Outcome(index=index, started=time.time(), seconds=0, status=None, verdict=verdict)
    outcome.cause, outcome.detail = as_detail(cause), as_detail(detail)
    return outcome


def _take_endings(bundle: BundleFolder, inbox: str, endings: Mapping[int, Ending]) -> list[Outcome]:
    """Put their files among the bundle's results, and on disk, since the inbox's copies go next."""
    tasks = _tasks(bundle.manifest())
    outcomes, written = [], [bundle.results]
    for index, ending in endings.items():
        outcome, results = _outcome(index, ending), f"{bundle.results}/{index}"
        kept, missing = _chosen_files(tasks[index], ending, f"{inbox}/{index}")
        if outcome.verdict == records.DONE and missing:
            outcome.cause, outcome.detail = "output missing", as_detail(", ".join(missing))
        for wish in WISHES if tasks[index].in_waves else ():
            if f".{wish}" in ending.files:
                outcome.wish = wish
        remove_tree(results)
        if kept:
            os.mkdir(results)
            written += [results, *(f"{results}/{name}" for name in kept)]
        for name, source in kept.items():
            shutil.copyfile(source, f"{results}/{name}")
        outcomes.append(outcome)
    sync_all(written)
    return outcomes


def _chosen_files(task: Task, ending: Ending, folder: str) -> tuple[dict[str, str], list[str]]:
    """The source of each result, by its name, and the entries of OutputSandbox that gave none."""
    files = {name: f"{folder}/{kept_as}" for name, kept_as in ending.files.items()}
    kept, missing = {}, []
    for stream, name in zip(STREAMS, (task.stdout, task.stderr)):
        source = files.pop(stream, None)
        if name != os.devnull and (source := files.get(name, source)):
            if name and name not in STREAMS:
                files[name] = source
            if os.path.getsize(source):
                kept[stream] = source
    for pattern in task.outputs:
        names = matching(pattern, files)
        if not names and pattern not in (*STREAMS, "*"):
            missing.append(pattern)
        for name in names:
            base = free = os.path.basename(name)
            number = 1
            while kept.get(free, files[name]) != files[name] or free in STREAMS:
                number += 1
                free = f"{base}.{number}"
            kept[free] = files[name]
    return kept, missing


def _outcome(index: int, ending: Ending) -> Outcome:
    now, mask = time.time(), ending.error_mask
    outcome = Outcome(index=index, started=min(ending.started or now, now))
    outcome.seconds = min(max(0, ending.seconds), 1e8)  # it is the volunteer's word
    if not mask:
        return outcome
    outcome.detail = as_detail(ending.detail)
    if mask & _TOO_MANY_ERRORS and not mask & _CANCELLED and ending.status in _OWN_STATUSES:
        outcome.verdict, outcome.status = records.FAILED, ending.status
        outcome.cause = describe_exit(ending.status)
    else:
        outcome.verdict, outcome.status = records.LOST if mask & _CANCELLED else records.DEEP, None
        causes = (cause for bit, cause in _CAUSES.items() if mask & bit)
        outcome.cause = next(causes, f"BOINC gave up on it, with error mask {mask}")
    return outcome
