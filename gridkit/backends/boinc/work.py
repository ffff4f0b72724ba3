"""The agent's tasks in a BOINC project, from a new bundle to its last report.

A bundle becomes a batch of BOINC workunits, which end in any order. Its submission is on disk
before the first of them exists and fixes their names, so the database can say which are missing.
gk-boinc-hook leaves each one's ending in an inbox before BOINC counts it as assimilated. So the
database is read first and the inbox second, and a workunit that is in neither is really gone.
"""

from __future__ import annotations

import json
import os

from gridkit.backends.boinc import submission
from gridkit.backends.boinc.agent_folder import BoincAgentFolder
from gridkit.backends.boinc.backend import limits_of
from gridkit.backends.boinc.creation import Creation, Recalled
from gridkit.backends.boinc.project import ENDING, Ending, Project, ProjectFault, area, prefix_of
from gridkit.backends.boinc.results import CANCELLED_BIT, fault, take_endings, tasks_of
from gridkit.backends.boinc.spec import Unfit, app_name
from gridkit.backends.boinc.templates import App
from gridkit.base.files import list_folder, remove_file, remove_tree
from gridkit.base.record import Record
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.base.unix.wakeup import wake_all
from gridkit.bundle import records
from gridkit.bundle.records import Report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.activity import Wait
    from gridkit.backends.boinc.project import WorkunitRow
    from gridkit.backends.boinc.submission import BoincSubmission
    from gridkit.backends.interface import BackendPaths
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Outcome, Task


class Look(Record):
    """One reading of the project."""

    apps: Mapping[str, App] = {}
    unsent: Mapping[str, int] = {}
    live: Mapping[str, WorkunitRow] = {}  # the site's workunits that are not assimilated, by name
    staged: Sequence[str] = ()


class Work:
    """Serves one task. Its methods raise ProjectFault if the database or a tool fails."""

    def __init__(
        self, paths: BackendPaths, options: Mapping[str, Any], apps: Mapping[str, App], wait: Wait
    ) -> None:
        self._paths = paths
        self._options = options
        self._apps = apps
        self._project = Project(options["project"], wait)
        self._jobs = f"{self._project.root}/{area(paths.site)}/jobs"

    def look(self, *, apps: bool, workunits: bool) -> Look:
        """Count the unsent results. Read the apps anew and list the workunits, if told to."""
        project, names = self._project, set(dict(self._options["app"]).values())
        add_outputs = self._options.get("add_outputs")
        return Look(
            apps={name: App(project, name, add_outputs) for name in names} if apps else self._apps,
            unsent=project.unsent(names),
            live=project.workunits(prefix_of(self._paths.site)) if workunits else {},
            staged=sorted(list_folder(self._jobs)),
        )

    def make(self, bundle: BundleFolder) -> None:
        """Create those of a bundle's workunits that do not exist, and report any that fail."""
        # Tools inherit the bundle's lock. An earlier release's tools lock the stamp instead.
        lock = Lock(bundle.lock)
        if is_locked(BoincAgentFolder(self._paths.folder).stamp) or not lock.acquire(wait=False):
            raise ProjectFault("a tool that an earlier process started is still running")
        try:
            sent = submission.load(bundle)
            if sent and not sent.made:
                submission.release_report(bundle, sent)
                creation = Creation(self._project, self._paths.site, bundle, sent)
                report = self._create_missing(creation, bundle, sent, lock.fileno())
                creation.remove_sums(tasks_of(creation.manifest).values())
                sent.made = True
                self._publish(bundle, sent, report)
        finally:
            lock.release()

    def follow(self, bundle: BundleFolder, look: Look | None) -> None:
        """Report the workunits that have ended, and cancel those that are no longer wanted.

        `look` began after the bundle was made. Without one, only the inbox is read.
        """
        sent = submission.load(bundle)
        if sent is None:
            return
        submission.release_report(bundle, sent)
        prefix = prefix_of(self._paths.site, sent.job_id, sent.batch)
        inbox = self._project.inbox(self._paths.site, sent.batch)
        stopping, cancelled = self._is_stopping(bundle), bundle.is_cancelled()
        arrived = set(list_folder(inbox))
        endings, report, unwanted, running = {}, Report(outcomes=[], returned=[]), [], []
        for index in sent.open:
            unit = look.live.get(f"{prefix}{index}") if look else None
            if str(index) in arrived:
                with open(f"{inbox}/{index}/{ENDING}", "rb") as file:
                    ending = Ending(**json.load(file))
                if stopping and ending.error_mask & CANCELLED_BIT:  # by an agent that then died
                    report.returned.append(index)
                else:
                    endings[index] = ending
            elif look is None:
                continue
            elif not unit and stopping:
                report.returned.append(index)
            elif not unit:
                cause = "BOINC has dropped it, or assimilated it without gk-boinc-hook"
                report.outcomes.append(fault(index, records.DEEP, cause))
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
            report.outcomes += take_endings(self._project, bundle, inbox, endings)
        if report.outcomes or report.returned:
            self._publish(bundle, sent, report)
        if look is None:
            running = sorted(set(bundle.running() or ()).intersection(sent.open))
        bundle.set_running(running, sent.outcomes)
        for name in arrived.difference(map(str, sent.open)):
            if name.isdecimal():
                remove_tree(f"{inbox}/{name}")
        if not sent.open:
            if os.path.exists(inbox):  # in one step, since the hook may be writing there
                os.rename(inbox, f"{inbox}.closed")
            remove_tree(f"{inbox}.closed")
            submission.finish(bundle)
            wake_all(self._paths.wakeup_folder)

    def unstage(self, job_id: str, request: str) -> None:
        """Remove a job's shared inputs, and its templates unless it is too soon for that."""
        folder, prefix = f"{self._jobs}/{job_id}", prefix_of(self._paths.site, job_id)
        for name in list_folder(folder):
            if name.startswith(prefix):
                self._project.unstage(name)
                os.unlink(f"{folder}/{name}")
        # A transitioner that has yet to see a cancel exits if an output template is gone.
        if not self._project.is_undecided(prefix):
            remove_tree(folder)
        remove_file(request)

    def _is_stopping(self, bundle: BundleFolder) -> bool:
        return bundle.is_recalled() or bool(self._options.get("closed"))

    def _publish(self, bundle: BundleFolder, sent: BoincSubmission, report: Report) -> None:
        submission.publish(bundle, sent, report)
        wake_all(self._paths.wakeup_folder)

    def _create_missing(
        self, creation: Creation, bundle: BundleFolder, sent: BoincSubmission, lock: int
    ) -> Report:
        inbox = self._project.inbox(self._paths.site, sent.batch)
        live = creation.look_up()
        wanted = {index for index in sent.open if f"{creation.prefix}{index}" not in live}
        wanted -= {int(name) for name in list_folder(inbox) if name.isdecimal()}
        missing = [task for task in tasks_of(creation.manifest).values() if task.index in wanted]
        creation.unstage(missing)  # what an earlier try has staged may be cut short
        handed_back = Report(outcomes=[], returned=sorted(wanted))
        if self._is_stopping(bundle) or not missing:
            return handed_back
        self._project.share_folder(inbox)
        try:
            faults = self._prepare(creation, missing, sent)
        except Recalled:
            creation.remove_copies()
            return handed_back
        live, complaint = creation.make(limits_of(self._options), lock)
        missing = [task for task in missing if f"{creation.prefix}{task.index}" not in live]
        creation.unstage(missing)
        for index in {task.index for task in missing} - faults.keys():
            faults[index] = fault(index, records.SHALLOW, "BOINC did not create it", complaint)
        return Report(outcomes=list(faults.values()), returned=[])

    def _prepare(
        self, creation: Creation, tasks: list[Task], sent: BoincSubmission
    ) -> dict[int, Outcome]:
        """Copy the tasks' inputs. Returns, by index, the faults of those that BOINC cannot run."""
        faults, most_bytes = {}, self._options.get("max_output", 100 << 20)
        for task in tasks:
            try:
                name = app_name(self._options, sent.subproject, task.app)
                creation.add(task, self._apps[name], sent.memory, most_bytes)
            except Unfit as unfit:
                faults[task.index] = fault(task.index, unfit.verdict, str(unfit))
        return faults
