"""The work that a CE has in a BOINC project, from a new bundle to its last report.

A bundle becomes a batch of BOINC workunits, which end in any order. Its ledger is on disk before
the first of them exists and fixes their names, so the database can always say which are missing.
gk-boinc-hook leaves each one's ending in an inbox before BOINC counts it as assimilated. So the
database is read first and the inbox second, and a workunit that is in neither is really gone.
"""

from __future__ import annotations

import json
import os

from gridkit.backends.boinc.creation import Batch
from gridkit.backends.boinc.ledger import Ledger, ledger_path, load, publish, release_report, save
from gridkit.backends.boinc.order import Order, Unfit
from gridkit.backends.boinc.project import ENDING, Ending, Project, ProjectFault, area, prefix_of
from gridkit.backends.boinc.results import CANCELLED_BIT, fault, take_endings, tasks_of
from gridkit.backends.boinc.templates import App
from gridkit.backends.interface import GONE, RUNNING, UNKNOWN
from gridkit.base.files import list_folder, make_folder, remove_tree, sync_all
from gridkit.base.unix.locks import Lock
from gridkit.bundle import records
from gridkit.bundle.records import Report, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from gridkit.backends.boinc.project import Workunit
    from gridkit.backends.interface import BackendPaths, Launch, Needs
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Outcome


class Work:
    """Its methods raise ProjectFault if the database or a tool fails."""

    def __init__(
        self,
        paths: BackendPaths,
        options: Mapping[str, Any],
        limits: Mapping[str, int],
        on_report: Callable[[], None],
    ) -> None:
        self.mapped: dict[str, str] = dict(options["app"])
        # Whoever makes workunits holds this lock, tools that outlive a dispatcher included.
        # Its content changes each time, which tells all dispatchers that their counts are stale.
        self.making = f"{paths.folder}/making"
        self._paths = paths
        self._options = options
        self._limits = limits
        self._on_report = on_report
        self._project = Project(options["project"])
        self._jobs = f"{self._project.root}/{area(paths.site)}/jobs"
        self._apps: dict[str, App] = {}

    def read_apps(self) -> None:
        """The project's settings are read again too."""
        self._project = Project(self._project.root)
        self._apps = {name: App(self._project, name) for name in set(self.mapped.values())}

    def unsent(self) -> dict[str, int]:
        return self._project.unsent(set(self.mapped.values()))

    def live(self) -> dict[str, Workunit]:
        """The site's workunits that are not assimilated yet."""
        return self._project.workunits(prefix_of(self._paths.site))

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

    def take_on(self, launch: Launch) -> None:
        """Create a bundle's folder and its ledger. `advance` then makes its workunits."""
        bundle, manifest = launch.folder, launch.manifest
        bundle.create(manifest)
        # Volunteers keep work for days, so this bundle must outlive a power cut.
        written = [f"{bundle.path}/{name}" for name in os.listdir(bundle.path)]
        sync_all([*written, self._paths.bundles])
        ledger = Ledger(
            job_id=launch.needs.job_id,
            batch=os.urandom(6).hex(),
            subproject=launch.needs.subproject,
            memory=launch.needs.memory,
            open=[task["index"] for task in manifest.tasks],
        )
        save(bundle, ledger)

    def has(self, bundle: BundleFolder) -> bool:
        return os.path.exists(ledger_path(bundle))

    def advance(self, bundle: BundleFolder, live: Mapping[str, Workunit] | None) -> str:
        """Do all that is due for a bundle. `live` is None if the database cannot be asked."""
        ledger = load(bundle)
        if ledger is None:
            return GONE
        release_report(bundle, ledger)
        prefix = prefix_of(self._paths.site, ledger.job_id, ledger.batch)
        inbox = self._project.inbox(self._paths.site, ledger.batch)
        stopping = bundle.is_recalled() or bool(self._options.get("closed"))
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
                if stopping and ending.error_mask & CANCELLED_BIT:  # by a dispatcher that then died
                    report.returned.append(index)
                else:
                    endings[index] = ending
            elif live is None:
                continue
            elif not unit and stopping:
                report.returned.append(index)
            elif not unit:
                cause = "BOINC has dropped it, or assimilated it without gk-boinc-hook"
                report.outcomes.append(faults.get(index) or fault(index, records.DEEP, cause))
            elif stopping and not unit.sent:
                unwanted.append(unit.id)
                report.returned.append(index)
            elif cancelled:
                unwanted.append(unit.id)
                report.outcomes.append(fault(index, records.CANCELLED, "cancelled"))
            elif unit.sent:
                running.append(index)
        self._project.cancel(unwanted)
        if endings:
            report.outcomes += take_endings(bundle, inbox, endings)
        if report.outcomes or report.returned:
            publish(bundle, ledger, report)
            self._on_report()
        elif ledger.made != was_made:
            save(bundle, ledger)
        for name in arrived.difference(map(str, ledger.open)):
            if name.isdecimal():
                remove_tree(f"{inbox}/{name}")
        if live is None:
            running = sorted(set(bundle.running() or ()).intersection(ledger.open))
        bundle.set_running(running, ledger.outcomes)
        return GONE if not ledger.open else UNKNOWN if live is None else RUNNING

    def discard(self, bundle: BundleFolder) -> None:
        if ledger := load(bundle):
            inbox = self._project.inbox(self._paths.site, ledger.batch)
            if os.path.exists(inbox):  # in one step, since the hook may be writing there
                os.rename(inbox, f"{inbox}.closed")
            remove_tree(f"{inbox}.closed")

    def staged_jobs(self) -> list[str]:
        return list_folder(self._jobs)

    def remove_inputs(self, job_id: str) -> None:
        folder, prefix = f"{self._jobs}/{job_id}", prefix_of(self._paths.site, job_id)
        for name in list_folder(folder):
            if name.startswith(prefix):
                self._project.unstage(name)
                os.unlink(f"{folder}/{name}")

    def remove_templates(self, job_id: str) -> bool:
        """Returns False if it is too soon."""
        # A transitioner that has yet to see a cancel exits if an output template is gone.
        if self._project.is_undecided(prefix_of(self._paths.site, job_id)):
            return False
        remove_tree(f"{self._jobs}/{job_id}")
        return True

    def _app_name(self, subproject: str, app: str) -> str:
        if not app:
            raise Unfit("BOINC runs only its project's apps, and no executable of a job's own")
        if f"{subproject}/{app}" not in self.mapped:
            raise Unfit(f"it has no BOINC app for {subproject}/{app}")
        return self.mapped[f"{subproject}/{app}"]

    def _make(
        self, bundle: BundleFolder, ledger: Ledger, inbox: str, *, stopping: bool
    ) -> tuple[Mapping[str, Workunit], Mapping[int, Outcome]]:
        """Make the workunits that do not exist. Returns those that do, and why others do not."""
        make_folder(self._paths.folder)
        lock = Lock(self.making)
        if not lock.acquire(wait=False):
            raise ProjectFault("a tool that an earlier dispatcher started is still running")
        try:
            os.pwrite(lock.fileno(), os.urandom(8), 0)
            manifest = bundle.manifest()
            batch = Batch(self._project, self._paths.site, ledger.job_id, ledger.batch, manifest)
            live = batch.look_up()
            wanted = {index for index in ledger.open if f"{batch.prefix}{index}" not in live}
            wanted -= {int(name) for name in list_folder(inbox) if name.isdecimal()}
            missing = [task for task in tasks_of(manifest).values() if task.index in wanted]
            batch.unstage(missing)  # what an earlier try has staged may be cut short
            if stopping or not missing:
                return live, {}
            self._project.share_folder(inbox)
            faults = self._prepare(batch, missing, ledger)
            live, complaint = batch.make(self._limits, lock.fileno())
            missing = [task for task in missing if f"{batch.prefix}{task.index}" not in live]
            batch.unstage(missing)
            for index in {task.index for task in missing} - faults.keys():
                faults[index] = fault(index, records.SHALLOW, "BOINC did not create it", complaint)
            return live, faults
        finally:
            os.pwrite(lock.fileno(), os.urandom(8), 0)
            lock.release()

    def _prepare(self, batch: Batch, tasks: list[Task], ledger: Ledger) -> dict[int, Outcome]:
        """Returns the faults of those that cannot be made."""
        faults, most_bytes = {}, self._options.get("max_output", 100 << 20)
        for task in tasks:
            try:
                name = self._app_name(ledger.subproject, task.app)
                if name not in self._apps:
                    self._apps[name] = App(self._project, name)
                batch.add(task, self._apps[name], ledger.memory, most_bytes)
            except Unfit as unfit:
                faults[task.index] = fault(task.index, unfit.verdict, str(unfit))
        return faults
