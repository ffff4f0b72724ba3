"""A seeded simulation of the real dispatcher, on CEs whose workunits end when the test says so."""

import json
import random

import pytest
from sites import write

from gridkit.backends.interface import GONE, RUNNING, Backend, Pace
from gridkit.bundle.records import DONE, LOST, Outcome, Report
from gridkit.cli.commands.jobs import submit
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.service import Service
from gridkit.flow.site import Site
from gridkit.state.tables import registry

CES = ("a", "b", "c")
TAGS = "other.GlueHostApplicationSoftwareRunTimeEnvironment"


class Grid:
    """What the CEs are running, and what the test knows to be waiting, without the store."""

    def __init__(self):
        self.running = {}  # the CE, the job and the indexes, by bundle folder
        self.waiting = {}  # the CEs that it fits, by job and index
        self.fits = {}
        self.done = []

    def backend(grid):
        class Simulated(Backend):
            slots = property(lambda self: self.options["slots"])

            def pace(self):
                return Pace(largest=self.options["largest"])

            def refusal(self, needs):
                return ""

            def describe(self, *, idle=False):
                return {}

            def submit(self, launches):
                for each in launches:
                    each.folder.create(each.manifest)
                    units = [(each.needs.job_id, task["index"]) for task in each.manifest.tasks]
                    assert all(self.paths.name in grid.waiting.pop(unit) for unit in units)
                    each.folder.count_start(len(units))
                    each.folder.close_count()
                    grid.running[each.folder.path] = self.paths.name, each.folder, units

            def poll(self, bundles):
                return [RUNNING if each.path in grid.running else GONE for each in bundles]

            def withdraw(self, bundles):
                raise AssertionError("nothing is queued here")

        return Simulated

    def end_one(self, chance, lost):
        ce, folder, units = self.running.pop(chance.choice(sorted(self.running)))
        outcomes = []
        for unit in units:
            is_lost = unit not in lost and chance.random() < 0.1
            verdict = LOST if is_lost else DONE
            outcomes.append(Outcome(index=unit[1], started=1e9, seconds=0.01, verdict=verdict))
            if is_lost:  # its retry goes elsewhere if it can
                lost.add(unit)
                self.waiting[unit] = self.fits[unit] - {ce} or {ce}
            else:
                self.done.append(unit)
        folder.publish(0, Report(outcomes=outcomes, returned=[]))


def add_job(grid, chance, capsys):
    count = chance.choice((1, 3, 12, 30))
    if chance.random() < 0.5:
        tags = [chance.choice((*CES, "any", "none"))] * count
        text = f'Parameters = {count}; Requirements = member("{tags[0]}", {TAGS});'
    else:  # long runs for one CE, ahead of others' workunits
        tags = sorted(chance.choices((*CES, "any", "none"), k=count), reverse=chance.random() < 0.5)
        values = json.dumps([f"{tag}.{index}" for index, tag in enumerate(tags)])[1:-1]
        tag = 'split("_PARAM_", ".")[0]'
        text = f"Parameters = {{{values}}}; Requirements = member({tag}, {TAGS});"
    jdl = write("job.jdl", f'Executable = "/bin/true"; {text}')
    owner, subproject = chance.choice(("ana", "bob")), chance.choice(("p", "q"))
    options = ["--owner", owner, "--subproject", subproject, "--priority", chance.choice("019")]
    assert submit.main([*options, str(jdl)]) == 0
    job = capsys.readouterr().out.strip()
    for index, tag in enumerate(tags):
        fits = set(CES) if tag == "any" else {tag} & set(CES)
        grid.waiting[job, index] = grid.fits[job, index] = fits


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_no_ce_is_idle_while_a_workunit_that_fits_it_waits(seed, monkeypatch, capsys):
    chance, grid, site = random.Random(seed), Grid(), Site()
    store, slots = site.store, {name: chance.randint(1, 3) for name in CES}
    monkeypatch.setattr("gridkit.backends.registry.backend_class", lambda _: grid.backend())
    registry.remove(store, registry.CE, "local")
    for name in CES:
        options = {"slots": slots[name], "largest": chance.choice((1, 4)), "tags": [name, "any"]}
        options["attributes"] = f'GlueCEInfoHostName = "{name}"'
        registry.add(store, registry.CE, name, backend="local", options=json.dumps(options))
    for name in ("p", "q"):
        least = chance.choice((1, 2, 10))
        registry.add(store, registry.Subproject, name, min=least, max=least * chance.choice((1, 3)))
    for nick in ("ana", "bob"):
        registry.add(store, registry.Scientist, nick)
        registry.grant(store, nick, "p")
        registry.grant(store, nick, "q")
    lost, jobs_left = set(), 8
    with Dispatcher(site) as dispatcher:
        while jobs_left or grid.running:
            if jobs_left and (not grid.running or chance.random() < 0.3):
                jobs_left -= 1
                add_job(grid, chance, capsys)
            else:
                grid.end_one(chance, lost)
            while dispatcher.step(refill=True) or dispatcher.has_work_in_hand():
                pass
            busy = [ce for ce, _, _ in grid.running.values()]
            idle = {name for name in CES if busy.count(name) < slots[name]}
            assert [unit for unit, fits in grid.waiting.items() if fits & idle] == []
            for record in Service(site).status(None):
                assert record["reason"] or record["counts"]["running"] or record["state"] == "done"
    assert sorted(grid.done) == sorted(unit for unit, fits in grid.fits.items() if fits)
