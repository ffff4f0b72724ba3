"""The back end for one queue of an ARC CE.

It is a batch back end whose bundles travel as their jobs' files. A scientist who has a credential
has a back end of their own behind it, with its own agent.
"""

from __future__ import annotations

import json
import os

from gridkit.backends.arc import settings
from gridkit.backends.arc.scheduler import Arc
from gridkit.backends.batch.backend import BatchBackend
from gridkit.backends.batch.by_account import ByAccount
from gridkit.base.errors import BadInput, printable
from gridkit.base.files import change_stamp, list_folder, make_folder, read_file, write_atomically
from gridkit.base.unix.programs import SYSTEM_PATH, find_program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch import sizing
    from gridkit.backends.batch.agent_folder import BatchSubmission
    from gridkit.backends.interface import BackendPaths, Launch, Needs

_UNKNOWN = ("GlueHostArchitectureSMPSize", "GlueHostMainMemoryRAMSize")


class ArcQueue(BatchBackend):
    """With one credential."""

    KIND = "arc"
    SYSTEM = Arc
    OPTIONS = settings.OPTIONS
    RETIRES_LOCAL = False

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        super().__init__(paths, settings.as_batch_options(paths, options))
        self._published: tuple[object, dict[str, object]] = None, {}

    @classmethod
    def set_up(cls, paths: BackendPaths, options: dict[str, Any]) -> None:
        from gridkit.backends.arc.set_up import set_up

        set_up(paths, options)

    def refusal(self, needs: Needs) -> str:
        if needs.gpus:
            return "ARC has no general way to ask for a GPU"
        if needs.account:
            return f"{printable(needs.scientist)}'s own executables need a credential of their own"
        if needs.uses_storage and "proxy" in self.options and not _can_make_proxies():
            return f"{settings.PROXY_MAKER} is not installed, so the job could be given no proxy"
        # The CE's room tells only of the site's own agent.
        paused = self._folder.why_paused(self._ce) if "owner" in self.options else ""
        return paused or super().refusal(needs)

    def describe(self, *, idle: bool = False) -> dict[str, object]:
        """The site's own description, with the state less this CE's own jobs."""
        from gridkit.backends.arc.information import ads_path, description

        if (stamp := change_stamp(ads_path(self._folder.path))) != self._published[0]:
            self._published = stamp, description(self._folder.path, self.options["queue"])
        own = {
            name: max(0, value) if isinstance(value, int) else value  # the site's counts lag
            for name, value in super().describe(idle=idle).items()
            if name not in _UNKNOWN
        }
        state = {name: value for name, value in own.items() if name.startswith("GlueCEState")}
        return {**own, **self._published[1], **state}

    def submit(self, launches: Sequence[Launch]) -> None:
        settings.send_proxy_along(launches)
        super().submit(launches)

    def _submission(
        self, needs: Needs, size: sizing.Size, wall: int, most: float
    ) -> BatchSubmission:
        submission = super()._submission(needs, size, wall, most)
        if needs.uses_storage:
            submission.options = {**self.options, settings.WITH_CREDENTIAL: True}
        return submission


class ArcBackend(ByAccount, ArcQueue):
    PLAIN = ArcQueue

    def _account_for(self, needs: Needs) -> str:
        """A change of a scientist's credential takes effect once they have no bundle out."""
        owner = needs.scientist
        if not owner or list_folder(f"{self._accounts}/{owner}"):
            return owner
        if not (credential := settings.credential_of(self.paths, owner)):
            return ""
        if (text := json.dumps(credential).encode()) != read_file(self._choice(owner)):
            make_folder(os.path.dirname(self._choice(owner)))
            write_atomically(self._choice(owner), text)
        known = self._backends.get(owner)
        if known and not credential.items() <= known.options.items():
            del self._backends[owner]
        return owner

    def _options_for(self, account: str) -> dict[str, Any]:
        rest = {key: value for key, value in self.options.items() if key not in ("proxy", "token")}
        return {**rest, **json.loads(read_file(self._choice(account)))}

    def _choice(self, owner: str) -> str:
        return f"{self.paths.folder}/credentials/{owner}"

    def refusal(self, needs: Needs) -> str:
        try:
            return super().refusal(needs)
        except BadInput as error:  # in proxy.conf
            return str(error)


def _can_make_proxies() -> bool:
    return bool(find_program(settings.PROXY_MAKER, f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}"))


BACKEND = ArcBackend
