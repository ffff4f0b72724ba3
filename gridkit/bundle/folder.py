"""A bundle on disk: the only thing that a runner and a dispatcher share."""

from __future__ import annotations

import errno
import json
import os
import stat

from gridkit.base.files import (
    list_folder,
    read_plain_file,
    remove_file,
    remove_tree,
    sync_all,
    write_atomically,
)
from gridkit.bundle.in_place import WorkingDirectories
from gridkit.bundle.questions import Questions
from gridkit.bundle.records import DONE, LOST, VERDICTS, Manifest, Outcome, Report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MARK = "GRIDKIT_BUNDLE"  # in the environment of every process that a bundle starts

MAX_SCORE = 1e4  # far above any core's HS06
MAX_REPORT_BYTES = 16 << 20
_MAX_TEXT = 4000
_MAX_HOST_NAME = 255
_COUNT_FORMAT = b"%9d\n"


class BundleFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.results = f"{path}/results"
        self.lock = f"{path}/lock"
        self.counter = f"{path}/started"
        self.manifest_path = f"{path}/manifest.json"
        self._running = f"{path}/running"
        self._current = f"{path}/current"
        self._steps = f"{path}/steps"
        self._counting: int | None = None
        # Both are withdrawn by removal, which works on a full disk too.
        self._may_run = f"{path}/may-run"
        self._may_start = f"{path}/may-start"
        self.working_directories = WorkingDirectories()
        self.questions = Questions(path)
        self.permits = (self._may_run, self._may_start)

    def create(self, manifest: Manifest) -> None:
        os.mkdir(self.path)
        os.mkdir(self.results)
        for path, data in (
            (self.manifest_path, json.dumps(vars(manifest)).encode()),
            (self.counter, _COUNT_FORMAT % 0),
            (self.lock, b""),
            (self._may_run, b""),
            (self._may_start, b""),
        ):
            with open(path, "xb") as file:
                file.write(data)

    def manifest(self) -> Manifest:
        with open(self.manifest_path, "rb") as file:
            manifest = Manifest(**json.load(file))
        self.working_directories.read(manifest)
        return manifest

    def cancel(self) -> None:
        """Have the runner end its workunit and hand back the rest."""
        self.recall()
        remove_file(self._may_run)

    def recall(self) -> None:
        """Have the runner finish its workunit and hand back the rest."""
        remove_file(self._may_start)

    def is_cancelled(self) -> bool:
        return _is_absent(self._may_run)

    def is_recalled(self) -> bool:
        return _is_absent(self._may_start)

    def may_have_questions(self) -> bool:
        """For a folder that knows without a look at the disk."""
        return True

    def task_index(self, index: int) -> int:
        """The index by which the runner knows one of the job's workunits."""
        return index

    def result_names(self) -> list[str]:
        """Those of the job's that have files; see Outcome.results_name."""
        return list_folder(self.results)

    def result_path(self, name: object) -> str:
        return f"{self.results}/{name}"

    def count_start(self, started: int) -> None:
        if self._counting is None:
            self._counting = os.open(self.counter, os.O_WRONLY)
        os.pwrite(self._counting, _COUNT_FORMAT % started, 0)

    def flush_count(self) -> None:
        """For a folder that holds the count back, to spare a file server."""

    def note_no_landlock(self) -> None:
        """For a folder whose back end cannot know why confined workunits come back."""

    def close_count(self) -> None:
        if self._counting is not None:
            os.close(self._counting)
            self._counting = None

    def mark_current(self, index: int | None) -> None:
        """Record which workunit the capture files belong to, in case the runner is killed."""
        if index is None:
            remove_file(self._current)
        else:
            os.symlink(str(index), self._current)

    def current(self) -> int | None:
        try:
            return int(os.readlink(self._current))
        except (OSError, ValueError):
            return None

    def set_running(self, indexes: list[int], ended: int) -> None:
        """Record the running workunits, for a back end that starts them in any order."""
        if (indexes, ended + len(indexes)) != (self.running(), self.started()):
            write_atomically(self._running, json.dumps(indexes).encode(), durable=False)
            write_atomically(self.counter, _COUNT_FORMAT % (ended + len(indexes)), durable=False)

    def running(self) -> list[int] | None:
        """The indexes that are running; None if they start in the manifest's order."""
        try:
            return list(map(int, json.loads(read_plain_file(self._running, MAX_REPORT_BYTES))))
        except (OSError, ValueError, TypeError, OverflowError, RecursionError):
            return None

    def started(self) -> int:
        """How many of the tasks the runner has started."""
        try:
            return max(0, int(read_plain_file(self.counter, 20)))
        except (OSError, ValueError):
            return 0

    def publish(self, number: int, report: Report) -> None:
        """Sync the results, and then report them: no report outlives its files in a power cut."""
        self._save_results([each for each in report.outcomes if not each.is_followed])
        self.publish_bytes(number, encode_report(report))

    def log_step(self, outcome: Outcome) -> bool:
        """Make a success durable, so that it never runs again once its follower has started.

        Returns whether that worked. The outcome is still to be published.
        """
        self._save_results([outcome])
        if outcome.verdict != DONE:
            return False
        try:
            with open(self._steps, "ab") as file:
                file.write(encode_report(Report(outcomes=[outcome], returned=[])) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            if not outcome.step:
                sync_all([self.path, os.path.dirname(self.path)])
        except OSError:
            return False
        return True

    def logged_steps(self, first: int) -> list[Report]:
        """From this step on. A runner that has died may have published none of them."""
        try:
            lines = read_plain_file(self._steps, MAX_REPORT_BYTES).split(b"\n")
        except OSError:
            return []
        return list(map(decode_report, lines[first:-1]))

    def _save_results(self, outcomes: list[Outcome]) -> None:
        """An outcome whose files could not be synced becomes a lost one."""
        self.working_directories.flush(outcomes)
        folders = {outcome.results_name: outcome for outcome in outcomes}
        names = folders.keys() & list_folder(self.results)
        try:
            self.sync_results([path for name in names for path in _tree(f"{self.results}/{name}")])
        except OSError as error:  # not retried: a second sync would succeed with the data lost
            for name in names:
                outcome = folders[name]
                outcome.verdict, outcome.status, outcome.extent = LOST, None, ()
                outcome.cause, outcome.detail = "its results could not be saved", str(error)
                remove_tree(f"{self.results}/{name}")

    def sync_results(self, paths: list[str]) -> None:
        if paths:
            sync_all([self.results, *paths])

    def publish_bytes(self, number: int, report: bytes) -> None:
        # If a power cut takes the report, its workunits run again.
        write_atomically(self.report_path(number), report, durable=False)

    def report_path(self, number: int) -> str:
        return f"{self.path}/report.{number:07}"

    def report_apart(self, number: int, report: Report) -> str:
        """Give a part of the runner's reports a file of its own, once. Returns its path."""
        if not os.path.exists(path := f"{self.path}/part.{number:07}"):
            write_atomically(path, encode_report(report), durable=False)
        return path

    def report_paths(self) -> list[str]:
        names = sorted(name for name in list_folder(self.path) if name.startswith("report."))
        return [f"{self.path}/{name}" for name in names]


class MemberFolder(BundleFolder):
    """A bundle that jobs of one workunit share, as one of those jobs sees it.

    A recall hands back the other jobs' workunits too, which costs them nothing.
    """

    def __init__(self, path: str, place: int) -> None:
        super().__init__(path)
        self.place = place

    def is_in_hand(self) -> bool:
        """Whether the runner's last start was this job's; before any, whether it comes first."""
        return max(1, super().started()) == self.place + 1

    def cancel(self) -> None:
        self.recall()  # first, since the runner counts a start and then looks for a recall
        if self.is_in_hand():
            super().cancel()

    def started(self) -> int:
        return int(super().started() > self.place)

    def task_index(self, index: int) -> int:
        return self.place

    def result_names(self) -> list[str]:
        return ["0"] * os.path.lexists(self.result_path(0))

    def result_path(self, name: object) -> str:
        return super().result_path(self.place)


def _is_absent(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:  # an error from the file server must not look like a cancel
        return error.errno in (errno.ENOENT, errno.ESTALE)
    return False


def _tree(folder: str) -> list[str]:
    """A folder, and the plain files and folders in it."""
    paths, folders = [], [folder]
    for each in folders:
        with os.scandir(each) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    paths.append(entry.path)
    return paths + folders


def extent_of(path: str) -> list[int]:
    """How many files and folders there are at a path, and the bytes in the files."""
    count = size = 0
    pending = [path]
    while pending:
        current = pending.pop()
        try:
            found = os.lstat(current)
        except FileNotFoundError:
            continue
        count += 1
        if stat.S_ISDIR(found.st_mode):
            pending += [f"{current}/{name}" for name in list_folder(current)]
        else:
            size += found.st_size
    return [count, size]


def encode_report(report: Report) -> bytes:
    fields = {"outcomes": list(map(vars, report.outcomes)), "returned": report.returned}
    return json.dumps(fields).encode()


def read_report(path: str) -> Report:
    """A runner's report. One that is damaged says nothing, so its workunits count as lost."""
    try:
        return decode_report(read_plain_file(path, MAX_REPORT_BYTES))
    except OSError:
        return Report(outcomes=[], returned=[])


def decode_report(data: bytes) -> Report:
    """Likewise, from its bytes."""
    try:
        fields = json.loads(data)
        outcomes = list(map(_read_outcome, fields["outcomes"]))
        if all(map(_is_sound, outcomes)) and all(type(each) is int for each in fields["returned"]):
            return Report(outcomes=outcomes, returned=fields["returned"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    return Report(outcomes=[], returned=[])


def _read_outcome(fields: dict[str, Any]) -> Outcome:
    if "wish" in fields:  # its name in the first format
        fields["wave_request"] = fields.pop("wish")
    return Outcome(**fields)


def _is_sound(outcome: Outcome) -> bool:
    text = outcome.cause + outcome.detail + outcome.wave_request + outcome.node
    return (
        type(outcome.index) is int
        and type(outcome.ended_wave) is type(outcome.step) is int
        and vars(outcome).keys() >= {"started", "seconds"}
        and 0 <= outcome.started < 1e11
        and 0 <= outcome.seconds < 1e9
        and 0 <= outcome.score < MAX_SCORE
        and type(outcome.peak_memory) is int
        and 0 <= outcome.peak_memory < 1 << 60
        and 0 <= outcome.cpu_seconds < 1e13
        and len(outcome.node) <= _MAX_HOST_NAME
        and outcome.verdict in VERDICTS
        and type(outcome.exhausted) is bool
        and (outcome.status is None or outcome.status in range(-128, 256))
        and len(text.encode()) <= 4 * _MAX_TEXT
    )


def as_detail(text: str) -> str:
    """The end of a text, in a form that a report may carry."""
    return text[-_MAX_TEXT // 2 :].encode(errors="replace").decode()
