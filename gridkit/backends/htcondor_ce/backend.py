"""The back end for an HTCondor-CE: its options, and how HTCondor's commands are to log in."""

from __future__ import annotations

import os
import re

from gridkit.backends.arc import settings as arc
from gridkit.backends.batch import settings
from gridkit.backends.batch.backend import BatchBackend
from gridkit.backends.htcondor_ce.scheduler import (
    ADDRESS,
    LIMITS,
    SITE,
    WITH_CREDENTIAL,
    RemoteSchedd,
)
from gridkit.backends.interface import Option
from gridkit.base.errors import BadInput, printable
from gridkit.base.unix.programs import SYSTEM_PATH, find_program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.batch import sizing
    from gridkit.backends.batch.agent_folder import BatchSubmission
    from gridkit.backends.interface import BackendPaths, Launch, Needs

PORT = 9619

_TAKEN = ("memory", "python", "scratch", "bundle_time", "poll", "commands")
_CREDENTIAL = ("proxy", "token", "trusted_cas")
# Both methods check the host's certificate before they show a credential.
_SECURITY = {
    "SEC_CLIENT_AUTHENTICATION": "REQUIRED",
    "SEC_CLIENT_ENCRYPTION": "REQUIRED",
    "SEC_CLIENT_INTEGRITY": "REQUIRED",
    "SSL_SKIP_HOST_CHECK": "false",
    "BOOTSTRAP_SSL_SERVER_TRUST": "false",
    "BOOTSTRAP_SSL_SERVER_TRUST_PROMPT_USER": "false",
    "DELEGATE_JOB_GSI_CREDENTIALS": "true",
    "DELEGATE_FULL_JOB_GSI_CREDENTIALS": "false",
}


def address(text: str) -> str:
    """In full, as host:port."""
    found = re.fullmatch(r"(?:condor://)?(\w[\w.-]{0,252})(?::([0-9]{1,5}))?/?", text, re.ASCII)
    if not found or not 0 < int(found[2] or PORT) < 65536:
        raise ValueError(f"{printable(text[:200])!r} is not like host:{PORT}")
    return f"{found[1].lower()}:{int(found[2] or PORT)}"


def find_commands() -> str:
    """The folder of HTCondor's commands; empty if they are not installed."""
    path = f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}"
    return os.path.dirname(find_program(RemoteSchedd.COMMANDS[0], path) or "")


def _lack_of_landlock() -> str:
    from gridkit.base.unix import landlock

    cause = "this kernel has no Landlock, so an HTCondor-CE could write to any of your files"
    return "" if landlock.abi() else cause


def _as_batch_options(paths: BackendPaths, options: Mapping[str, Any]) -> dict[str, Any]:
    condor = {**_SECURITY, ADDRESS: options["remote"], SITE: paths.site}
    condor["SEC_CLIENT_AUTHENTICATION_METHODS"] = "SCITOKENS" if "token" in options else "SSL"
    if "trusted_cas" in options:
        condor["AUTH_SSL_CLIENT_CADIR"] = options["trusted_cas"]
        condor["AUTH_SSL_CLIENT_USE_DEFAULT_CAS"] = "false"
    if "token" in options:
        condor["SCITOKENS_FILE"] = options["token"]
    else:
        condor["AUTH_SSL_USE_CLIENT_PROXY_ENV_VAR"] = "true"
    variables = {f"_CONDOR_{name}": value for name, value in condor.items()}
    return {
        **options,
        **vars(LIMITS),
        # This host's own HTCondor settings might weaken the above.
        "variables": {**variables, "CONDOR_CONFIG": "/dev/null"}
        | ({arc.PROXY: options["proxy"]} if "proxy" in options else {}),
        "shared": f"{paths.common}/files",
        "controller": options["remote"].rpartition(":")[0],
        "pool": "default",
    }


class HTCondorCE(BatchBackend):
    KIND = "htcondor"
    SYSTEM = RemoteSchedd
    OPTIONS = (
        *{
            e.name: e for e in (*settings.OPTIONS, *arc.OPTIONS) if e.name in _TAKEN + _CREDENTIAL
        }.values(),
        Option(name="remote", metavar="HOST[:PORT]", convert=address, help="an HTCondor-CE"),
    )
    RETIRES_LOCAL = False

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        super().__init__(paths, _as_batch_options(paths, options))

    @classmethod
    def set_up(cls, paths: BackendPaths, options: dict[str, Any]) -> None:
        if lack := _lack_of_landlock():
            raise BadInput(lack)
        arc.take_credentials(options, "an HTCondor-CE")
        whole = _as_batch_options(paths, options)
        super().set_up(paths, whole)
        options["commands"] = whole["commands"]

    def refusal(self, needs: Needs) -> str:
        try:
            if needs.scientist and arc.credential_of(self.paths, needs.scientist):
                return f"it cannot be sent work with {printable(needs.scientist)}'s own credential"
        except BadInput as error:  # in proxy.conf
            return str(error)
        return _lack_of_landlock() or super().refusal(needs)

    def submit(self, launches: Sequence[Launch]) -> None:
        arc.send_proxy_along(launches)
        super().submit(launches)

    def describe(self, *, idle: bool = False) -> dict[str, object]:
        """Without the figures of its nodes, which are unknown."""
        return {
            name: max(0, value) if isinstance(value, int) else value
            for name, value in super().describe(idle=idle).items()
            if not name.startswith("GlueHost")
        }

    def limit_on_following(self) -> str:
        return "shows a workunit's output only once its batch job has ended"

    def _submission(
        self, needs: Needs, size: sizing.Size, wall: int, most: float
    ) -> BatchSubmission:
        submission = super()._submission(needs, size, wall, most)
        if needs.uses_storage:
            submission.options = {**self.options, WITH_CREDENTIAL: True}
        return submission


BACKEND = HTCondorCE
