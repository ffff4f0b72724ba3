"""What is remembered of a bundle that BOINC has, kept in step with the bundle's reports."""

from __future__ import annotations

import json
import os

from gridkit.base.files import read_file, write_atomically
from gridkit.base.record import Record
from gridkit.bundle.folder import encode_report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Report


class Ledger(Record):
    job_id: str
    batch: str  # random, and part of each of its workunits' names
    subproject: str
    memory: int
    open: list[int]  # the indexes not yet reported
    made: bool = False  # each of those is in the database, or has been
    outcomes: int = 0
    reports: int = 0


def ledger_path(bundle: BundleFolder) -> str:
    return f"{bundle.path}/boinc.json"


def load(bundle: BundleFolder) -> Ledger | None:
    text = read_file(ledger_path(bundle))
    return Ledger(**json.loads(text)) if text else None


def save(bundle: BundleFolder, ledger: Ledger) -> None:
    write_atomically(ledger_path(bundle), json.dumps(vars(ledger)).encode())


def publish(bundle: BundleFolder, ledger: Ledger, report: Report) -> None:
    """Saving the ledger is the commit: a crash before it loses no ending, nor one after it."""
    reported = {*report.returned, *(each.index for each in report.outcomes)}
    ledger.open = [index for index in ledger.open if index not in reported]
    ledger.outcomes += len(report.outcomes)
    ledger.reports += 1
    write_atomically(f"{bundle.path}/next-report.{ledger.reports}", encode_report(report))
    save(bundle, ledger)
    release_report(bundle, ledger)


def release_report(bundle: BundleFolder, ledger: Ledger) -> None:
    if os.path.exists(prepared := f"{bundle.path}/next-report.{ledger.reports}"):
        os.rename(prepared, bundle.report_path(ledger.reports))
