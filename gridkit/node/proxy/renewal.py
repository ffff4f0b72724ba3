"""Replacing a proxy that is near its end."""

from __future__ import annotations

import os
import time

from gridkit.base.errors import GridError
from gridkit.base.files import draft_of, remove_drafts, remove_file, sync
from gridkit.base.record import Record
from gridkit.base.text import read_text
from gridkit.base.unix.programs import SYSTEM_PATH, ProgramFailed, output_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

LONGEST_LIFETIME = 24 * 3600
ADVICE = "store a new credential with myproxy-init, for longer"

_LONGEST_RENEWAL = 3600  # seconds
_CLOCK_SKEW = 600
_CHECK_SECONDS = 10
_MAX_SECRET_BYTES = 500


class NoProxy(GridError):
    """No server gave a usable proxy."""


class RenewalRequest(Record):
    """Whose proxy to fetch, from where, and as whom. See gridkit-proxy.conf(5)."""

    servers: Sequence[str] = ()  # each is HOST:PORT
    user: str = ""
    subject: str = ""
    credential_name: str = ""
    voms: Sequence[str] = ()
    lifetime: int = 12 * 3600
    renew_below: int = 0  # by default, half the lifetime
    timeout: int = 30
    certificate: str = ""
    key: str = ""
    trusted_cas: str = ""
    pass_phrase_file: str = ""

    @property
    def threshold(self) -> int:
        return self.renew_below or self.lifetime // 2


def seconds_valid(path: str, request: RenewalRequest) -> int:
    """A proxy's remaining seconds; 0 if it is missing, damaged, expired or another's."""
    try:
        return _checked(path, request) if os.path.exists(path) else 0
    except (ProgramFailed, NoProxy):
        return 0


def renew(path: str, request: RenewalRequest, to_outlast: int = 0) -> int:
    """Try the servers until one gives a proxy that lasts long enough. Returns its seconds."""
    folder, name = os.path.split(os.path.abspath(path))
    remove_drafts(folder, name, before=time.time() - _LONGEST_RENEWAL)  # each may hold a key
    fresh = draft_of(f"{folder}/{name}")
    causes, best = [], 0
    for server in request.servers:
        os.close(os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            _log_on(server, request, fresh)
            os.chmod(fresh, 0o600)
            seconds = _checked(fresh, request)
            if seconds <= max(best, to_outlast):
                raise NoProxy(f"its proxy ends in {seconds} s; {ADVICE}")
            if seconds > LONGEST_LIFETIME + _CLOCK_SKEW:
                raise NoProxy("its proxy lasts more than 24 hours")
            sync(fresh)
            os.replace(fresh, path)
            best = seconds
            if best > request.threshold:
                break
        except (ProgramFailed, NoProxy) as error:
            causes.append(f"{server}: {error}")
        finally:
            remove_file(fresh)
    if not best:
        raise NoProxy("\n".join(causes))
    return best


def _log_on(server: str, request: RenewalRequest, path: str) -> None:
    host, _, port = server.rpartition(":")
    hours = max(1, min(request.lifetime, LONGEST_LIFETIME) // 3600)
    command = ["myproxy-logon", "-q", "-s", host, "-p", port, "-l", request.user]
    command += ["-t", str(hours), "-o", path, "-S" if request.pass_phrase_file else "-n"]
    if request.credential_name:
        command += ["-k", request.credential_name]
    for each in request.voms:
        command += ["-m", each]
    secret = request.pass_phrase_file and read_text(request.pass_phrase_file, _MAX_SECRET_BYTES)
    output_of(command, _environment(request), request.timeout, secret.partition("\n")[0] + "\n")


def _checked(path: str, request: RenewalRequest) -> int:
    command = ["grid-proxy-info", "-file", path, "-identity", "-timeleft"]
    lines = output_of(command, _environment(request), _CHECK_SECONDS).splitlines()
    if len(lines) != 2 or not lines[1].lstrip("-").isdecimal():
        raise NoProxy("its proxy cannot be read")
    if request.subject and lines[0] != request.subject:
        raise NoProxy(f"its proxy is that of {lines[0]!r}, not of {request.subject!r}")
    return max(0, int(lines[1]))


def _environment(request: RenewalRequest) -> dict[str, str]:
    environment = {**os.environ, "PATH": f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}"}
    if request.certificate:
        environment["X509_USER_CERT"] = request.certificate
        environment["X509_USER_KEY"] = request.key or request.certificate
        environment.pop("X509_USER_PROXY", None)
    if request.trusted_cas:
        environment["X509_CERT_DIR"] = request.trusted_cas
    return environment
