"""The batch agent for an ARC CE. Its place is this host, and its commands are requests."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time

from gridkit.backends.arc import job_files
from gridkit.backends.arc.connection import Server, Unreachable
from gridkit.backends.arc.credentials import Credential
from gridkit.backends.arc.information import read_queues
from gridkit.backends.arc.rest import Rest
from gridkit.backends.arc.settings import OWNER, PROXY, RENEWAL, URL
from gridkit.backends.arc.site_jobs import SiteJobs
from gridkit.backends.batch.agent.main import serve_cluster
from gridkit.backends.batch.agent_folder import ClusterAgentFolder, is_due
from gridkit.backends.batch.place import bundle_of_log
from gridkit.backends.batch.scheduler import JobRequest
from gridkit.backends.batch.this_host import ThisHost
from gridkit.base.errors import GridError
from gridkit.base.files import make_folder, read_file, write_atomically
from gridkit.base.unix.programs import ProgramFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch.place import SharedPaths

_INFORMATION_SECONDS = 60  # a site renews its own no more often
_RENEWAL_SECONDS = 60


class ArcPlace(ThisHost):
    """`variables` name the CE and the credential."""

    def __init__(self, folder: str, variables: Mapping[str, str]) -> None:
        super().__init__(folder)
        self._folder, self._variables = folder, variables
        self._rest = Rest(Server(variables[URL], Credential(variables)))
        self._jobs: SiteJobs | None = None
        self._renewed = 0.0
        self._renewal_fault = ""

    def begin(self) -> None:
        self._jobs = SiteJobs(self._rest, ClusterAgentFolder(self._folder))

    def end(self) -> None:
        if self._jobs:
            self._jobs.close()

    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        seconds: float,
        stdin: str = "",
        harmless: Sequence[int] = (),
    ) -> str:
        jobs, question = self._jobs, json.loads(stdin)
        assert jobs
        answers: dict[str, Callable[[], object]] = {
            "queues": self._read_queues,
            "jobs": lambda: list(map(vars, jobs.look())),
            "submit": lambda: jobs.submit(JobRequest(**question)),
            "cancel": lambda: jobs.cancel(question),
        }
        return json.dumps(answers[command[1]]())

    def _read_queues(self) -> dict[str, Any]:
        if RENEWAL in self._variables:
            self._renew()
        self._rest.server.credential.read()
        path = f"{self._folder}/information.json"  # an idle site has a new agent for each look
        try:
            asked, queues = json.loads(read_file(path))
        except ValueError:
            asked, queues = 0, {}
        if ClusterAgentFolder(self._folder).state().fault or is_due(asked, _INFORMATION_SECONDS):
            found = read_queues(self._rest.information(), self._folder)
            if not (queues := {name: vars(each) for name, each in found.items()} or queues):
                raise Unreachable(f"{self._rest.server.host} has published no queue yet")
            write_atomically(path, json.dumps([time.time(), queues]).encode(), durable=False)
        return dict(queues)

    def _renew(self) -> None:
        """Keep a scientist's proxy fresh from the site's MyProxy servers."""
        from gridkit.node.proxy.renewal import RenewalRequest, renew, seconds_valid
        from gridkit.node.proxy.settings import request_for_owner

        if is_due(self._renewed, _RENEWAL_SECONDS):
            path, self._renewed, self._renewal_fault = self._variables[PROXY], time.time(), ""
            left, owner = 0, self._variables[OWNER]
            make_folder(os.path.dirname(path), 0o700)
            try:
                request = RenewalRequest(**request_for_owner(self._variables[RENEWAL], owner))
                if (left := seconds_valid(path, request)) <= request.threshold:
                    renew(path, request, left)
            except GridError as error:
                said = " ".join(str(error).split())
                self._renewal_fault = "" if left else f"no proxy could be had for {owner}: {said}"
        if self._renewal_fault:
            raise Unreachable(self._renewal_fault)

    def prepare(self, paths: SharedPaths, *, create: bool = False) -> str:
        return super().prepare(paths, create=True)  # it is the site's own, and never mounted

    def end_of(self, path: str, most_bytes: int) -> str:
        """A job's log is fetched into its bundle."""
        logs, name = os.path.split(path)
        bundle = f"{os.path.dirname(logs)}/bundles/{bundle_of_log(name)}"
        return super().end_of(f"{bundle}/{job_files.LOG}", most_bytes)

    def tidy(self, paths: SharedPaths) -> None:
        super().tidy(paths)
        with contextlib.suppress(ProgramFailed):
            if self._jobs:
                self._jobs.clean(wait=True)


if __name__ == "__main__":
    serve_cluster(sys.argv[1], lambda path, _, cluster: ArcPlace(path, cluster["variables"]))
