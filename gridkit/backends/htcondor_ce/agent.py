"""The batch agent for an HTCondor-CE, which confines the command that fetches a job's files."""

from __future__ import annotations

import os
import sys

import gridkit
from gridkit.backends.batch.agent.main import serve_cluster
from gridkit.backends.batch.place import SharedPaths
from gridkit.backends.batch.this_host import ThisHost
from gridkit.backends.htcondor_ce.scheduler import BUNDLE
from gridkit.base.files import list_folder, sync_all
from gridkit.bundle.travel import RETURNED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from gridkit.backends.interface import BackendPaths

_FETCH_SECONDS = 3600


class ConfiningHost(ThisHost):
    def __init__(self, folder: str, site: BackendPaths) -> None:
        super().__init__(folder)
        self._shared = SharedPaths(f"{site.common}/files", site.site)

    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        seconds: float,
        stdin: str = "",
        harmless: Sequence[int] = (),
    ) -> str:
        if BUNDLE not in variables:
            return super().run(command, variables, seconds, stdin, harmless)
        bundle = f"{self._shared.bundles}/{variables[BUNDLE]}"
        if not os.path.isdir(bundle):  # it was cancelled, or has been collected
            return ""
        python = (sys.executable, "-Xutf8", "-sSm", f"{__package__}.fetching")
        command = [*python, bundle, self._shared.logs, *command]
        variables = {**variables, "PYTHONPATH": os.path.dirname(gridkit.__path__[0])}
        said = super().run(command, variables, _FETCH_SECONDS)
        # The CE's copy is removed next.
        if names := list_folder(returned := f"{bundle}/{RETURNED}"):
            sync_all([bundle, returned, *(f"{returned}/{name}" for name in names)])
        return said


if __name__ == "__main__":
    serve_cluster(sys.argv[1], lambda path, site, _: ConfiningHost(path, site))
