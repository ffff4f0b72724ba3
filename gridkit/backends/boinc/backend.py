"""The back end for a BOINC project. See gridkit-boinc(7).

Except in `set_up`, it uses only the site's own disk. The agent does all work in the project.
Every gk-admin command imports this module, so the others are imported where they are used.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time

from gridkit.backends.activity import Wait, longest_hang
from gridkit.backends.daemon import Daemon
from gridkit.backends.interface import GONE, RUNNING, UNKNOWN, Backend, Option, Pace
from gridkit.base.errors import BadInput, TryLater, printable
from gridkit.base.files import (
    list_folder,
    make_folder,
    read_file,
    remove_file,
    write_atomically,
)
from gridkit.base.settings import yes_or_no
from gridkit.base.units import parse_count, parse_duration, parse_size
from gridkit.bundle.folder import BundleFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from gridkit.backends.interface import BackendPaths, Launch, Needs

_MAPPING = re.compile(r"([\w.-]+/[\w.-]+)=(\w[\w.-]{0,99})", re.ASCII)
_AGENT = "gridkit.backends.boinc.agent"
_LOOK_SECONDS = 0.5  # that a process waits for fresh findings
_FIRST_LOOK_SECONDS = 2.0  # likewise if there are no earlier ones, unless the project hangs
_TROUBLE_SECONDS = 10  # for which the database or folder may hang before the CE takes no more work
_SET_UP_SECONDS = 20  # for which either may hang before `set_up` gives up

_has_waited: set[str] = set()  # the folders of the CEs whose first look this process has awaited


def _count(text: str) -> int:
    return parse_count(text, 9999)


def _absolute(path: str) -> str:
    """Its links are resolved in `set_up`, since the folder may hang."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _mapping(text: str) -> tuple[str, str]:
    if not (found := _MAPPING.fullmatch(text)):
        raise ValueError(f"{printable(text)!r} is not of the form SUBPROJECT/APP=BOINC_APP")
    return found[1], found[2]


def _option(name: str, metavar: str, convert: Callable[[str], object], meaning: str) -> Option:
    return Option(name=name, metavar=metavar, convert=convert, help=meaning, repeated=name == "app")


def limits_of(options: Mapping[str, Any]) -> dict[str, int]:
    """The limits to pass to create_work, whose own defaults allow no second try."""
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


def _check_in_time(paths: BackendPaths, options: Mapping[str, Any]) -> str:
    """Check the project in a thread that is left behind if it hangs. Returns its real path."""
    import threading
    from concurrent.futures import Future, wait

    from gridkit.backends.boinc.project import Project, folder_label

    waiting = Wait(folder_label(options["project"]), set())
    checked: Future[str] = Future()

    def check() -> None:
        try:
            project = Project(os.path.realpath(options["project"]), waiting)
            project.check(dict(options["app"]).values())
            inboxes = os.path.dirname(project.inbox(paths.site, ""))
            if os.path.exists(f"{paths.folder}/making") and not os.path.isdir(inboxes):
                raise BadInput("this CE has worked for another project; add a CE for this one")
            project.share_folder(inboxes)
            checked.set_result(project.root)
        except Exception as error:
            checked.set_exception(error)

    threading.Thread(target=check, daemon=True).start()
    if not wait([checked], _SET_UP_SECONDS).done:
        raise TryLater(f"{waiting.what} has not answered for {_SET_UP_SECONDS} s")
    return checked.result()


class BoincBackend(Backend):
    RETIRES_LOCAL = True
    READS_TASKS = True
    OPTIONS = (
        _option("project", "DIR", _absolute, "the project's folder"),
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
        _option("add_outputs", "yes|no", yes_or_no, "ask for files that an app's template lacks"),
    )

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        from gridkit.backends.boinc.agent_folder import BoincAgentFolder

        super().__init__(paths, options)
        self._folder = BoincAgentFolder(paths.folder)
        self._agent = Daemon(_AGENT, paths.folder, json.dumps(vars(paths)))
        self._settings = json.dumps(options, sort_keys=True)
        self._findings = self._folder.read_findings(self._settings)
        self._trouble = ""
        self._stopped: set[tuple[str, bool]] = set()  # bundles of which the agent has been told
        self._uncounted: tuple[bytes, dict[str, int]] | None = None  # see _uncounted_workunits

    @classmethod
    def set_up(cls, paths: BackendPaths, options: dict[str, Any]) -> None:
        if "project" not in options or "app" not in options:
            raise BadInput("a BOINC CE needs --project DIR and --app SUBPROJECT/APP=BOINC_APP")
        if "wall_limit" in options:
            raise BadInput("BOINC cannot keep to a --wall-limit; see --deadline")
        quorum, replication, errors, successes, total, deadline = limits_of(options).values()
        if not quorum <= replication <= successes <= total or errors > total:
            raise BadInput(
                f"--quorum {quorum}, --replication {replication}, --max-successes {successes} and "
                f"--max-total {total} must not decrease, nor --max-errors {errors} exceed the last"
            )
        if not 0 < deadline <= 365 * 86400 or options.get("max_output") == 0:
            raise BadInput("--deadline goes from 1s to 365d, and --max-output must be above 0")
        options["project"] = _check_in_time(paths, options)

    @property
    def slots(self) -> int:
        return int(self.options.get("slots", 1000))

    def pace(self) -> Pace:
        return Pace(serial=False, largest=1000, replans=False)

    def describe(self, *, idle: bool = False) -> dict[str, object]:
        return {"GlueCEInfoLRMSType": "boinc"}

    def refusal(self, needs: Needs) -> str:
        from gridkit.backends.boinc.spec import AppRules, Unfit, WorkunitSpec, app_name
        from gridkit.bundle.records import Task

        if needs.obstacle:  # Its apps need no confining: they run on volunteers' machines.
            return needs.obstacle
        for what, asked in (
            ("a Prologue", needs.prologue),
            ("an Epilogue", needs.epilogue),
            ("an Environment", needs.environment),
            ("more than one core", needs.cpus > 1),
            ("a GPU", needs.gpus),
            ("access to storage elements", needs.uses_storage),
        ):
            if asked:
                return f"BOINC cannot give a workunit {what}"
        if needs.scripted and not needs.task:
            return ""
        try:
            app = needs.task.get("app", "") if needs.task else needs.app
            rules = self._findings.apps.get(app_name(self.options, needs.subproject, app))
            if needs.task and rules:  # Until the agent has read the apps, `intake` is 0.
                WorkunitSpec(Task(**needs.task), needs.input_folder, AppRules(**rules))
        except Unfit as unfit:
            return str(unfit)
        return ""

    def observe(self) -> str:
        from gridkit.backends.boinc.agent_folder import DATABASE, FOLDER

        self._agent.serves_dispatcher = True
        try:
            self._keep_agent()
            if self._folder.path not in _has_waited:
                _has_waited.add(self._folder.path)
                self._await_look()
        except TryLater as fault:
            self._trouble = str(fault)
            return self._trouble
        findings = self._findings = self._folder.read_findings(self._settings)
        self._uncounted, hang = None, longest_hang(self._folder.activity)
        self._trouble = next(iter(findings.faults.values()), "")
        if hang and hang.seconds > _TROUBLE_SECONDS and hang.what.startswith((DATABASE, FOLDER)):
            self._trouble = self._trouble or f"{hang.what} does not answer"
        apps = set(dict(self.options["app"]).values())
        missing = sorted(apps - findings.unsent.keys()) if findings.unsent is not None else []
        return self._trouble or (f"the BOINC project has no app {missing[0]}" if missing else "")

    def _keep_agent(self, *, wake: bool = False) -> None:
        if read_file(self._folder.settings) != self._settings.encode():
            make_folder(self._folder.bundles)
            write_atomically(self._folder.settings, self._settings.encode(), durable=False)
            wake = True
        if wake:
            self._agent.wake()
        else:
            self._agent.keep_running()

    def _await_look(self) -> None:
        """Wait briefly for fresh findings. Without them, the last ones serve."""
        seconds = _LOOK_SECONDS if self._findings.finished_look else _FIRST_LOOK_SECONDS
        asked, deadline = time.time(), time.monotonic() + seconds
        self._agent.wake()
        while time.monotonic() < deadline and not self.hang():
            if self._folder.read_findings(self._settings).finished_look >= asked:
                return
            time.sleep(0.01)
            self._agent.keep_running()

    def hang(self) -> str:
        return str(longest_hang(self._folder.activity) or "")

    def room(self) -> int:
        """0 until there is a count to go by, so that a draining dispatcher waits for one."""
        findings = self._findings
        is_outdated = findings.counted and not list_folder(self._folder.bundles)
        return 0 if (findings.unsent is None or is_outdated) and not self._trouble else self.slots

    def intake(self, subproject: str, least: int, most: int) -> int:
        counts, copies = self._findings.unsent, limits_of(self.options)["target_nresults"]
        if self._trouble or counts is None:
            return 0
        apps = {app for key, app in self.options["app"] if key.startswith(f"{subproject}/")}
        unsent = sum(counts.get(app, most) for app in apps)
        unsent += copies * self._uncounted_workunits().get(subproject, 0)
        return max((most - unsent) // copies, int(not unsent)) if unsent < least else 0

    def _uncounted_workunits(self) -> dict[str, int]:
        """By subproject, the workunits that any dispatcher has submitted since the count."""
        from gridkit.backends.boinc import submission

        stamp = read_file(self._folder.stamp)
        if not self._uncounted or self._uncounted[0] != stamp:
            counts: dict[str, int] = {}
            for name in set(list_folder(self._folder.bundles)).difference(self._findings.counted):
                if sent := submission.load(BundleFolder(f"{self.paths.bundles}/{name}")):
                    counts[sent.subproject] = counts.get(sent.subproject, 0) + len(sent.open)
            self._uncounted = stamp, counts
        return self._uncounted[1]

    def submit(self, launches: Sequence[Launch]) -> None:
        from gridkit.backends.boinc import submission

        make_folder(self._folder.bundles)
        write_atomically(self._folder.stamp, os.urandom(8), durable=False)
        for each in launches:
            submission.create(each)
            self._hand_to_agent(each.folder)
        self._keep_agent(wake=True)
        last = launches[-1].folder
        self._agent.await_at_exit(lambda: submission.is_made(last) or self._is_stuck())

    def _is_stuck(self) -> bool:
        return bool(self.hang() or self._folder.read_findings(self._settings).faults)

    def _hand_to_agent(self, bundle: BundleFolder) -> None:
        make_folder(self._folder.bundles)
        open(f"{self._folder.bundles}/{os.path.basename(bundle.path)}", "wb").close()

    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        from gridkit.backends.boinc import submission

        out = set(filter(submission.is_out, bundles))
        # The agent's list is not synced, and an earlier release kept none.
        listed = set(list_folder(self._folder.bundles))
        unlisted = [each for each in out if os.path.basename(each.path) not in listed]
        for bundle in unlisted:
            self._hand_to_agent(bundle)
            self._uncounted = None
        stopped = {(each.path, each.is_cancelled()) for each in out if each.is_recalled()}
        if out:
            with contextlib.suppress(TryLater):  # The other CEs must still be collected.
                self._keep_agent(wake=bool(unlisted or stopped - self._stopped))
        self._stopped = stopped
        return [
            GONE if each not in out else UNKNOWN if self._trouble else RUNNING for each in bundles
        ]

    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        for bundle in bundles:
            bundle.recall()

    def discard(self, bundle: BundleFolder) -> None:
        remove_file(f"{self._folder.bundles}/{os.path.basename(bundle.path)}")
        super().discard(bundle)

    def staged_jobs(self) -> list[str]:
        return list(self._folder.read_findings(self._settings).staged)

    def unstage(self, job_id: str) -> None:
        with contextlib.suppress(TryLater):
            self._agent.request(f"{self._folder.to_unstage}/{job_id}")

    def close(self) -> None:
        self._agent.close()


BACKEND = BoincBackend
