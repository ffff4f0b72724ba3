"""Choosing the credentials with which a node moves a workunit's files."""

from __future__ import annotations

import os
from time import time

from gridkit.base.files import read_file
from gridkit.bundle.transfers import CREDENTIALS
from gridkit.storage.access import Access
from gridkit.storage.expiry import end_of_proxy, end_of_token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.bundle.transfers import StorageRules

_IS_OWN = "GRIDKIT_OWN_CREDENTIAL"  # of the one that a CE sends: 1, or 0 for the site's


def has_own_from_ce() -> bool:
    return os.environ.get(_IS_OWN) == "1"


def has_expired_from_ce(access: Access) -> bool:
    """Whether the credential in use is one that the CE has sent along, and has ended since."""
    path = access.proxy or access.token_file
    if _IS_OWN not in os.environ or path not in _named_in(os.environ).values():
        return False
    try:
        return (end_of_proxy if access.proxy else end_of_token)(read_file(path).strip()) <= time()
    except (OSError, ValueError, IndexError):
        return False


def choose_access(
    rules: StorageRules, chosen: Mapping[str, str], proxy: str, *, is_batch_job: bool
) -> Access:
    """`chosen` is what the job's Environment sets, and `proxy` its owner's from MyProxy, if any.

    Proxy and token come together from the first identity that has either on this node.
    """
    of_node, of_job = _named_in(os.environ), _named_in(chosen)
    if not rules.is_remote:
        usual = {"proxy": f"/tmp/x509up_u{os.geteuid()}"}
        is_ours = os.path.isfile(usual["proxy"]) and os.stat(usual["proxy"]).st_uid == os.geteuid()
        identities = [of_job, rules.submitters, rules.sites, of_node, usual if is_ours else {}]
    elif has_own_from_ce():
        identities = [of_node]
    elif rules.own_proxy is None:  # a local runner's variables are the administrator's
        identities = [rules.sites, of_node if is_batch_job else {}]
    else:
        identities = [rules.submitters]  # the file that the site keeps for them, if any
    if proxy:
        identities = [{**({} if rules.is_remote else of_job), "proxy": proxy}]
    access = Access(hosts=rules.hosts, only_hosts=rules.is_remote, variables=dict(os.environ))
    for identity in identities:
        paths = {key: identity.get(key, "") for key in ("proxy", "token_file")}
        found = {key: os.path.abspath(at) for key, at in paths.items() if os.access(at, os.R_OK)}
        if found or identity.get("token"):
            vars(access).update(found, token=identity.get("token", ""))
            access.token_is_the_sites = identity is rules.sites or (
                identity is of_node and os.environ.get(_IS_OWN) == "0"
            )
            break
    places = [rules.sites, of_node]
    places[:0] = [] if rules.is_remote else [of_job, rules.submitters]
    folders = filter(os.path.isdir, (each.get("trusted_cas", "") for each in places))
    access.trusted_cas = next(map(os.path.abspath, folders), "")
    return access


def _named_in(variables: Mapping[str, str]) -> dict[str, str]:
    names = {**CREDENTIALS, "token": "BEARER_TOKEN"}
    return {key: variables[name] for key, name in names.items() if variables.get(name)}
