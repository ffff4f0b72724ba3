"""Which of the site's CEs a workunit can run on, by its back end and by the broker."""

from __future__ import annotations

from functools import cached_property, partial

from gridkit.backends.interface import Needs
from gridkit.base.errors import NotAllowed
from gridkit.flow import versions
from gridkit.flow.dispatch.in_place import InPlace
from gridkit.jobs.job import SCRIPT
from gridkit.state.tables import history, registry, waiting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from gridkit.classad import ClassAd
    from gridkit.flow.ces.elements import Element, Elements
    from gridkit.flow.dispatch.brokering import Brokering
    from gridkit.flow.site import Site
    from gridkit.flow.storage.clients import MissingClients
    from gridkit.jobs.plan import Plan
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.workunits import Workunit

_VO = "VirtualOrganisation"


class Fitting:
    """A `unit` of None stands for each workunit not yet tried, of a job where those are alike."""

    def __init__(self, site: Site, elements: Elements) -> None:
        self._site = site
        self._elements = elements
        self._in_place = InPlace(site.store)

    @cached_property
    def brokering(self) -> Brokering:
        """A pass with nothing to send does without the broker."""
        from gridkit.flow.dispatch.brokering import Brokering

        return Brokering(self._elements)

    def candidates(self, job: JobRow, plan: Plan, unit: Workunit | None) -> list[Element]:
        """The CEs that fit, without those to avoid, unless that would leave none."""
        elements, fits = self._elements.all, self.brokering.fits
        ad, needs = self._asks(job, plan, unit)
        if self._over_cap(job, needs):
            return []
        tried = self._tried(job, unit)
        hosts = {each.host() for each in elements if each.name in tried}
        rested = {each.name for each in elements if each.is_rested()}
        siblings = {each.name for each in elements if hosts and each.host() in hosts}
        refusal = partial(self._refusal, job, plan, unit, needs)
        vo = ad.evaluate(_VO)
        among = frozenset(each.name for each in elements if each.takes_vo(vo) and not refusal(each))
        fitting = fits(ad, among)
        # The broker is asked anew, since CEs that are close to fewer inputs may now come into play.
        for avoided in filter(None, (rested, tried, siblings)):
            if others := fits(ad, among - avoided):
                among, fitting = among - avoided, others
        names = dict(fitting)
        return [each for each in elements if each.name in names]

    def bars(self, candidates: Collection[Element]) -> str:
        """The `barred` of a job or workunit that has these candidates."""
        return waiting.bars(each.key for each in self._elements.all if each not in candidates)

    def why_not(self, job: JobRow, plan: Plan, unit: Workunit | None) -> str:
        ad, needs = self._asks(job, plan, unit)
        if over_cap := self._over_cap(job, needs):
            return over_cap
        matching = dict(self.brokering.fits(ad))
        for element in self._elements.all:
            if element.name in matching and not element.takes_vo(ad.evaluate(_VO)):
                vos = ", ".join(element.published_for)
                return f"{element.name} matches, but this site sends it only the work of {vos}"
            if element.name in matching:
                return (
                    f"{element.name} matches, but {self._refusal(job, plan, unit, needs, element)}"
                )
        return self.brokering.why_not(ad)

    def likeness(self, job: JobRow, plan: Plan, unit: Workunit, element: Element) -> object:
        """Workunits that are alike in this can share a bundle for that CE."""
        backend = element.backend
        if backend.READS_TASKS and backend.refusal(self._asks(job, plan, unit)[1]):
            return None
        if (kind := plan.kind(unit.idx, unit.line)) is not None:
            return kind, self._tried(job, unit)
        ad = plan.ad(unit.idx, unit.line)
        brokered = self.brokering.fits(ad), self.brokering.broker_info(ad, element)
        in_place = self._in_place.refusal(job, plan, plan.node_of(unit.idx, unit.line), element)
        needs = needs_of(self._site, job, plan, unit.idx, unit.line)
        return self._tried(job, unit), brokered, vars(needs), in_place

    def _refusal(
        self, job: JobRow, plan: Plan, unit: Workunit | None, needs: Needs, element: Element
    ) -> str:
        node = plan.node_of(unit.idx, unit.line) if unit else 0
        in_place = self._in_place.refusal(job, plan, node, element)
        lack = needs.uses_storage and self._missing_clients.refusal(job, unit, element.name)
        return in_place or lack or element.backend.refusal(needs)

    @cached_property
    def _missing_clients(self) -> MissingClients:
        from gridkit.flow.storage.clients import MissingClients

        return MissingClients(self._site.store)

    def _over_cap(self, job: JobRow, needs: Needs) -> str:
        owner = needs.cpus > 1 and registry.find(self._site.store, registry.Scientist, job.owner)
        if owner and owner.max_cores is not None and needs.cpus > owner.max_cores:
            return f"it asks for {needs.cpus} cores, and {owner.nick}'s cap is {owner.max_cores}"
        return ""

    def _asks(self, job: JobRow, plan: Plan, unit: Workunit | None) -> tuple[ClassAd, Needs]:
        index, line = (unit.idx, unit.line) if unit else (0, "")
        needs = needs_of(self._site, job, plan, index, line)
        if unit and any(each.backend.READS_TASKS for each in self._elements.all):
            folder = self._site.layout.job(job.id)
            needs.task = plan.task(index, line, folder.files, needs.apps, folder.output)
            if job.waves:
                needs.task = {**needs.task, "in_waves": True}
            needs.input_folder = folder.files
        return plan.ad(index, line), needs

    def _tried(self, job: JobRow, unit: Workunit | None) -> frozenset[str]:
        if not unit or unit.attempts < unit.wave or len(self._elements.by_key) == 1:
            return frozenset()
        return history.ces_that_failed(self._site.store, job, unit)


def needs_of(site: Site, job: JobRow, plan: Plan, index: int, line: str) -> Needs:
    template = plan.template(index, line)
    program = template.programs["command"][0]
    own, number, row = plan.part(index, line)
    if own.placeholders.are_in(program):
        program = own.placeholders.fill(program, own.values(number, row))
    is_app = program in plan.job.apps or not plan.job.own_executables
    needs = Needs(
        job_id=job.staging_id,
        subproject=job.subproject,
        scientist=job.owner,
        apps=versions.programs_of(site.store, job, registry.APP),
        app=program if is_app else "",
        scripted=plan.job.source == SCRIPT,
        account=_account(site, job) if plan.job.needs_own_account else "",
        prologue="prologue" in template.programs,
        epilogue="epilogue" in template.programs,
        environment=bool(template.environment),
        cpus=template.cpus,
        memory=template.memory,
        gpus=template.gpus,
        uses_storage=plan.job.uses_storage,
        reuses_inputs=(plan.job.has_files or plan.job.uses_storage)
        and (job.total > 1 or job.waves > 0),
        seconds=job.mean_seconds,
    )
    if plan.job.remote:
        from gridkit.flow.hooks.confinement import add_confinement

        add_confinement(needs, site, job, plan, index, line)
    return needs


def _account(site: Site, job: JobRow) -> str:
    scientist = registry.find(site.store, registry.Scientist, job.owner)
    if not scientist or not scientist.account:
        raise NotAllowed(f"{job.owner} may no longer run executables of their own")
    return scientist.account


def are_alike(plan: Plan) -> bool:
    """Whether all of a job's workunits ask the same of a CE."""
    if not plan.uniform:
        return False
    return not plan.placeholders.are_in(plan.template(0, "").programs["command"][0])
