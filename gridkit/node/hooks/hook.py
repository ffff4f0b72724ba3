"""What the hooks of all batch systems do alike. Each system is one module with a subclass."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod

from gridkit.base.errors import BadInput, GridError
from gridkit.base.unix.programs import output_of
from gridkit.node.features import MACHINE_2016, jobfolders
from gridkit.node.features.job import Allocation
from gridkit.node.features.source import Source, is_absent, score_per_core
from gridkit.node.hooks import UNSET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from gridkit.node.settings import JobSettings


class Hook(ABC):
    def __init__(
        self, settings: JobSettings, arguments: list[str], log: Callable[[str], None]
    ) -> None:
        self.settings = settings
        self.log = log
        self._arguments = arguments
        self._deadline = time.monotonic() + settings.timeout

    @abstractmethod
    def job_id(self) -> str:
        """The job's id, unique among the jobs on this node."""

    @abstractmethod
    def describe(self, job: Allocation) -> None:
        """Fill in what is known. `job.start` is now; if this raises, the limits are unknown."""

    def folder(self) -> str:
        parent = jobfolders.own_parent(self.settings)
        name = jobfolders.folder_name(self.job_id())
        jobfolders.claim_parent(parent)
        return f"{parent}/{name}"

    def hand_over(self, variables: Mapping[str, str]) -> None:
        """Pass variables to the job. These lines suit a shell and Slurm's TaskProlog."""
        if "JOBFEATURES" not in variables:
            print(UNSET)
        for name, value in variables.items():
            print(f"export {name}={value}")

    def start(self) -> None:
        folder = self.folder()
        job = Allocation(job_id=self.job_id(), start=time.time())
        try:
            self.describe(job)
        except (GridError, OSError, ValueError) as error:
            self.log(f"job {job.job_id}: its limits are unknown: {error}")
            job.start = None
        score = score_per_core(Source(self.settings.machinefeatures))
        jobfolders.write_job(folder, job, score, self.settings)
        self._export(folder)

    def export(self) -> None:
        self._export(jobfolders.written_folder(self.settings.folder, self.job_id()) or self._own())

    def end(self) -> None:
        parent = jobfolders.own_parent(self.settings)
        jobfolders.remove_job(parent, self.job_id())
        jobfolders.sweep(parent)

    def ask(self, *command: str, **variables: str) -> str:
        """Run one of the batch system's commands. All that a hook runs share one deadline."""
        environment = {"PATH": self.settings.path, "LC_ALL": "C", **variables}
        return output_of(command, environment, max(0.0, self._deadline - time.monotonic()))

    def argument(self, at: int, meaning: str) -> str:
        if at >= len(self._arguments):
            raise BadInput(f"the hook was not given {meaning}")
        return self._arguments[at]

    def _own(self) -> str | None:
        return jobfolders.written_folder(jobfolders.own_parent(self.settings), self.job_id())

    def _export(self, folder: str | None) -> None:
        variables = {"JOBFEATURES": folder} if folder else {}
        # A folder that the site has named is passed on even if it is gone: jobs then know nothing.
        if self.settings.machinefeatures != MACHINE_2016 or not is_absent(MACHINE_2016):
            variables["MACHINEFEATURES"] = self.settings.machinefeatures
        self.hand_over(variables)


def variable(name: str) -> str:
    if not os.environ.get(name):
        raise BadInput(f"{name} is not set, so this is not the batch system's call")
    return os.environ[name]


def clock_seconds(text: str) -> float:
    """Parse `[[H:]M:]S`. Grid Engine lets a field be empty."""
    fields = text.split(":")
    if len(fields) > 3 or not "".join(fields).replace(".", "").isdecimal():
        raise ValueError(f"{text!r} is not a duration")
    return sum(float(field or 0) * (1, 60, 3600)[at] for at, field in enumerate(reversed(fields)))


def least(*limits: float | None) -> float | None:
    return min(filter(None, limits), default=None)


def scaled(limit: float | None, factor: float) -> float | None:
    return round(limit * factor, 3) if limit else None
