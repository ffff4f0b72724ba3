"""Why a job that is neither held nor unmatched is not running, or not ending."""

from __future__ import annotations

from collections import Counter
from functools import cache, cached_property

from gridkit.base.files import spare_room
from gridkit.base.unix.locks import is_locked
from gridkit.flow import heartbeat
from gridkit.state.tables import bundles, registry
from gridkit.state.tables.waiting import barred_ces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.interface import Backend, Whereabouts
    from gridkit.flow.site import Site
    from gridkit.state.tables.bundles import BundleRow
    from gridkit.state.tables.jobs import JobRow

_MOST_NAMES = 5
_NO_DISPATCHER = "no dispatcher is running; start gk-dispatch"


class Reasons:
    """It reads the site once, for any number of jobs."""

    def __init__(self, site: Site, *, for_scientist: bool = False) -> None:
        self._site = site
        self._no_dispatcher = (
            _NO_DISPATCHER + " on the broker, or ask its administrator" * for_scientist
        )
        self._allowance = cache(self._find_allowance)
        self._rationed = cache(self._find_rationed)
        self._has_free_slot = cache(self._find_free_slot)
        self._backends = Backends(site)
        self._lacks_gpus = cache(self._find_lack_of_gpus)
        self._trouble = cache(self._find_trouble)

    def of(self, job: JobRow, running: int) -> str:
        if job.ended or (job.state not in ("queued", "running") and not running):
            return job.reason
        is_attended = self._has_dispatcher or job.key in self._running_alone
        if job.reason or job.stop:
            first, newline, rest = job.reason.partition("\n")
            return job.reason if is_attended else f"{first}; {self._no_dispatcher}{newline}{rest}"
        out = self._out.get(job.key, [])
        for ce in {bundle.ce for bundle in out}:
            if trouble := self._trouble(ce):
                return trouble if is_attended else f"{trouble}; {self._no_dispatcher}"
        unverified = sum(bundle.unverified for bundle in out)
        is_running = running > unverified
        if not is_attended:  # what is running would never be collected
            return self.capped(job) or self._no_dispatcher
        if unverified or job.unassimilated:
            hook = "verifier" if unverified else "assimilator"
            return f"{unverified or job.unassimilated:,} of its results wait for the {hook}"
        if not job.ready and job.can_make and self._is_being_fed(job):
            return "its workunits are being made, by its script or from its inputs"
        return "" if is_running else self._queued(job, out)

    def _queued(self, job: JobRow, out: list[BundleRow]) -> str:
        if out:
            said = Counter(self._backends.whereabouts(bundle).reason for bundle in out)
            why = "; ".join([text for text, _ in said.most_common() if text][:_MOST_NAMES])
            names = _listed({bundle.ce_name for bundle in out})
            return f"it waits in the queue of {names}{f' ({why})' if why else ''}"
        if capped := self.capped(job):
            return capped
        ces = self._ces.keys() - barred_ces(job.barred)
        if (rationed := self._rationed(job.owner)) and any(map(self._has_free_slot, ces)):
            return rationed
        troubles = "".join(f"; {each}" for each in map(self._trouble, sorted(ces)) if each)
        names = _listed({self._ces[each].name for each in ces})
        others = any(self._owners_on.get(ce, set()) - {job.owner} for ce in ces)
        share = ", which it shares with other scientists' jobs by recent use" if others else ""
        lack = "GPU" if any(map(self._lacks_gpus, ces)) else "slot"
        return f"it waits for a free {lack} on {names}{share}{troubles}"

    def capped(self, job: JobRow) -> str:
        """What stops it until somebody makes room, or the day ends."""
        if job.stop or job.ended or job.sent:
            return ""
        ended = job.done + job.failed
        if self._spare_room <= (ended and job.bytes // ended):
            return "the site's disk is nearly full, so no more work starts"
        left, why = self._allowance(job.owner)
        return why if left <= 0 else ""

    def _find_allowance(self, nick: str) -> tuple[int, str]:
        from gridkit.flow.intake.caps import allowance

        return allowance(self._site.store, nick)

    def _find_rationed(self, nick: str) -> str:
        """What may hold back an owner's jobs while others of theirs run."""
        owner = registry.find(self._site.store, registry.Scientist, nick)
        if not owner or not any(nick in each for each in self._owners_on.values()):
            return ""
        from gridkit.flow.dispatch.rations import cores_out

        caps = []
        if owner.max_cores is not None:
            used = cores_out(self._site, nick)
            caps.append(
                f"{nick}'s workunits use {used} of the {owner.max_cores} cores of their cap"
            )
        if owner.max_disk is not None:
            caps.append(f"only as many of {nick}'s workunits run as will fit their disk cap")
        return "; ".join(caps)

    def _used(self, key: int) -> int:
        out = (each for each in self._all_out if each.ce == key and each.unfinished)
        return sum(each.cpus * each.lanes for each in out)

    def _find_free_slot(self, key: int) -> bool:
        return self._used(key) < self._backends.of(key).slots

    def _find_lack_of_gpus(self, key: int) -> bool:
        """Whether it has free cores, and a bundle that waits for a GPU."""
        if not (used := self._used(key)):
            return False
        backend = self._backends.of(key)
        return backend.gpus_left() < 0 and used < backend.room()

    def _is_being_fed(self, job: JobRow) -> bool:
        feeding = self._site.layout.feeding
        return any(is_locked(f"{feeding}/{name}") for name in (job.subproject, f".{job.id}"))

    def _find_trouble(self, key: int) -> str:
        ce = self._ces[key]
        text = trouble_of(self._site, ce)
        if not text and ce.backend != "local":
            text = self._backends.of(key).transfer()
        return text and f"{ce.name}: {text}"

    @cached_property
    def _spare_room(self) -> int:
        return spare_room(self._site.layout.jobs)

    @cached_property
    def _owners_on(self) -> dict[int, set[str]]:
        owners: dict[int, set[str]] = {}
        for bundle in self._all_out:
            owners.setdefault(bundle.ce, set()).add(bundle.owner)
        return owners

    @cached_property
    def _all_out(self) -> list[BundleRow]:
        return bundles.out(self._site.store)

    @cached_property
    def _out(self) -> dict[int, list[BundleRow]]:
        out: dict[int, list[BundleRow]] = {}
        for bundle in self._all_out:
            out.setdefault(bundle.job, []).append(bundle)
        return out

    @property
    def _ces(self) -> dict[int, registry.CE]:
        return self._backends.rows

    @cached_property
    def _has_dispatcher(self) -> bool:
        return heartbeat.is_attended(self._site.layout, heartbeat.DISPATCHER)

    @cached_property
    def _running_alone(self) -> set[int]:
        return self._site.running_alone()


class Backends:
    """The CEs' back ends by key, each opened when it is first asked for."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.of = cache(self._open)

    def whereabouts(self, bundle: BundleRow) -> Whereabouts:
        return self.of(bundle.ce).whereabouts(bundle.folder)

    @cached_property
    def rows(self) -> dict[int, registry.CE]:
        return {ce.key: ce for ce in registry.every(self._site.store, registry.CE)}

    def _open(self, key: int) -> Backend:
        from gridkit.flow.ces.elements import backend_for

        return backend_for(self._site, self.rows[key])


def trouble_of(site: Site, ce: registry.CE) -> str:
    """What a CE has been waiting for too long, or else what the last dispatcher found wrong."""
    if ce.backend == "local":  # which never hangs, and is not worth importing for that
        return ce.trouble
    from gridkit.flow.ces.elements import backend_for

    return backend_for(site, ce).hang() or ce.trouble


def _listed(names: set[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(sorted(names)[:_MOST_NAMES]) + more or "a CE"
