"""Keeping a CE in the store for each published one that can be sent work. See gridkit-grid(7)."""

from __future__ import annotations

import contextlib
import json
import os
import re

from gridkit.backends.arc import settings as arc
from gridkit.backends.on_demand import Capacity
from gridkit.backends.registry import HTCONDOR_CE
from gridkit.base.errors import BadInput
from gridkit.base.files import remove_tree
from gridkit.base.home import home_folder
from gridkit.broker.backlog import FREE, RESPONSE, RUNNING, TOTAL, WAITING, WORST_RESPONSE
from gridkit.broker.placeholders import NO_LIMIT, real_figure
from gridkit.flow.configuration import read_configuration
from gridkit.state.tables import bundles, registry
from gridkit.state.tables.registry import CE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gridkit.classad import ClassAd
    from gridkit.flow.ces.information import Information
    from gridkit.state.site_state import SiteState

    Wanted = dict[str, tuple[str, dict[str, Any]]]  # kind and options, by name

_CREDENTIAL = ("proxy", "token", "trusted_cas")
_ROUTE = (*_CREDENTIAL, "url", "queue", "remote", "commands")  # an agent follows one of these
_OWN = (*_ROUTE, "published", "most_slots", "withdrawn")  # the rest are the administrator's
_MOST_SLOTS = 100
_WAIT_SECONDS = 60  # guessed for each waiting job, where no response time is published


def wanted_ces(site: SiteState, information: Information) -> Wanted:
    """The published CEs that admit one of the site's VOs, and whose text is sound."""
    settings = read_configuration().get("grid", {})
    if not (settings.get("vo") and (resources := information.published)):
        return {}
    from gridkit.backends.htcondor_ce.backend import address, find_commands
    from gridkit.base.unix import landlock
    from gridkit.broker.access import Access
    from gridkit.broker.glue import endpoints
    from gridkit.broker.table.rowsets import to_rows

    common = {"published": settings["vo"], "most_slots": settings.get("slots", _MOST_SLOTS)}
    common |= _credential(site, settings)
    # Without Landlock, a stranger's schedd could say where its files are to be written.
    access, commands, found = Access(resources), landlock.abi() and find_commands(), {}
    for vo in settings["vo"]:
        for row in to_rows(access.rows(vo, f"/{vo}")[1]):
            kind, where, queue = endpoints.endpoint(resources.ad(row))
            if not re.fullmatch(registry.CE_NAME, name := resources.id(row), re.ASCII):
                continue
            with contextlib.suppress(ValueError):
                if kind == endpoints.ARC:
                    own = {"url": arc.service_url(where), "queue": arc.plain_name(queue)}
                    found[name] = "arc", {**common, **own}
                elif kind == endpoints.HTCONDOR and commands:
                    own = {"remote": address(where), "commands": commands}
                    found[name] = HTCONDOR_CE, {**common, **own}
    return found


def _credential(site: SiteState, settings: dict[str, Any]) -> dict[str, Any]:
    """From gridkit.conf, or else the environment, or else as last time: cron has no environment."""
    chosen = {
        name: os.path.join(home_folder(), os.path.expanduser(settings[key]))
        for name, key in zip(_CREDENTIAL, ("proxy", "token_file", "trusted_cas"))
        if key in settings
    }
    options = (json.loads(ce.options) for ce in registry.every(site.store, CE))
    last: dict[str, Any] = next((each for each in options if "published" in each), {})
    if "token" in chosen:
        chosen.pop("proxy", None)
    if not (chosen.keys() & ("proxy", "token") or os.environ.keys() & (arc.PROXY, arc.TOKEN)):
        chosen |= {name: last[name] for name in ("proxy", "token") if name in last}
    if "trusted_cas" in last and arc.CAS not in os.environ:
        chosen.setdefault("trusted_cas", last["trusted_cas"])
    try:
        arc.take_credentials(chosen, "")
    except BadInput:  # A CE that is chosen will say that this is missing.
        chosen["proxy"] = f"{home_folder()}/proxy"
        arc.take_credentials(chosen, "")
    # Never the system's CAs, from which anybody can have a certificate.
    return {"trusted_cas": arc.USUAL_CAS, **chosen}


def bring_up_to_date(site: SiteState, wanted: Wanted, keeps_inputs: Callable[[CE], bool]) -> bool:
    """Add, change and remove them. Returns False if some must wait for their work to come back."""
    store, is_whole, removed = site.store, True, []
    with store:
        busy, new = bundles.busy_ces(store), dict(wanted)
        for ce in registry.every(store, CE):
            kind, options = new.pop(ce.name, ("", {}))
            if "published" not in (before := json.loads(ce.options)):
                continue  # the administrator's own
            if kind == ce.backend and all(before.get(key) == options.get(key) for key in _ROUTE):
                after = {key: before[key] for key in before.keys() - _OWN} | options
            elif ce.key in busy or keeps_inputs(ce):
                after, is_whole = {**before, "withdrawn": True}, False
            elif kind:
                after = {key: before[key] for key in before.keys() - _OWN} | options
                removed.append(ce.key)  # its troubles were those of another route
            else:
                registry.remove(store, CE, ce.name)
                removed.append(ce.key)
                continue
            if after != before:
                kind = ce.backend if "withdrawn" in after else kind
                registry.change(store, CE, ce.name, backend=kind, options=json.dumps(after))
        for name, (kind, options) in new.items():
            registry.add(store, CE, name, backend=kind, options=json.dumps(options))
    for key in removed:
        remove_tree(site.layout.ce(key))
    return is_whole


def capacity(ad: ClassAd | None, most_slots: int) -> Capacity:
    def figure(name: str) -> int:
        return real_figure(ad.evaluate(name)) if ad else 0

    sizes = (figure("GlueCEInfoTotalCPUs"), figure("GlueCEPolicyMaxRunningJobs"), most_slots)
    return Capacity(
        slots=min(filter(None, sizes)),
        free=max(map(figure, FREE)),
        seconds=60 * figure("GlueCEPolicyMaxWallClockTime"),
    )


def unpublished_figures(ad: ClassAd, slots: int) -> dict[str, object]:
    """What stands in for those that it leaves out, so that the usual Ranks have a value."""
    wait = _WAIT_SECONDS * real_figure(ad.evaluate(WAITING))
    return {
        "GlueCEInfoTotalCPUs": slots,
        **dict.fromkeys((*FREE, RUNNING, WAITING, TOTAL), 0),
        **dict.fromkeys((RESPONSE, WORST_RESPONSE), wait),
        **dict.fromkeys(("GlueCEPolicyMaxWallClockTime", "GlueCEPolicyMaxCPUTime"), NO_LIMIT),
    }
