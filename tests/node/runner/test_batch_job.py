"""The runner in a batch job: its lanes, memory, GPUs and clock, and when it leaves at once."""

import os
import signal
import subprocess
import sys
import time

import pytest
from node.nodes import features
from sites import script, tree
from support import ROOT, kill_all, wait_until

from gridkit.bundle import records
from gridkit.bundle.folder import decode_report, encode_report, read_report
from gridkit.bundle.questions import Question, parse_answer
from gridkit.bundle.records import Manifest, Outcome, Report
from gridkit.bundle.shared import NO_LAUNCHER, SHORT_OF_TIME, SHUTTING_DOWN, SharedFolder
from gridkit.node import usage
from gridkit.node.features.batch_clock import pbs_end, slurm_end
from gridkit.node.runner.batch_job.filling import count_lanes
from gridkit.node.runner.batch_job.gpus import gpu_variables
from gridkit.node.usage import process_tree

_MAIN = "import sys; from gridkit.node.runner.batch import main; sys.exit(main(sys.argv[1:]))"
_LAUNCHER = ["/usr/bin/env", "-i", sys.executable, f"{ROOT}/bin/gk-runner"]


def hog(megabytes, then="time.sleep(60)"):
    return f"{sys.executable} -ISc 'import time; b = b\"x\" * ({megabytes} << 20); {then}'"


class Job:
    """A batch job with none of the usual variables, as HTCondor starts it."""

    def __init__(self, folder, name="bundle"):
        self.folder, self.scratch = folder, folder / "scratch"
        self.scratch.mkdir(exist_ok=True)
        self.bundle = SharedFolder(str(folder / name))
        self.environment = {"MACHINEFEATURES": features(folder / "machine"), "T": str(folder)}
        self.process = None

    def start(self, *scripts, cores=1, wall=0, megabytes=0, gpus=0, shared=None, **fields):
        tasks = [{"index": at, "command": ["/bin/sh", "-c", s]} for at, s in enumerate(scripts)]
        variables = {"GRIDKIT_CPUS": "1", "GRIDKIT_GPUS": str(gpus)}
        manifest = Manifest(shared=shared or {}, tasks=tasks, variables=variables, patience=600)
        vars(manifest).update(input_folder="/none", scratch_root=str(self.scratch), lanes=0)
        vars(manifest).update(fields)
        self.bundle.create(manifest)
        figures = map(str, (int(time.time()), wall, megabytes, 1))
        self.process = subprocess.Popen(
            [sys.executable, "-c", _MAIN, self.bundle.path, *figures],
            cwd=ROOT,
            env={**self.environment, "GRIDKIT_JOB_CORES": str(cores)},
        )
        return self

    def reported(self):
        reports = [read_report(path) for path in self.bundle.report_paths()]
        outcomes = sorted((e for r in reports for e in r.outcomes), key=lambda each: each.index)
        return outcomes, sorted(index for report in reports for index in report.returned)

    def finish(self):
        assert self.process.wait(60) == 0
        assert not list(self.scratch.iterdir())
        return self.reported()

    def kill(self):
        kill_all(everything := list(process_tree(self.process.pid)))
        self.process.wait()
        wait_until(lambda: not any(os.path.exists(f"/proc/{pid}/fd/0") for pid in everything), 30)

    def printed(self, index):
        return tree(self.folder / f"bundle/results/{index}")["stdout"].strip()


@pytest.fixture
def job(tmp_path):
    yield (job := Job(tmp_path))
    if job.process and job.process.poll() is None:
        job.bundle.cancel()
        job.process.wait(30)


def meet(count):
    """Shell that goes on only once so many workunits have come to it."""
    there = f"[ $(ls $T | grep -c ^at) -ge {count} ]"
    return f"touch $T/at.$GRIDKIT_INDEX; until {there}; do sleep .02; done"


def until(name):
    return f"until [ -e $T/{name} ]; do sleep .02; done"


@pytest.mark.parametrize(
    ("fields", "lanes"),
    [({}, 8), ({"lanes": 3}, 3), ({"memory": 300}, 3), ({"memory": 5000}, 1), ({"tasks": [{}]}, 1)],
)
def test_lanes_fit_the_job(fields, lanes):
    given = {"tasks": [{}] * 20, "lanes": 0, "variables": {"GRIDKIT_CPUS": "2"}, **fields}
    assert count_lanes(Manifest(**given), 17, 1000 << 20, 0) == lanes


def test_each_lane_has_its_own_gpus_and_other_work_sees_none():
    given = {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert gpu_variables(given, 2, 1, 2) == {"CUDA_VISIBLE_DEVICES": "6,7"}
    assert gpu_variables(given, 4, 0, 1) == gpu_variables(given, 0, 0, 1) == {}
    assert gpu_variables(given, 0, 0, 2)["CUDA_VISIBLE_DEVICES"] == ""
    assert gpu_variables({}, 0, 0, 1)["CUDA_VISIBLE_DEVICES"] == ""


@pytest.mark.parametrize(
    "bad", [{"peak_memory": -1}, {"peak_memory": 0.5}, {"cpu_seconds": float("nan")}, {"node": 1}]
)
def test_a_report_with_impossible_usage_says_nothing(bad):
    def decoded(**more):
        outcome = Outcome(index=0, started=1, seconds=1, **more)
        return decode_report(encode_report(Report(outcomes=[outcome], returned=[]))).outcomes

    assert (len(decoded()), decoded(**bad)) == (1, [])


def test_the_batch_systems_word_on_the_end():
    assert slurm_end("8|100\n7|200\n", "7") == 200
    start = 1_800_000_000
    said = f"    stime = {time.ctime(start)}\n    Resource_List.walltime = 01:00:00\n"
    used = "    resources_used.walltime = 00:01:00\n"
    assert pbs_end(said, start + 70) == pbs_end(said + used, start + 70) == start + 3600
    assert pbs_end(said + used, start + 1060) == start + 3600 + 1000 - 120  # it was suspended


def test_lanes_run_at_once_and_apart(job):
    job.environment["CUDA_VISIBLE_DEVICES"] = "3,5,7"
    work = f"echo $GRIDKIT_INDEX > own; {meet(3)}; echo $(cat own) $CUDA_VISIBLE_DEVICES $USER"
    outcomes, returned = job.start(*[work] * 3, *["true"] * 20, cores=8, gpus=1).finish()
    assert ([(e.index, e.verdict) for e in outcomes], returned) == (
        [(index, "done") for index in range(23)],
        [],
    )
    own, devices, users = zip(*(job.printed(index).split() for index in range(3)))
    assert (own, sorted(devices), len(set(users))) == (("0", "1", "2"), ["3", "5", "7"], 1)
    assert (job.bundle.started(), job.bundle.is_finished()) == (23, True)
    assert {(e.node, e.peak_memory < 5 << 20) for e in outcomes} == {(os.uname().nodename, True)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "verdict"), [("recall", "done"), ("cancel", "cancelled"), ("signal", "lost")]
)
def test_orders_reach_every_lane(job, order, verdict):
    job.start(*[f"echo hello; {meet(2)}; {until('go')}"] * 5, cores=2)
    wait_until(lambda: job.bundle.started() == 2 and job.bundle.pulse(), 30)
    wait_until(lambda: len(list(job.folder.glob("at.*"))) == 2, 30)
    job.process.terminate() if order == "signal" else getattr(job.bundle, order)()
    wait_until(lambda: job.reported()[1], 30)
    if order == "recall":
        (job.folder / "go").touch()
    outcomes, returned = job.finish()
    assert ([each.verdict for each in outcomes], returned) == ([verdict] * 2, [2, 3, 4])
    assert job.printed(1) == "hello"


@pytest.mark.slow
def test_a_killed_lane_costs_only_its_workunit(job):
    killer = f"echo bye; {meet(2)}; kill -9 $PPID; sleep 60"
    job.start(f"{meet(2)}; {until('go')}", killer, "true", cores=2)
    wait_until(lambda: job.reported()[1], 30)
    (job.folder / "go").touch()
    outcomes, returned = job.finish()
    assert ([each.verdict for each in outcomes], returned) == (["done", "lost"], [2])
    assert job.printed(1) == "bye"


@pytest.mark.slow
@pytest.mark.parametrize("cores", [1, 2])
def test_the_runner_ends_only_the_workunit_that_is_over_the_memory(job, cores):
    job.start(
        hog(60, "pass"), f"{hog(90)} & {hog(90)}", "true", cores=cores, megabytes=160, memory=80
    )
    (small, large, last), returned = job.finish()
    assert (small.verdict, last.verdict, returned) == ("done", "done", [])
    assert (large.cause, large.exhausted) == (records.OUT_OF_MEMORY, True)
    assert 60 << 20 < small.peak_memory < 80 << 20 < large.peak_memory
    assert small.cpu_seconds > 0


@pytest.mark.slow
def test_shared_pages_count_once(job):
    forks = "import os; os.fork(); os.fork(); c = b[:os.getpid() % 99 << 13]; time.sleep(.5)"
    (outcome,), _ = job.start(hog(60, forks), megabytes=120).finish()
    assert outcome.verdict == "done"


@pytest.mark.slow
def test_a_workunit_of_unknown_size_gives_way_at_no_cost(job):
    job.start(hog(60), hog(60), cores=2, megabytes=100)
    (first,), _ = wait_until(lambda: job.reported()[0] and job.reported(), 30)
    assert (first.verdict, first.cause) == (records.CANCELLED, records.GAVE_WAY)


@pytest.mark.slow
@pytest.mark.parametrize("cores", [1, 2])
def test_a_killed_job_has_said_what_ran_and_the_next_removes_its_scratch(job, cores):
    job.start("true", f"echo growing; {hog(40)}", cores=cores, megabytes=200)
    words = job.folder / "bundle/stdout"
    wait_until(lambda: job.bundle.current() == 1 and job.reported()[0] and words.exists(), 30)
    wait_until(lambda: words.read_text() == "growing\n", 30)
    Job(job.folder, "beside").start("true").process.wait(30)
    assert len(list(job.scratch.iterdir())) == 1
    job.kill()
    assert Job(job.folder, "next").start("true").finish()[0][0].verdict == "done"


@pytest.mark.parametrize("claim", [SHUTTING_DOWN, SHORT_OF_TIME, NO_LAUNCHER])
def test_a_runner_that_may_start_nothing_leaves_and_says_why(job, claim):
    if claim == SHUTTING_DOWN:
        features(job.folder / "machine", shutdowntime=int(time.time()) + 100)
    wall, launcher = 100 * (claim == SHORT_OF_TIME), ["/bin/false"] * (claim == NO_LAUNCHER)
    job.start("touch $T/ran", "true", wall=wall, launcher=launcher, expected_seconds=90)
    assert (job.finish(), job.bundle.claimant()) == (([], [0, 1]), claim)
    assert not (job.folder / "ran").exists()


@pytest.mark.slow
def test_a_launched_runner_has_lanes_and_the_jobs_limit(job):
    work = f"{meet(2)}; {sys.executable} {ROOT}/bin/gk-timeleft"
    outcomes, _ = job.start(work, work, cores=2, wall=1000, launcher=_LAUNCHER).finish()
    assert [each.verdict for each in outcomes] == ["done", "done"]
    assert 900 < int(job.printed(0)) < 1000


@pytest.mark.slow
def test_a_killed_launched_runners_folder_is_removed_too(job):
    job.start("touch $T/began; exec sleep 60", launcher=_LAUNCHER)
    wait_until(lambda: (job.folder / "began").exists() and job.bundle.current() == 0, 30)
    job.kill()
    assert len(list(job.scratch.iterdir())) == 2
    Job(job.folder, "next").start("true").finish()


@pytest.mark.slow
def test_a_suspension_is_none_of_the_workunits_time(job):
    job.start(f"touch $T/began; {until('go')}", shared={"deadline": 1000})
    wait_until((job.folder / "began").exists, 30)
    job.process.send_signal(signal.SIGSTOP)
    time.sleep(1.5)
    job.process.send_signal(signal.SIGCONT)
    (job.folder / "go").touch()
    (outcome,), _ = job.finish()
    assert outcome.seconds < time.time() - outcome.started - 1.4


@pytest.mark.slow
@pytest.mark.parametrize("left", [200, 5000])
def test_gk_timeleft_follows_a_changed_limit(job, left):
    script(job.folder / "bin/squeue", f"echo '7|{int(time.time()) + left}'")
    job.environment.update(SLURM_JOB_ID="7", PATH=f"{job.folder}/bin:/usr/bin:/bin")
    job.start(f"{sys.executable} {ROOT}/bin/gk-timeleft", wall=1800).finish()
    assert left - 100 < int(job.printed(0)) <= left


@pytest.mark.slow
@pytest.mark.parametrize("is_launched", [False, True])
def test_each_lane_answers_for_its_own_workunit(job, is_launched):
    launcher = {"launcher": [sys.executable, str(ROOT / "bin/gk-runner")]} if is_launched else {}
    body = f"echo out $GRIDKIT_INDEX; echo err >&2; {until('seen')}"
    job.start(body, body, cores=2, **launcher)
    questions = job.bundle.questions
    for index in (1, 0):
        questions.ask(name := Question(index, 0, (0, 0), 0).name)
        while True:
            wait_until(lambda name=name: questions.answer_to(name))
            answer = parse_answer(questions.answer_to(name))
            if all(answer.chunks):
                break
            questions.ask(name := Question(index, 0, (0, 0), time.monotonic_ns()).name)
        assert answer.chunks == (b"out %d\n" % index, b"err\n")
    (job.folder / "seen").touch()
    while job.process.poll() is None:  # questions that come too late do no harm
        questions.exchange([Question(9, 0, (0, 0), time.monotonic_ns()).name])
        time.sleep(0.02)
    assert [each.verdict for each in job.finish()[0]] == ["done", "done"]


def test_a_brief_peak_is_seen_by_a_runner_that_a_large_process_has_started():
    """The kernel's peak for a process includes what it held before its exec."""
    measure = f"""
import os
from gridkit.node.runner.children import Children
children = Children()
children._wait(os.posix_spawn("/bin/sh", ["sh", "-c", {hog(40, "pass")!r}], {{}}), 0)
print(children.take_usage()[1] >> 20)"""
    large = "import os, sys; b = b'x' * (90 << 20); os.execv(sys.argv[1], sys.argv[1:])"
    words = [sys.executable, "-c", large, sys.executable, "-c", measure]
    assert 40 <= int(subprocess.check_output(words, cwd=ROOT)) < 60


@pytest.mark.parametrize(("flags", "pages"), [(0x400000, 200), (0x400040, 100)])
def test_a_child_of_its_parents_size_counts_once_it_has_its_own_program(monkeypatch, flags, pages):
    files = {f"/proc/{pid}/statm": b"900 110 10 1 0 500 0" for pid in (2, 3)}
    files["/proc/2/stat"] = b"2 (twin) S 1 2 2 0 -1 4194304 0"
    files["/proc/3/stat"] = b"3 (twin) S 2 2 2 0 -1 %d 0" % flags
    monkeypatch.setattr(usage, "_read", lambda path: files.get(path, b""))
    monkeypatch.setattr(usage, "process_tree", lambda top: [1, 2, 3])
    assert usage.memory_of_descendants(1) == pages * os.sysconf("SC_PAGE_SIZE")
