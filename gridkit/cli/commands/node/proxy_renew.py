"""gk-proxy-renew: keep a short-lived proxy fresh, from cron."""

from __future__ import annotations

import os
import pwd
import signal

from gridkit.base.errors import EXIT_OK, BadInput
from gridkit.base.home import home_folder
from gridkit.base.units import parse_duration
from gridkit.cli.arguments import Parser
from gridkit.node.proxy import settings
from gridkit.node.proxy.renewal import ADVICE, NoProxy, RenewalRequest, renew, seconds_valid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main(argv: list[str]) -> int:
    chosen = _chosen(argv)
    path = chosen.get("proxy") or os.environ.get("X509_USER_PROXY") or f"/tmp/x509up_u{os.getuid()}"
    request = RenewalRequest(**chosen)
    request.user = request.user or _own_name()
    request.servers = request.servers or _servers_in_environment()
    if request.threshold >= request.lifetime:
        raise BadInput("a new proxy would be due at once; renew below less than its lifetime")
    if not os.access(os.path.dirname(os.path.abspath(path)), os.W_OK):
        raise BadInput(f"{path} is not in a folder that you can write to")
    # So that myproxy-logon is ended, and what it has written is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    left = seconds_valid(path, request)
    if left <= request.threshold or chosen.get("force"):
        try:
            left = renew(path, request, min(left, request.threshold))
        except NoProxy as error:
            state = f"it ends in {left // 60} minutes" if left else "there is no valid proxy"
            raise NoProxy(f"{path} is not renewed; {state}\n{error}") from None
        if left <= request.threshold:
            raise NoProxy(f"{path} is renewed, but for only {left // 60} minutes; {ADVICE}")
    return EXIT_OK


def _chosen(argv: list[str]) -> dict[str, Any]:
    parser = Parser(
        "gk-proxy-renew", "Fetch a new proxy from MyProxy if the old one is near its end."
    )
    add = parser.add_argument
    add("--config", metavar="FILE", help=f"by default $GRIDKIT_HOME/{settings.FILE_NAME}")
    add("--proxy", metavar="FILE", help="by default $X509_USER_PROXY, or /tmp/x509up_uUID")
    add("--server", dest="servers", metavar="HOST[:PORT]", type=settings.server, action="append")
    add("--user", metavar="NAME", help="the credential's user name; by default, yours")
    add("--lifetime", metavar="TIME", type=settings.lifetime, help="at most 24h; by default 12h")
    add("--renew-below", metavar="TIME", type=settings.margin, help="by default, half the lifetime")
    add("--timeout", metavar="TIME", type=parse_duration, help="for each server; by default 30s")
    add("--certificate", metavar="FILE", help="who asks, such as a robot")
    add("--key", metavar="FILE", help="that certificate's key, with no pass phrase")
    add("--pass-phrase-file", metavar="FILE", help="holds the credential's pass phrase")
    add("--force", action="store_true", help="renew it however long it is still valid")
    options = parser.parse_args(argv)
    if options.config and not os.path.exists(options.config):
        raise BadInput(f"{options.config}: No such file or directory")
    from_file = settings.own_settings(options.config or f"{home_folder()}/{settings.FILE_NAME}")
    return {**from_file, **{name: value for name, value in vars(options).items() if value}}


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        raise BadInput(f"user {os.getuid()} has no name; give one with --user") from None


def _servers_in_environment() -> list[str]:
    port = os.environ.get("MYPROXY_SERVER_PORT")
    names = os.environ.get("MYPROXY_SERVER", "").replace(",", " ").split()
    if not names:
        raise BadInput("name a MyProxy server, with --server or in the settings")
    try:
        return [settings.server(f"{x}:{port}" if port and ":" not in x else x) for x in names]
    except ValueError as error:
        raise BadInput(f"MYPROXY_SERVER: {error}") from None
