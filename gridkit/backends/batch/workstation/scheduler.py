"""The scheduler for a workstation, whose queue is gridkit's own; see commands.py."""

from __future__ import annotations

import json
import zlib

from gridkit.backends.batch.scheduler import (
    ACTIVE,
    ENDED,
    INVALID,
    OPEN,
    WAITING,
    BatchQueue,
    ClusterLimits,
    JobRefused,
    ListedJob,
    Scheduler,
)
from gridkit.backends.gpus.devices import GPUS
from gridkit.backends.local.options import TOTAL_MEMORY
from gridkit.base.errors import printable
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeVar

    from gridkit.backends.batch.scheduler import JobRequest

    Answer = TypeVar("Answer")

COMMAND = "gridkit-workstation"  # the far place answers to it itself

_MOST_JOBS = 1_000_000
_ARRAY_SIZE = 1000
_STATES = {
    "waiting": WAITING,
    **dict.fromkeys(("completed", "failed", "killed", "cancelled", "rebooted"), ENDED),
}
_CAUSES = {"killed": "its runner was killed", "rebooted": "it was restarted"}


class Workstation(Scheduler):
    NAME = "the workstation"
    COMMANDS = ()
    OPTIONS = (GPUS, TOTAL_MEMORY)
    QUEUE = "queue"
    SCRIPT_VARIABLES = "index=$GRIDKIT_ARRAY_INDEX"

    _host = ""  # for messages

    def _ask(self, command: str, question: object, read: Callable[[Any], Answer]) -> Answer:
        said = self.run(COMMAND, command, stdin=json.dumps(question))
        try:
            return read(json.loads(said))
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            raise ProgramFailed(f"the workstation answered {printable(said[:100])}") from None

    def limits(self) -> ClusterLimits:
        host = self._ask("describe", None, lambda found: printable(str(found["host"])))
        return ClusterLimits(array_size=_ARRAY_SIZE, job_count=_MOST_JOBS, controller=host)

    def queues(self) -> dict[str, BatchQueue]:
        return {"local": self._ask("describe", None, self._queue)}

    def _queue(self, found: dict[str, Any]) -> BatchQueue:
        self._host, cores = printable(str(found["host"])), int(found["cores"])
        return BatchQueue(
            is_default=True,
            state=OPEN,
            shapes=[[cores, int(found["memory"]), int(found["gpus"])]],
            idle=max(0, cores - int(found["busy"])),
            usable=cores,
            running=int(found["running"]),
            waiting=int(found["waiting"]),
        )

    def jobs(self) -> list[ListedJob]:
        return self._ask("list", None, lambda rows: [self._job(*row) for row in rows])

    def _job(
        self, job_id: str, index: int | None, name: str, status: str, reason: str, cores: int
    ) -> ListedJob:
        return ListedJob(
            id=str(int(job_id)),
            indexes=[] if index is None else [range(index, index + 1)],
            name=str(name),
            state=_STATES.get(status, ACTIVE),
            status=printable(str(status)),
            reason=printable(str(reason)),
            node=self._host,
            cores=int(cores),
        )

    def rehearse(self, request: JobRequest) -> None:
        self._ask("check", None, bool)

    def submit(self, request: JobRequest) -> str:
        options = request.options
        # A CE with --slots has those to itself. The others share the host's cores.
        ce = f"{request.name.rpartition('-')[0]} {request.ce}"
        fields = {
            "name": request.name,
            "script": request.script,
            "log": request.log,
            "indexes": list(request.indexes),
            "cpus": request.cpus,
            "slots": options.get("slots", 0),
            "group": f"{zlib.crc32(ce.encode()):08x}" if options.get("slots") else "",
            "memory": request.megabytes,
            "total_memory": options.get("total_memory", 0),
            "gpus": request.gpus,
            "gpus_option": options.get("gpus"),
        }
        return self._ask("submit", fields, _submitted)

    def element_id(self, array: str, index: int) -> str:
        return f"{array}.{index}"

    def cancel(self, ids: Sequence[str]) -> None:
        self._ask("cancel", list(ids), bool)

    def why_ended(self, status: str, log: str) -> str:
        return _CAUSES.get(status, "")


def _submitted(answer: dict[str, str]) -> str:
    if "refusal" in answer:
        raise JobRefused(INVALID, printable(str(answer["refusal"])))
    return str(int(answer["id"]))


SCHEDULER = Workstation
