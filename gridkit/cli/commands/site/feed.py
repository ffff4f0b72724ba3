"""gk-feed: keep the unsent workunits between MIN and MAX."""

from __future__ import annotations

from contextlib import closing

from gridkit.base.errors import EXIT_OK
from gridkit.base.unix.wakeup import Wakeup
from gridkit.cli.arguments import Parser
from gridkit.cli.background import continue_in_child
from gridkit.cli.entry import say
from gridkit.cli.interruption import Interruption
from gridkit.flow.ces.elements import backend_for
from gridkit.flow.feed.feeder import Feeder
from gridkit.flow.heartbeat import FEEDER, attend
from gridkit.flow.loops import IDLE_SECONDS, SOON, keep_going
from gridkit.flow.site import Site
from gridkit.state.tables import bundles, registry


def main(argv: list[str]) -> int:
    parser = Parser("gk-feed", "Keep each subproject's unsent workunits between MIN and MAX.")
    parser.add_argument("--once", action="store_true", help="make one pass, as from cron")
    parser.add_argument("subprojects", nargs="*", metavar="SUBPROJECT", help="by default, all")
    options = parser.parse_args(argv)
    continue_in_child()
    site = Site()
    for name in options.subprojects:
        registry.get(site.store, registry.Subproject, name)
    attend(site.layout, FEEDER, once=options.once)
    if options.once:
        _learn_what_has_started(site)
    wakeup = Wakeup(site.layout.wakeup_folder)
    feeder = Feeder(site, wakeup.wake, options.subprojects, once=options.once)

    def step() -> bool:
        progress = feeder.step()
        if progress:
            wakeup.wake_others()
        elif feeder.is_making() or not options.once:
            wakeup.wait(SOON if feeder.expects_more() else IDLE_SECONDS)
        return progress or feeder.is_making()

    try:
        with Interruption(wakeup.wake) as interruption:
            if not options.once:
                keep_going(step, lambda: not interruption.number, say)
            while not interruption.number and step():
                pass
    finally:
        feeder.close()
        wakeup.close()
    return interruption.exit_status if options.once else EXIT_OK


def _learn_what_has_started(site: Site) -> None:
    busy = {bundle.ce for bundle in bundles.out(site.store)}
    for ce in registry.every(site.store, registry.CE):
        if ce.key in busy:
            with closing(backend_for(site, ce)) as backend:
                backend.observe()
