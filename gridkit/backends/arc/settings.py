"""An ARC CE's options, and the credentials that go with them."""

from __future__ import annotations

import os
import re

from gridkit.backends.arc.scheduler import LIMITS
from gridkit.backends.batch import settings
from gridkit.backends.interface import Option
from gridkit.base.errors import BadInput, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from gridkit.backends.interface import BackendPaths, Launch

# The keys of a CE's `variables`. CEs with the same values share an agent.
URL = "URL"
PROXY = "X509_USER_PROXY"
TOKEN = "BEARER_TOKEN_FILE"
CAS = "X509_CERT_DIR"
OWNER = "OWNER"  # the scientist whose credential it is
RENEWAL = "RENEWAL"  # the settings file by which the agent itself renews the proxy

PROXY_MAKER = "grid-proxy-init"
WITH_CREDENTIAL = "with_credential"  # among a submission's options, if its job is to have one

USUAL_CAS = "/etc/grid-security/certificates"
_URL = r"(?:https://)?(\w[\w.-]{0,252}|\[[0-9a-fA-F:]+])(?::([0-9]{1,5}))?((?:/[\w.~-]+)*)/?"
_SHARED_OPTIONS = ("memory", "python", "scratch", "bundle_time", "poll")


def service_url(text: str) -> str:
    """In full, as in https://host:443/arex."""
    found = re.fullmatch(_URL, text, re.ASCII)
    if not found or not 0 < int(found[2] or 443) < 65536:
        raise ValueError(f"{printable(text[:200])!r} is not like https://host:443/arex")
    path = re.sub(r"/rest(/1\.[01])?$", "", found[3]) or "/arex"
    return f"https://{found[1].lower()}:{int(found[2] or 443)}{path}"


def plain_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w./+@:-]{0,199}", text, re.ASCII):
        raise ValueError(f"{printable(text[:100])!r} cannot be such a name")
    return text


OPTIONS = (
    *(each for each in settings.OPTIONS if each.name in _SHARED_OPTIONS),
    *(
        Option(name=name, metavar=metavar, convert=convert, help=purpose)
        for name, metavar, convert, purpose in (
            ("url", "URL", service_url, "of its service, like https://host:443/arex"),
            ("queue", "NAME", plain_name, "its queue, if it has several"),
            ("proxy", "FILE", os.path.abspath, "the X.509 proxy ($X509_USER_PROXY)"),
            ("token", "FILE", os.path.abspath, "a bearer token, in place of a proxy"),
            ("trusted_cas", "DIR", os.path.abspath, "the CAs to trust ($X509_CERT_DIR)"),
        )
    ),
    Option(
        name="runtime",
        metavar="NAME",
        convert=plain_name,
        help="a runtime environment to ask for, such as one that has Python",
        repeated=True,
    ),
)


def record_credentials(options: dict[str, Any]) -> None:
    if "url" not in options:
        raise BadInput("an ARC CE needs --url, like https://host:443/arex")
    take_credentials(options, "an ARC CE")


def take_credentials(options: dict[str, Any], what: str) -> None:
    """Take what the options leave open from the environment, which cron will not have."""
    if not options.keys() & ("proxy", "token"):
        usual = f"/tmp/x509up_u{os.getuid()}"
        if os.environ.get(PROXY):
            options["proxy"] = os.path.abspath(os.environ[PROXY])
        elif os.environ.get(TOKEN):
            options["token"] = os.path.abspath(os.environ[TOKEN])
        elif os.path.exists(usual) and os.lstat(usual).st_uid == os.getuid():
            options["proxy"] = usual
        else:
            raise BadInput(f"{what} needs a credential: set {PROXY}, or give --proxy or --token")
    if options.keys() >= {"proxy", "token"}:
        raise BadInput(f"{what} has a proxy or a token, not both; take one back with none")
    if cas := os.environ.get(CAS) or (USUAL_CAS if os.path.isdir(USUAL_CAS) else ""):
        options.setdefault("trusted_cas", os.path.abspath(cas))


def as_batch_options(paths: BackendPaths, options: Mapping[str, Any]) -> dict[str, Any]:
    """What the batch back end needs beside `url`, `queue`, and `proxy` or `token`."""
    named = {URL: "url", PROXY: "proxy", TOKEN: "token", CAS: "trusted_cas"}
    named |= {OWNER: "owner", RENEWAL: "renewal"}
    return {
        **options,
        **vars(LIMITS),
        "variables": {key: options[name] for key, name in named.items() if options.get(name)},
        "commands": "",
        "shared": f"{paths.common}/files",
        "controller": options["url"].split("/")[2].rpartition(":")[0],
    }


def credential_of(paths: BackendPaths, owner: str) -> dict[str, str]:
    """The options that name a scientist's own credential; none if they have none."""
    from gridkit.node.proxy.settings import FILE_NAME, own_credential

    file = f"{os.path.dirname(paths.bundles)}/{FILE_NAME}"
    kind, path = own_credential(file, owner)
    if kind and not path:
        return {kind: f"{paths.common}/proxies/{owner}", "owner": owner, "renewal": file}
    return {kind: path, "owner": owner} if kind else {}


def send_proxy_along(launches: Sequence[Launch]) -> None:
    """A node of another site cannot log on to MyProxy as this one, so it is sent the proxy."""
    for launch in launches:
        for fields in (launch.manifest.shared, *launch.manifest.tasks):
            if fields.get("proxy"):
                del fields["proxy"]  # type: ignore[attr-defined]
                launch.needs.uses_storage = True
