"""Whether the site's back ends would refuse a job that a scientist has not yet sent."""

from __future__ import annotations

from gridkit.base.errors import BadInput
from gridkit.classad import unparse
from gridkit.flow.ces.elements import Elements
from gridkit.flow.dispatch.fitting import Fitting
from gridkit.jobs import screening
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.job import SCRIPT, new_job
from gridkit.jobs.plan import Plan
from gridkit.jobs.template import PROGRAMS
from gridkit.state.tables import jobs, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad import ClassAd
    from gridkit.flow.site import Site
    from gridkit.state.tables.registry import Scientist


def why_refused(site: Site, scientist: Scientist, ad: ClassAd) -> str:
    """Why the dispatcher would find no CE for this workunit. Empty if it would find one.

    It is empty too for a job that would be refused at submission, which gives a better reason.
    """
    plan = _plan(site, scientist, ad.copy())
    if plan is None:
        # A sweep's value, once filled in, can look like an open quote.
        bare = ad.copy()
        for _, arguments in PROGRAMS.values():
            bare.pop(arguments, None)
        if (plan := _plan(site, scientist, bare)) is None:
            return ""
    elements = Elements(site)
    elements.refresh()
    elements.observe()
    fitting, row = Fitting(site, elements), jobs.row_for(plan.job)
    fitting.brokering.refresh()
    return "" if fitting.candidates(row, plan, None) else fitting.why_not(row, plan, None)


def _unnamed_subproject(held: list[str]) -> str:
    if len(held) == 1:
        return held[0]
    from gridkit.flow.intake.submit import DEFAULT_SUBPROJECT

    return DEFAULT_SUBPROJECT


def _plan(site: Site, scientist: Scientist, ad: ClassAd) -> Plan | None:
    """The plan that the ad would get, with the fewest rights that it needs. None if refused."""
    attributes, held = Attributes(ad, None), registry.granted(site.store, scientist.nick)
    for own_executables in (False, True) if scientist.account else (False,):
        try:
            name = attributes.text("Subproject") or _unnamed_subproject(held)
            if name not in held:
                return None
            apps = registry.programs(site.store, registry.APP, name)
            if apps and "Executable" not in ad:
                ad["Executable"] = next(iter(apps))
            job = new_job(owner=scientist.nick, subproject=name, remote=True, apps=list(apps))
            job.ad, job.own_executables = unparse(ad), own_executables
            if script := attributes.text("Script"):
                job.source, job.script = SCRIPT, script
            plan = Plan(job, ad)
            template = plan.template(0, "")
            if "command" not in template.programs:
                return None
            if not own_executables:
                screening.check(template, plan.placeholders, (), apps, split_values=False)
            return plan
        except (screening.NeedsGrant, BadInput):
            continue
    return None
