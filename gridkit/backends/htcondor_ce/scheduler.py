"""HTCondor's commands, aimed at the schedd of another site."""

from __future__ import annotations

import re
from functools import cached_property

from gridkit.backends.batch.scheduler import ACTIVE, OPEN, BatchQueue, ClusterLimits, JobRequest
from gridkit.backends.batch.systems._htcondor_submit import STREAMING, job_lines, literal
from gridkit.backends.batch.systems.htcondor import HTCondor
from gridkit.base.unix.programs import ProgramFailed, TimedOut

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.backends.batch.scheduler import ListedJob

# A schedd tells a client nothing of its limits.
LIMITS = ClusterLimits(array_size=100, job_count=10**9, controller="")
# In HTCondor's configuration, through the CE's variables: host:port, and the site's id.
ADDRESS, SITE = "GRIDKIT_CE", "GRIDKIT_SITE"
BUNDLE = "GRIDKIT_BUNDLE"  # tells the agent whose files a command fetches
WITH_CREDENTIAL = "with_credential"  # among a submission's options, if its job is to have one

_UNSIZED = 100  # cores, unless --slots says
_FETCHES = 5  # that fail while the schedd answers, before a job's results are given up


class RemoteSchedd(HTCondor):
    NAME = "HTCondor-CE"
    COMMANDS = tuple(f"condor_{x}" for x in ("submit", "q", "transfer_data", "rm", "config_val"))
    OPTIONS = ()
    AGENT = "gridkit.backends.htcondor_ce.agent"

    @cached_property
    def _settings(self) -> list[str]:
        return self.run("condor_config_val", ADDRESS, SITE).split()

    @cached_property
    def _fetches_left(self) -> dict[str, int]:
        """By job id."""
        return {}

    def _schedd(self, option: str = "-name") -> list[str]:
        """A CE's schedd has the name of its host, and its own collector knows it."""
        address = self._settings[0]
        return ["-pool", address, option, address.rpartition(":")[0]]

    def limits(self) -> ClusterLimits:
        return LIMITS

    def queues(self) -> dict[str, BatchQueue]:
        """The slots are in the batch system behind it, where they cannot be seen."""
        return {"default": BatchQueue(is_default=True, state=OPEN, usable=_UNSIZED)}

    def crowd(self, prefix: str) -> None:
        return None

    def jobs(self) -> list[ListedJob]:
        """A completed job has ended only once its files are here. It is then removed."""
        ours = f'GridkitSite == "{self._settings[1]}"'
        try:
            listed = self._list("condor_q", *self._schedd(), "-allusers", "-constraint", ours)
        except ProgramFailed as error:
            if "condor_collector" not in str(error):  # else it is a page of general advice
                raise
            raise ProgramFailed(
                f"no SSL login to {self._settings[0]}: it is down, its certificate does not check, "
                "or it does not accept the credential"
            ) from None
        # An id becomes a word of a command.
        listed = [job for job in listed if re.fullmatch(r"[0-9]+(\.[0-9]+)?", job.id)]
        for job in listed:
            if job.status in ("completed", "failed"):
                job.lingers = self._fetch(job)
                job.state = job.state if job.lingers else ACTIVE
        return listed

    def _fetch(self, job: ListedJob) -> bool:
        """Whether there is no more to try."""
        index = job.indexes[0].start if job.indexes else 0
        job_id = self.element_id(job.id, index) if job.indexes else job.id
        first = re.fullmatch(r"gk-\w+-([0-9]{1,18})", job.name)
        left = self._fetches_left
        if not first or not left.setdefault(job_id, _FETCHES):
            return True
        bundle = {BUNDLE: str(int(first[1]) + index)}
        try:
            self.run("condor_transfer_data", *self._schedd(), job_id, variables=bundle)
        except ProgramFailed as error:
            if isinstance(error, TimedOut):
                raise
            left[job_id] -= 1
        else:
            left[job_id] = 0
        return not left[job_id]

    def history(self, ids: Sequence[str]) -> list[ListedJob]:
        return []

    def rehearse(self, request: JobRequest) -> None:
        """The listing has shown that the CE takes the credential."""

    def submit(self, request: JobRequest) -> str:
        if request.options.get(WITH_CREDENTIAL):  # so that the node guards it as the site's
            script = f"export GRIDKIT_OWN_CREDENTIAL=0\n{request.script}"
            request = JobRequest(**{**vars(request), "script": script})
        *lines, queue = (line for line in job_lines(request, self.run) if line not in STREAMING)
        lines.append(f'+GridkitSite = "{self._settings[1]}"')
        options = request.options
        if options.get(WITH_CREDENTIAL):
            kind, key = (
                ("token", "scitokens_file") if "token" in options else ("proxy", "x509userproxy")
            )
            lines.append(f"{key} = {literal(options[kind])}")
        # The names by which a CE's router learns what to ask of its batch system.
        minutes = -(-request.seconds // 60)
        routed = {"xcount": request.cpus, "maxMemory": request.megabytes, "maxWallTime": minutes}
        lines += [f"+{name} = {int(figure)}" for name, figure in routed.items() if figure]
        job = self._submit([*lines, queue])
        return job if request.indexes else self.element_id(job, 0)

    def advice(self, detail: str, shared: str) -> str:
        return ""


SCHEDULER = RemoteSchedd
