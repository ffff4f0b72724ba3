"""The scheduler for an ARC CE. Its commands are answered by the agent's own place; see agent.py."""

from __future__ import annotations

import json

from gridkit.backends.batch.scheduler import (
    BatchQueue,
    ClusterLimits,
    ListedJob,
    Scheduler,
)
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.scheduler import JobRequest

# An array is one request. A site tells of its limit on jobs only when that is reached.
LIMITS = ClusterLimits(array_size=100, job_count=10**9, controller="")

_ENDINGS = {
    "FAILED": "its job failed",
    "FAILED for memory": OUT_OF_MEMORY,
    "FAILED for time": OUT_OF_TIME,
    "KILLED": "its job was cancelled from outside gridkit",
    "WIPED": "the site removed its job's files before they were fetched",
}


class Arc(Scheduler):
    NAME = "ARC"
    COMMANDS = ()
    OPTIONS = ()
    QUEUE = "queue"
    AGENT = "gridkit.backends.arc.agent"
    SCRIPT_VARIABLES = "index=$1 start= cores="

    @classmethod
    def carries_files(cls, options: Mapping[str, Any]) -> bool:
        return True

    def _ask(self, command: str, question: object = None) -> Any:
        return json.loads(self.run("server", command, stdin=json.dumps(question)))

    def limits(self) -> ClusterLimits:
        return LIMITS

    def queues(self) -> dict[str, BatchQueue]:
        return {name: BatchQueue(**fields) for name, fields in self._ask("queues").items()}

    def jobs(self) -> list[ListedJob]:
        return [ListedJob(**fields) for fields in self._ask("jobs")]

    def rehearse(self, request: JobRequest) -> None:
        """ARC has no dry run that leaves no job."""

    def submit(self, request: JobRequest) -> str:
        """ARC has no arrays, so the id of one is the list of its jobs' ids."""
        return ",".join(self._ask("submit", {**vars(request), "indexes": []}))

    def element_id(self, array: str, index: int) -> str:
        return array.split(",")[index]

    def cancel(self, ids: Sequence[str]) -> None:
        self._ask("cancel", list(ids))

    def why_ended(self, status: str, log: str) -> str:
        return _ENDINGS.get(status, "")


SCHEDULER = Arc
