"""A site with a CE on any batch system's stand-ins, whose agent works only at a test's word."""

from pathlib import Path

from backends.batch.stepped import run_agent
from backends.batch_beds import StandInBed
from sites import submit, write

from gridkit.bundle.shared import SharedFolder
from gridkit.cli.commands.admin import ces
from gridkit.flow.ces.elements import Elements
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.reports.status import job_status
from gridkit.flow.site import Site
from gridkit.state.tables import bundles, jobs


class SteppedSite(StandInBed):
    """No job runs. It needs the fixture `stepped`, so that no agent is started."""

    def __init__(self, stand_ins, *options, **settings):
        super().__init__(stand_ins, **{"waits": stand_ins.WAITS, **settings})
        self.add("ce", *options)
        self.site = Site()
        self._rehearsed = max((each["array"] for each in self.cluster.jobs().values()), default=0)

    def add(self, name, *options):
        ces.main("ce", list(map(str, [*self.words_to_add(name), *options])))

    def job(self, more, mean_seconds=0):
        job = self.site.admitted(submit(write("job.jdl", f'Executable = "/bin/true"; {more}')))
        jobs.change(self.site.store, job, mean_seconds=mean_seconds)
        return job.id

    def dispatch(self, horizon=0):
        with Dispatcher(self.site, horizon=horizon) as dispatcher:
            dispatcher.step(refill=True)
            while dispatcher._feeder.expects_more() or dispatcher._is_matching():
                dispatcher.step(refill=True)
            return dispatcher.troubles

    def backend(self):
        elements = Elements(self.site)
        elements.refresh()
        return elements.all[0].backend

    def agent(self, *, look=False):
        backend = self.backend()
        if look:
            Path(backend._folder.look_now).touch()
        run_agent(backend.agent)

    def out(self):
        return [each.folder for each in bundles.out(self.site.store)]

    def shared_copies(self):
        return [SharedFolder(str(path)) for path in sorted(self.shared.glob("*/bundles/*"))]

    def states(self):
        return self.backend().poll(self.out())

    def sent_jobs(self):
        """The cluster's jobs and elements, but for any rehearsal."""
        return [each for each in self.cluster.jobs().values() if each["array"] > self._rehearsed]

    def record(self, job):
        return job_status(self.site.store, self.site.look_up(job), 0)
