"""The record of a bundle's workunits in BOINC, kept in step with the bundle's reports."""

from __future__ import annotations

import json
import os

from gridkit.base.files import read_file, sync, sync_all, write_atomically
from gridkit.base.record import Record
from gridkit.bundle.folder import encode_report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.interface import Launch
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Report


class BoincSubmission(Record):
    job_id: str
    batch: str  # random, and part of each of its workunits' names
    subproject: str
    memory: int
    open: list[int]  # the indexes not yet reported
    made: bool = False  # whether all of those have been created in the database
    outcomes: int = 0
    reports: int = 0


def _path(bundle: BundleFolder) -> str:
    return f"{bundle.path}/boinc.json"


def create(launch: Launch) -> None:
    """Create a bundle's folder and its submission, durably: volunteers keep work for days."""
    bundle, needs = launch.folder, launch.needs
    bundle.create(launch.manifest)
    written = [f"{bundle.path}/{name}" for name in os.listdir(bundle.path)]
    sync_all([*written, os.path.dirname(bundle.path)])
    submission = BoincSubmission(
        job_id=needs.job_id,
        batch=os.urandom(6).hex(),
        subproject=needs.subproject,
        memory=needs.memory,
        open=[task["index"] for task in launch.manifest.tasks],
    )
    save(bundle, submission)


def load(bundle: BundleFolder) -> BoincSubmission | None:
    text = read_file(_path(bundle))
    return BoincSubmission(**json.loads(text)) if text else None


def is_out(bundle: BundleFolder) -> bool:
    """Whether the bundle has been submitted, and the agent has not finished with it."""
    return os.path.exists(_path(bundle)) and not os.path.exists(f"{bundle.path}/boinc-finished")


def is_made(bundle: BundleFolder) -> bool:
    """Whether the agent has no more workunits to create for the bundle."""
    submission = load(bundle)
    return submission is None or submission.made


def finish(bundle: BundleFolder) -> None:
    """Mark the bundle as fully reported. A dispatcher may remove it from now on."""
    sync(bundle.path)  # The mark must not outlive the last report in a power cut.
    open(f"{bundle.path}/boinc-finished", "wb").close()


def save(bundle: BundleFolder, submission: BoincSubmission) -> None:
    write_atomically(_path(bundle), json.dumps(vars(submission)).encode())


def publish(bundle: BundleFolder, submission: BoincSubmission, report: Report) -> None:
    """Save the submission and release the report. A crash leaves both or neither in effect."""
    reported = {*report.returned, *(each.index for each in report.outcomes)}
    submission.open = [index for index in submission.open if index not in reported]
    submission.outcomes += len(report.outcomes)
    if reported:
        submission.reports += 1
        write_atomically(f"{bundle.path}/next-report.{submission.reports}", encode_report(report))
    save(bundle, submission)
    release_report(bundle, submission)


def release_report(bundle: BundleFolder, submission: BoincSubmission) -> None:
    if os.path.exists(prepared := f"{bundle.path}/next-report.{submission.reports}"):
        os.rename(prepared, bundle.report_path(submission.reports))
