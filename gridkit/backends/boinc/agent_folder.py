"""The files in a BOINC CE's folder through which the back end and its agent talk."""

from __future__ import annotations

import json

from gridkit.base.files import read_file
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

LOOK = "look"  # the name of the task that reads the database
DATABASE = "BOINC's database"  # as a hang names it
FOLDER = "the BOINC project's folder"  # likewise, before its path


class Findings(Record):
    """What the agent has last found in the project."""

    settings: str = ""  # those of the CE that it worked with
    unsent: Mapping[str, int] | None = None  # by app; None until it has counted
    counted: Sequence[str] = ()  # the bundles whose workunits all existed before that count
    apps: Mapping[str, Mapping[str, Any]] = {}  # the fields of each one's AppRules
    staged: Sequence[str] = ()  # the ids of the jobs with files in the project
    faults: Mapping[str, str] = {}  # by task, why it failed when last tried
    finished_look: float = 0  # when the latest look began whose endings have all been taken


class BoincAgentFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        # The back end writes these.
        self.settings = f"{path}/settings.json"
        self.bundles = f"{path}/bundles"  # an empty file named after each bundle that is out
        self.to_unstage = f"{path}/to-unstage"  # an empty file named after each job
        self.stamp = f"{path}/making"  # its content changes with each submission
        # The agent writes these.
        self.findings = f"{path}/findings.json"
        self.activity = f"{path}/activity"

    def read_findings(self, settings: str) -> Findings:
        """Empty if there are none for these settings, or a power cut has damaged them."""
        try:
            findings = Findings(**json.loads(read_file(self.findings)))
        except ValueError:
            return Findings(settings=settings)
        return findings if findings.settings == settings else Findings(settings=settings)
