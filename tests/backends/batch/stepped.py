"""A site with a Slurm CE on stand-ins, whose agent works only at a test's word."""

import concurrent.futures
from pathlib import Path

from backends.bed_slurm import StandInBed
from sites import submit, write

from gridkit.backends.batch.agent.main import ClusterAgent
from gridkit.backends.batch.agent_link import AgentLink
from gridkit.bundle.shared import SharedFolder
from gridkit.cli.commands.admin import ces
from gridkit.flow.ces.elements import Elements
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.reports.status import job_status
from gridkit.flow.site import Site
from gridkit.state.tables import bundles, jobs


def run_agent(link):
    """A new agent does all that it can do now, and is then as good as killed."""
    agent = ClusterAgent(link._paths, link.folder, link._system, link._options)
    for _ in range(4):
        agent.scan()
        agent.tracker._next_call = 0
        agent.tracker.round()
        for mirror in agent.mirrors.values():
            mirror.round()
            concurrent.futures.wait(mirror.tasks.values())


def stop_agents(monkeypatch):
    def ask(link, request, text, _):
        Path(request).write_text(text)
        run_agent(link)
        link._read_state()

    monkeypatch.setattr(AgentLink, "start", lambda self: None)
    monkeypatch.setattr(AgentLink, "ask_and_wait", ask)
    monkeypatch.setattr("gridkit.backends.batch.agent_link._end_of_first_look", lambda: 0)


class Stepped(StandInBed):
    """Nothing happens but at the test's word: no agent is started, and no job runs."""

    def __init__(self, *options, **settings):
        super().__init__(**{"waits": "Priority", **settings})
        self.add("ce", *options)
        self.site = Site()

    def add(self, name, *options):
        words = ["add", name, "--backend", "slurm", "--shared", self.shared, *options]
        ces.main("ce", list(map(str, [*words, "--commands", self.slurm.folder])))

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

    def sent(self):
        return [words for words, _ in self.slurm.calls("sbatch") if "--test-only" not in words]

    def record(self, job):
        return job_status(self.site.store, self.site.look_up(job), 0)
