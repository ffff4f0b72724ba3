"""Calling a job's workunit script: as it is, confined, or under another account."""

from __future__ import annotations

import os

from gridkit.base.files import list_folder, read_end_of, read_file, remove_tree
from gridkit.base.unix.programs import TimedOut, TooMuchOutput
from gridkit.bundle import records
from gridkit.bundle.folder import BundleFolder, read_report
from gridkit.flow.hooks import confinement, programs
from gridkit.state.tables import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow


class CannotConfine(Exception):
    """The job has to wait. The message is its reason."""


class _OneCall(BundleFolder):
    abandoned: Callable[[], bool]

    def is_cancelled(self) -> bool:
        return self.abandoned() or super().is_cancelled()


class ScriptCall:
    """Reads the store only when it is made, so another thread may `run` it."""

    def __init__(self, site: Site, job: JobRow) -> None:
        record = site.plan(job.id).job
        self._folder = site.layout.job(job.id)
        self._temporary = f"{self._folder.path}/script"
        self._grants = confinement.grants_for(site, record, registry.SCRIPT, record.script)
        self._site = site
        self._ces = registry.every(site.store, registry.CE)
        self._launcher: list[str] = []
        self._obstacle = ""
        if self._grants is not None:
            from gridkit.base.unix.landlock import abi

            if not abi():
                self._launcher, self._obstacle = confinement.script_launcher(site, job)

    def run(
        self,
        command: list[str],
        variables: Mapping[str, str],
        timeout: float,
        abandoned: Callable[[], bool],
    ) -> tuple[bytes, str]:
        """Its output, and the end of its errors. Raises ProgramFailed or CannotConfine."""
        files = self._folder.files
        if self._grants is None:
            return programs.call(command, files, variables, timeout, abandoned)
        if self._obstacle:
            raise CannotConfine(self._obstacle)
        remove_tree(self._temporary)
        try:
            if self._launcher:
                return self._launch(command, variables, timeout, abandoned)
            from gridkit.node.confinement.confiner import Confiner

            os.mkdir(self._temporary, 0o700)
            variables = {**variables, **dict.fromkeys(records.OWN_FOLDERS, self._temporary)}
            # The site would follow a link when it copies a workunit's inputs.
            confiner = Confiner(confinement.private_paths(self._site, self._ces), links=False)
            with confiner.restriction(
                command[0],
                self._grants,
                {"PATH": os.environ.get("PATH", "")},
                writes=[files, self._temporary],
            ) as confine:
                return programs.call(command, files, variables, timeout, abandoned, confine)
        finally:
            remove_tree(self._temporary)

    def _launch(
        self,
        command: list[str],
        variables: Mapping[str, str],
        timeout: float,
        abandoned: Callable[[], bool],
    ) -> tuple[bytes, str]:
        """Run it as a bundle's only workunit, on a copy of the files, and keep what it made."""
        from gridkit.node.confinement.relay import RELAY_FAULTS, new_workspace, open_to_all, relay

        files, workspace = self._folder.files, new_workspace("")
        copy = f"{workspace}/scratch/0"
        task = {"command": command, "inputs": list_folder(files), "deadline": timeout}
        manifest = records.Manifest(
            shared={**task, "keeps_changes": True, "grants": {}},
            tasks=[{"index": 0}],
            variables={**variables, "GRIDKIT_JOB_FILES": copy},
            input_folder=files,
            patience=timeout,
            job_folder=self._folder.path,
            launcher=self._launcher,
            workspace=workspace,
        )
        bundle = _OneCall(self._temporary)
        bundle.abandoned = abandoned
        bundle.create(manifest)
        try:
            relay(bundle, manifest)
        except RELAY_FAULTS as fault:
            raise programs.ProgramFailed(f"the launcher failed: {fault}") from None
        finally:
            bundle.close_count()
        outcomes = read_report(bundle.report_path(0)).outcomes
        if not outcomes:
            raise programs.ProgramFailed("it was ended before its time")
        made = f"{bundle.results}/0"
        if outcomes[0].verdict != records.DONE:
            kind = TimedOut if outcomes[0].exhausted else programs.ProgramFailed
            raise kind(outcomes[0].cause, outcomes[0].detail)
        if os.path.exists(stdout := f"{made}/stdout") and (
            os.path.getsize(stdout) > programs.MAX_OUTPUT
        ):
            raise TooMuchOutput(f"it printed more than {programs.MAX_OUTPUT:,} bytes")
        output = read_file(stdout).replace(os.fsencode(copy), os.fsencode(files))
        errors = read_end_of(f"{made}/stderr", programs.TAIL_LENGTH)
        for stream in records.STREAMS:
            remove_tree(f"{made}/{stream}")
        open_to_all(made)
        _merge(made, files)
        return output, errors


def _merge(made: str, files: str) -> None:
    """Move a tree's files into another."""
    for top, _, names in os.walk(made):
        os.makedirs(folder := files + top.removeprefix(made), exist_ok=True)
        os.chmod(folder, 0o755)
        for name in names:
            os.rename(f"{top}/{name}", f"{folder}/{name}")
