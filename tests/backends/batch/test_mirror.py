"""The agent's mirror: what it brings back and when, and what a hung shared folder costs."""

import itertools
import json
import os
import random
import threading
import time
from pathlib import Path
from unittest import mock

import pytest
from backends.bed_slurm import StandInBed
from sites import lines_in, tree, write
from support import wait_until

from gridkit.backends.batch.agent import staging
from gridkit.backends.batch.agent.main import ClusterAgent
from gridkit.backends.batch.agent.retrieval import Retrieval
from gridkit.backends.batch.this_host import ThisHost
from gridkit.backends.batch.tree_stream import Header, read_trees, write_trees
from gridkit.backends.interface import GONE, QUEUED, RUNNING
from gridkit.bundle.folder import extent_of, read_report
from gridkit.bundle.records import DEEP, KILLED, Outcome, Report
from gridkit.bundle.shared import RUNNER, SharedFolder

pytestmark = pytest.mark.slow


def running(bed, more=""):
    """A job of one workunit, and its bundle in the shared folder, which a runner has claimed."""
    job = bed.job(more)
    bed.dispatch()
    bed.agent()
    (bundle,) = bed.shared_copies()
    bundle.claim(RUNNER)
    bundle.count_start(1)
    bundle.close_count()
    return job, bundle


def report(bundle, serial=0, **fields):
    fields = {"extent": extent_of(f"{bundle.results}/0"), **fields}
    outcome = Outcome(index=0, started=time.time(), seconds=1, **fields)
    bundle.publish(serial, Report(outcomes=[outcome], returned=[]))


def test_results_that_never_arrive_cost_a_retry_once_they_are_overdue(stepped):
    bed = stepped("--shared-delay", "0")
    job, bundle = running(bed)
    write(f"{bundle.results}/0/stdout", "half")
    report(bundle, extent=[3, 100])
    bed.agent()
    assert bed.states() == [RUNNING] and bed.out()[0].report_paths() == []
    bed.slurm.end("2", "COMPLETED")
    bed.agent(look=True)
    assert os.listdir(bed.out()[0].results) == []
    bed.dispatch()
    record = bed.record(job)
    assert record["counts"]["done"] == 0
    assert record["warnings"][0]["cause"] == "its results never arrived; tried again"


def test_a_result_over_the_disk_cap_is_not_brought_whatever_its_runner_says(stepped):
    bed = stepped()
    _, bundle = running(bed)
    (own,) = bed.out()
    Path(own.manifest_path).write_text(json.dumps({**vars(own.manifest()), "disk_cap": 3}))
    write(f"{bundle.results}/0/stdout", "four")
    report(bundle)
    bed.agent()
    (outcome,) = read_report(*own.report_paths()).outcomes
    assert "over the disk cap" in outcome.cause and os.listdir(own.results) == []


def test_a_job_that_no_listing_shows_is_alive_while_its_pulse_changes(stepped, monkeypatch):
    bed, pulses = stepped("--shared-delay", "0"), itertools.count(1)
    running(bed)
    monkeypatch.setattr("gridkit.backends.batch.agent.mirror._SHORTEST_SILENCE", 0)
    monkeypatch.setattr(bed.backend().SYSTEM, "jobs", lambda _: [])
    monkeypatch.setattr(bed.backend().SYSTEM, "history", lambda *_: [])
    monkeypatch.setattr(SharedFolder, "pulse", lambda _: next(pulses))
    for _ in range(4):
        bed.agent(look=True)
    assert bed.states() == [RUNNING]
    monkeypatch.setattr(SharedFolder, "pulse", lambda _: 7)
    bed.agent(look=True)
    assert bed.states() == [GONE]


def test_a_kill_is_reported_only_when_its_batch_job_has_ended(stepped):
    bed = stepped("--memory", 4000)  # all that the node has, so there is no more to ask for
    job, bundle = running(bed)
    report(bundle, verdict=DEEP, status=KILLED, cause="killed")
    bed.agent(look=True)
    assert bed.out()[0].report_paths() == []
    bed.slurm.end("2", "OUT_OF_MEMORY")
    bed.agent(look=True)
    bed.dispatch()
    assert bed.record(job)["failures"][0]["cause"] == "Slurm: it ran out of memory"


def test_only_plain_files_come_back_and_collecting_needs_no_shared_folder(stepped):
    bed = stepped()
    job, bundle = running(bed)
    write(f"{bundle.results}/0/kept", "kept").chmod(0o4200)
    os.symlink(write("mine", "not a result").resolve(), f"{bundle.results}/0/link")
    os.mkfifo(f"{bundle.results}/0/pipe")
    report(bundle)
    bed.agent()
    brought = Path(bed.out()[0].results, "0")
    assert {each.name: each.stat().st_mode & 0o7777 for each in brought.iterdir()} == {
        "kept": 0o600
    }
    bed.shared.rename("unmounted")
    bed.dispatch()
    assert bed.output(job) == {"0/kept": "kept"}


@pytest.mark.parametrize("last_write", ["incoming.0000000", "brought.0000000", "report.0000000"])
def test_a_report_comes_once_wherever_the_agent_is_killed(stepped, monkeypatch, last_write):
    bed = stepped()
    _, bundle = running(bed)
    write(f"{bundle.results}/0/out", "first")
    report(bundle)

    def then_killed(rename):
        def patched(source, target):
            rename(source, target)
            if target.endswith(last_write):
                raise KeyboardInterrupt

        return patched

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for name in ("rename", "replace"):
            patch.setattr(os, name, then_killed(getattr(os, name)))
        bed.agent()
    bed.agent()
    (own,) = bed.out()
    (path,) = own.report_paths()
    assert tree(own.results) == {"0/out": "first"}
    os.unlink(path)  # as the collector does
    write(f"{bundle.results}/0/out", "again")
    report(bundle, 1)
    bed.agent()
    assert path not in own.report_paths() and tree(own.results) == {"0/out": "first"}


@pytest.fixture
def stuck_copy(stepped, monkeypatch):
    """A site whose agent runs in threads, and is stuck in copying one job's inputs."""
    bed, thawed, put = stepped(), threading.Event(), ThisHost.put

    def stuck(self, paths, copies, progress):
        if any("/inputs/" in target for target in copies):
            thawed.wait()
        put(self, paths, copies, progress)

    monkeypatch.setattr(ThisHost, "put", stuck)
    write("big", "x")
    bed.stuck_job = bed.job('InputSandbox = "big";')
    bed.dispatch()
    backend = bed.backend()
    bed.live = agent = ClusterAgent(backend.paths, backend._folder, backend.SYSTEM, backend.options)
    agent.scan()
    workers = [agent.tracker, *agent.mirrors.values()]
    for worker in workers:
        worker.keep_going()
    yield bed
    thawed.set()
    for worker in workers:
        worker.has_work = lambda: False
        worker.wake()
    wait_until(lambda: not any(worker.keep_going() for worker in workers))


def test_one_jobs_copy_holds_up_no_other_job(stuck_copy):
    bed = stuck_copy
    bed.job("")
    bed.dispatch()
    bed.live.scan()
    wait_until(bed.slurm.jobs)
    assert len(bed.shared_copies()) == 1 and bed.states() == [QUEUED, QUEUED]


def test_a_hang_is_named_and_at_its_deadline_gives_unseen_bundles_back(stuck_copy, monkeypatch):
    bed, deadline = stuck_copy, "gridkit.backends.batch.agent_link._HANG_DEADLINE"
    backend, named = bed.backend(), f"the shared folder {bed.shared} has not answered for"
    monkeypatch.setattr(deadline, 3600)
    wait_until(lambda: backend.hang().startswith(named))
    assert backend.observe() == "" and backend.room() and bed.states() == [QUEUED]
    monkeypatch.setattr(deadline, 0)
    assert backend.observe().startswith(named) and not backend.room()
    assert bed.states() == [GONE]
    bed.dispatch()
    assert bed.out() == [] and bed.record(bed.stuck_job)["warnings"] == []


def test_a_bundle_that_was_recorded_but_never_created_goes_back_for_nothing(stepped, monkeypatch):
    bed = stepped()
    job = bed.job("")
    with monkeypatch.context() as patch:
        patch.setattr("gridkit.backends.batch.backend.BatchBackend.submit", lambda *_: None)
        bed.dispatch()
    bed.states()
    bed.agent()
    assert bed.states() == [GONE]
    bed.dispatch()
    assert bed.record(job)["warnings"] == [] and bed.states() == [QUEUED]


def test_killing_the_agent_between_passes_loses_and_doubles_nothing(gk):
    bed, chance = StandInBed(), random.Random(1)
    bed.add("ce")
    body = f'echo "$1" >> {bed.folder}/ran; echo "$1"'
    job = bed.submit(body, 'Arguments = "_PARAM_"; Parameters = 8;')
    for _ in range(6):
        gk("gk-dispatch", "--once", status=None)
        time.sleep(chance.uniform(0, 0.3))
        bed.kill_agents()
    bed.drain()
    assert bed.output(job) == {f"{at}/stdout": f"{at}\n" for at in range(8)}
    assert sorted(lines_in("ran")) == list("01234567") and bed.leftovers() == []


def test_a_stream_keeps_contents_modes_and_times():
    chance, folders = random.Random(2), [Path("from")]
    folders[0].mkdir()
    for number in range(60):
        path = chance.choice(folders) / f"é {number}"
        if chance.random() < 0.3:
            path.mkdir(0o750)
            folders.append(path)
        else:
            path.write_bytes(chance.randbytes(chance.choice([0, 1, 5000, (1 << 20) + 1])))
            path.chmod(chance.choice([0o400, 0o644, 0o755]))
    write_trees(".", read_trees({"to": "from"}))

    def described(top):
        return {
            path.relative_to(top): (
                path.stat().st_mode,
                path.stat().st_mtime_ns,
                path.is_file() and path.read_bytes(),
            )
            for path in Path(top).rglob("*")
        }

    assert described("to") == described("from") and len(described("to")) == 60


@pytest.mark.parametrize("name", ["../out", "/out", "a/../../out", ""])
def test_a_stream_cannot_write_outside_its_folder(name):
    os.makedirs("inside/a")
    with pytest.raises(OSError, match="leaves its folder"):
        write_trees("inside", [Header(name=name, mode=0o100644, modified=0), b"x"])


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 2)])
def test_a_result_that_shrinks_while_it_is_brought_is_not_done(stepped, monkeypatch, harm):
    bed = stepped("--shared-delay", "0")
    job, bundle = running(bed)
    path = write(f"{bundle.results}/0/stdout", "all of it")
    report(bundle)
    get = ThisHost.get

    def get_after_harm(*arguments):
        if os.path.exists(path):
            harm(path)
        return get(*arguments)

    monkeypatch.setattr(ThisHost, "get", get_after_harm)
    bed.slurm.end("2", "COMPLETED")
    for _ in range(2):
        bed.agent(look=True)
    bed.dispatch()
    record = bed.record(job)
    assert record["counts"]["done"] == 0
    assert record["warnings"][0]["cause"] == "its results never arrived; tried again"


def test_results_come_only_for_the_bundles_own_workunits(stepped):
    bed = stepped()
    _, bundle = running(bed)
    for index in (0, 7):
        write(f"{bundle.results}/{index}/stdout", "four")
    outcomes = [Outcome(index=at, started=time.time(), seconds=1, extent=[2, 4]) for at in (0, 7)]
    bundle.publish(0, Report(outcomes=outcomes, returned=[]))
    bed.agent()
    assert os.listdir(bed.out()[0].results) == ["0"]


def test_a_far_hosts_result_of_too_many_files_is_not_brought(stepped, monkeypatch):
    bed = stepped()
    _, bundle = running(bed)
    monkeypatch.setattr("gridkit.backends.batch.agent.retrieval._MOST_FILES", 1)
    monkeypatch.setattr("gridkit.backends.batch.this_host.ThisHost.prefix", "far:")
    write(f"{bundle.results}/0/stdout", "four")
    report(bundle)
    bed.agent()
    (own,) = bed.out()
    (outcome,) = read_report(*own.report_paths()).outcomes
    assert "more than 1 files" in outcome.cause and os.listdir(own.results) == []


def test_results_of_many_files_together_come_in_several_copies(tmp_path, monkeypatch):
    monkeypatch.setattr("gridkit.backends.batch.agent.retrieval._MOST_FILES", 4)
    retrieval, copies = Retrieval(None, mock.Mock(), None, ""), []
    monkeypatch.setattr(retrieval, "_copy", lambda *words: copies.append(words) or [])
    retrieval._bundle.folder.results = str(tmp_path)
    retrieval._copy_results({0: [2, 10], 1: [2, 20], 2: [3, 5]})
    assert [(each[1], *each[3:]) for each in copies] == [(["0", "1"], 4, 30), (["2"], 3, 5)]


def test_no_more_reports_are_brought_than_its_workunits_could_make(stepped):
    bed = stepped()
    _, bundle = running(bed)
    for serial in range(50):
        bundle.publish(serial, Report(outcomes=[], returned=[0, 0, *range(1, 100)]))
    bed.agent()
    assert [read_report(path).returned for path in bed.out()[0].report_paths()] == [[0], [0]]


@pytest.mark.parametrize("rows", [20, 300])  # the larger sweep's inputs are packed
def test_only_the_inputs_of_the_bundles_that_are_out_are_staged(stepped, rows):
    bed = stepped()
    for row in range(rows):
        write(f"in/{row}", str(row))
    bed.job(f'Parameters = {rows}; InputSandbox = "in/_PARAM_";')
    bed.dispatch()
    bed.agent()
    sent = [bundle.manifest() for bundle in bed.shared_copies()]
    given = {
        str(task["index"]): Path(manifest.input_folder, *{**manifest.shared, **task}["inputs"])
        for manifest in sent
        for task in manifest.tasks
    }
    assert 0 < len(given) < rows and all(path.read_text() == row for row, path in given.items())
    assert {*filter(Path.is_file, bed.shared.glob("*/inputs/**/*"))} == {*given.values()}


def test_a_folder_is_staged_whole_after_a_file_in_it(gk):
    bed = StandInBed()
    bed.add("ce", "--slots", 1)
    for name in "ab":
        write(bed.folder / "in" / name, name)
    more = 'Parameters = {"in/a", "in"}; InputSandbox = "_PARAM_";'
    job = bed.submit("cat in/* 2>&- || cat a", more)
    bed.drain()
    assert [bed.output(job)[f"{index}/stdout"] for index in (0, 1)] == ["a", "ab"]


def test_a_bundle_that_is_discarded_while_it_is_staged_costs_the_others_nothing(
    stepped, monkeypatch
):
    bed = stepped()
    for row in range(300):
        write(f"in/{row}", str(row))
    bed.job('Parameters = 300; InputSandbox = "in/_PARAM_";')
    bed.dispatch()
    backend, (first, *others) = bed.backend(), sorted(bed.out(), key=lambda each: each.path)
    write_new_file = staging.write_new_file

    def discard_and_write(path, *file):
        if path.startswith(f"{first.path}/"):
            backend.discard(first)
        return write_new_file(path, *file)

    monkeypatch.setattr(staging, "write_new_file", discard_and_write)
    bed.agent()
    assert len(bed.sent_jobs()) == len(others) > 0
