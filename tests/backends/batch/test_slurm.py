"""The Slurm back end against stand-ins, and its runner against a shared folder that lags."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from backends.bed_slurm import StandInBed
from sites import install, lines_in, script, submit, write
from support import ROOT, wait_until

from gridkit.backends.batch import runner_code, tree_stream
from gridkit.backends.batch.agent.staging import Staging
from gridkit.backends.batch.place import SharedPaths
from gridkit.backends.batch.systems.slurm import Slurm
from gridkit.backends.batch.this_host import ThisHost
from gridkit.backends.interface import ENDING, GONE, QUEUED, RUNNING, UNKNOWN
from gridkit.bundle.folder import extent_of, read_report
from gridkit.bundle.records import Manifest, Outcome, Report
from gridkit.bundle.shared import RUNNER, SharedFolder
from gridkit.cli.commands.admin import ces
from gridkit.flow.admin import control
from gridkit.flow.admin.backup import backup as back_up
from gridkit.flow.ces.elements import Elements
from gridkit.flow.site import Site
from gridkit.state.tables import bundles


def arrays(bed):
    return [word[8:] for words in bed.sent() for word in words if word.startswith("--array=")]


def test_set_up_says_what_is_wrong_and_keeps_nothing(gk):
    bed = StandInBed()
    for options, said in (
        (("--partition", "lonng"), "did you mean long?"),
        (("--sbatch", "arr=1-5"), "gridkit decides on sbatch's --arr"),
        (("--total-memory", "1G"), "--total-memory is not for a CE whose --backend is slurm"),
        (("--shared", "/tmp"), "/tmp is open to other accounts"),
    ):
        assert said in bed.add("ce", *options, status=2).stderr
    bed.slurm.set(fault="refuses")
    assert "Invalid account" in bed.add("ce", "--account", "nobody", status=2).stderr
    assert json.loads(gk("gk-admin", "ce", "list", "--json").stdout)["name"] == "local"


def test_a_pass_is_one_array_with_slurms_own_options_and_none_of_the_callers(stepped, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "long")
    bed = stepped("--account", "lab", "--qos", "low", "--memory", "100")
    bed.job('Parameters = 2; CpuNumber = 2; Deadline = "5m";')
    bed.dispatch()
    bed.agent()
    (words,) = bed.sent()
    wanted = "--partition=grid --account=lab --qos=low --cpus-per-task=2 --time=6 --mem=200M"
    assert {*wanted.split(), "--array=0-1", "--no-requeue"} <= set(words)
    assert not any("SBATCH_PARTITION" in known for _, known in bed.slurm.calls("sbatch"))
    assert next(bed.shared.iterdir()).stat().st_mode & 0o777 == 0o700


def test_cron_keeps_its_queue_and_looks_politely(stepped):
    bed = stepped()
    bed.job("Parameters = 100;", mean_seconds=3600)
    for _ in range(3):
        bed.dispatch(horizon=300)
        bed.agent()
    assert [len(each.manifest().tasks) for each in bed.out()] == [1] * 8
    assert "--time=180" in bed.sent()[0]
    counts = [len(bed.slurm.calls(name)) for name in ("sinfo", "squeue", "scancel")]
    assert (len(bed.sent()), counts) == (1, [1, 2, 0])  # the second squeue counts others' jobs


def test_bundles_follow_the_run_time_and_shrink_towards_the_end(stepped):
    bed = stepped()
    bed.job("Parameters = 1000;", mean_seconds=2)
    bed.dispatch(horizon=300)
    sizes = [len(each.manifest().tasks) for each in bed.out()]
    assert sizes == sorted(sizes, reverse=True) and sizes[0] == 125 and sizes[-1] < 30


@pytest.mark.parametrize(
    ("limit", "expected", "left"),
    [
        ({"array_size": 3}, ["0-2"], 0),
        ({"job_count": 3}, ["0-1"], 2),
        ({"submit_limit": 3}, ["0-3", "0-1", "0-1"], 1),
    ],
)
def test_limits_are_respected_and_cost_no_attempt(stepped, limit, expected, left):
    bed = stepped(**limit)
    job = bed.job("Parameters = 4;")
    bed.dispatch()
    bed.agent()
    bed.agent()
    assert bed.dispatch() == []
    assert arrays(bed) == expected
    assert len(bed.slurm.jobs()) == 4 - left
    assert bed.states() == [QUEUED] * 4 and bed.record(job)["warnings"] == []


def test_a_job_fills_its_best_ce_and_spills_over(stepped):
    bed = stepped()
    bed.add("long", "--slots", 2)
    bed.job('Parameters = 5; Rank = other.GlueCEName == "long" ? 1 : 0;')
    bed.dispatch()
    assert [each.ce_name for each in bundles.out(bed.site.store)] == ["long"] * 2 + ["ce"] * 3


def test_a_refusal_is_named(stepped):
    bed = stepped()
    job = bed.job("ShallowRetryCount = 0;")
    bed.dispatch()
    bed.slurm.set(fault="refuses")
    bed.agent()
    bed.dispatch()
    (failure,) = bed.record(job)["failures"]
    assert "was refused" in failure["cause"] and "Invalid account" in failure["detail"]


def test_a_policy_that_one_job_breaks_holds_up_no_other(stepped):
    said = "sbatch: error: QOSMaxCpuPerUserLimit\nsbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    bed = stepped(refusals={"--cpus-per-task=2": said})
    wide = bed.job("CpuNumber = 2; ShallowRetryCount = 0;")
    bed.dispatch()
    bed.job("")
    bed.dispatch()
    bed.agent()
    bed.dispatch()
    assert len(bed.slurm.jobs()) == 1
    assert "QOSMaxCpuPerUserLimit" in bed.record(wide)["failures"][0]["detail"]


def test_a_partition_that_starts_to_drain_gives_its_bundles_back(stepped):
    bed = stepped()
    job = bed.job("ShallowRetryCount = 0;")
    bed.dispatch()
    said = "sbatch: error: Batch job submission failed: Required partition not available (inactive or drain)"
    bed.slurm.set(refusals={"--partition=grid": said}, sinfo="grid*|drain|30:00|0/4/0/4|4|4000\n")
    bed.agent(look=True)
    bed.dispatch()
    assert bed.out() == [] and bed.record(job)["failures"] == []
    assert not bed.backend()._state.full


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_inputs_that_do_not_fit_leave_nothing_and_hold_up_no_other_job(stepped, monkeypatch):
    bed = stepped()
    write("big", "x")
    big = bed.job('InputSandbox = "big"; Parameters = 20;')
    bed.job("")

    def read_trees(sources):
        for piece in tree_stream.read_trees(sources):
            yield full_disk() if piece == b"x" else piece

    monkeypatch.setattr("gridkit.backends.batch.this_host.read_trees", read_trees)
    for _ in range(2):
        bed.dispatch()
        bed.agent()
    assert len(bed.slurm.jobs()) == 1 and list(bed.shared.glob("*/drafts/*")) == []
    record = bed.record(big)
    assert (record["state"], record["warnings"]) == ("waiting", [])
    assert record["reason"].endswith("copied to its shared folder: No space left on device")


def test_a_job_that_slurm_will_never_start_waits_and_leaves_its_room_to_others(stepped, gk):
    bed = stepped(waits="MaxMemPerLimit")
    greedy = bed.job('RequestMemory = "2G"; Parameters = 20;')
    bed.dispatch()
    bed.agent()
    bed.agent(look=True)
    assert {job["state"] for job in bed.slurm.jobs().values()} == {"cancelled"}
    bed.slurm.set(waits="Priority")
    bed.job("")
    bed.dispatch()
    record = bed.record(greedy)
    assert (record["state"], record["warnings"], len(bed.out())) == ("waiting", [], 1)
    assert record["reason"].endswith("Slurm will not start its batch jobs: MaxMemPerLimit")
    ces.main("ce", ["set", "ce", "--poll", "1"])
    bed.dispatch()
    assert bed.record(greedy)["state"] == "queued"


def test_one_ces_limit_of_submitted_jobs_is_not_anothers(stepped):
    said = "sbatch: error: QOSMaxSubmitJobPerUserLimit"
    bed = stepped("--qos", "debug")
    bed.add("long")
    bed.slurm.set(refusals={"--qos=debug": said})
    for ce in ("ce", "long"):
        bed.job(f'SubmitTo = "{ce}";')
        bed.dispatch()
        bed.agent()
    assert [job["partition"] for job in bed.slurm.jobs().values()] == ["long"]


def test_slots_bound_what_cron_sends_and_the_lower_time_limit_is_published(stepped):
    bed = stepped("--slots", 1, "--wall-limit", "9d")
    bed.job("Parameters = 20; Requirements = other.GlueCEPolicyMaxWallClockTime == 2880;")
    bed.dispatch(horizon=120)
    assert len(bed.out()) == 1


@pytest.mark.slow
def test_a_restored_site_never_takes_the_lost_ones_bundles_for_its_own(stepped, monkeypatch):
    bed = stepped()
    bed.job("")
    bed.dispatch()
    back_up(bed.site, "backup")  # in this process, where no agent is started
    bed.site.store.close()
    shutil.copytree(bed.home, "snapshot", ignore=shutil.ignore_patterns("bells"))
    sent = []
    for home in (bed.home, "snapshot", "backup"):
        monkeypatch.setenv("GRIDKIT_HOME", os.path.abspath(home))
        bed.site = Site()
        bed.site.layout.make_folders()
        bed.backend()._folder.make()
        bed.agent(look=True)
        bed.job("")
        bed.dispatch()
        bed.agent()
        sent.append({os.path.basename(each.path) for each in bed.out()})
    original, snapshot, backup = sent
    assert [len(each) for each in (*sent, original & snapshot)] == [2, 2, 2, 1]
    assert backup.isdisjoint(original) and original <= {
        path.name for path in bed.shared.glob("*/bundles/*")
    }


@pytest.mark.slow
def test_paths_among_the_jobs_files_are_staged_for_nodes_that_lack_them(stepped):
    bed = stepped()
    maker = """mkdir -p gen; echo gen$1 > gen/$1; echo made$1 > made$1
        echo $GRIDKIT_JOB_FILES/t,$GRIDKIT_JOB_FILES/made$1 $GRIDKIT_JOB_FILES/gen $1"""
    install(script("app", 'cat $(echo $1 | tr , " ") $2/$3'), maker, least=1, most=1)
    job = submit(write("job.txt", "proyecto=lab\nscript=make\nnwus=2"), write("t", "sent\n"))
    files = Path(bed.site.layout.job(job).files)
    for _ in range(2):
        bed.dispatch()
        bed.agent()
        bundle = bed.shared_copies()[-1]
        files.rename(files.with_name("away"))
        words = (*bed.shared.glob("*/runners/*"), bundle.path, int(time.time()), 600, 0, 30)
        subprocess.run([sys.executable, "-IS", *map(str, words)], check=True, timeout=20)
        files.with_name("away").rename(files)
        bed.agent()
        control.collect_now(bed.site)
    assert bed.output(job) == {f"{at}/stdout": f"sent\nmade{at}\ngen{at}\n" for at in range(2)}


def test_a_full_shared_folder_does_not_stop_collecting(stepped, monkeypatch):
    bed = stepped()
    bed.job("")
    bed.dispatch()
    bed.agent()
    bed.slurm.end("2", "FAILED")
    monkeypatch.setattr(os, "symlink", full_disk)
    bed.agent(look=True)
    assert bed.states() == [GONE]


def test_the_wall_limit_bounds_the_batch_job(stepped):
    bed = stepped("--wall-limit", "7m")
    bed.job("Parameters = 4000;", mean_seconds=10)
    bed.dispatch()
    bed.agent()
    assert "--time=7" in bed.sent()[0]


def test_waiting_for_a_maintenance_window_is_told(stepped):
    bed = stepped(waits="ReqNodeNotAvail, Reserved for maintenance")
    bed.job("")
    bed.dispatch()
    bed.agent()
    bed.agent(look=True)
    assert "Reserved for maintenance" in bed.dispatch()[0]


def test_the_log_names_the_cause_when_slurm_has_forgotten_the_job(stepped):
    bed = stepped("--shared-delay", "0")
    job = bed.job("")
    bed.dispatch()
    bed.agent()
    (bundle,) = bed.shared_copies()
    bundle.claim(RUNNER)
    write(
        bed.slurm.jobs()["2"]["output"].replace("%a", "0"),
        "*** JOB 2 ON wn1 CANCELLED DUE TO PREEMPTION ***",
    )
    os.remove(f"{bed.slurm.folder}/jobs/2")
    for _ in range(3):
        bed.agent(look=True)
    bed.dispatch()
    assert "was preempted" in bed.record(job)["warnings"][0]["cause"]


@pytest.mark.slow
@pytest.mark.parametrize("asks", ["", "RetryCount = 1;"])
def test_a_memory_kill_under_a_shell_is_named_and_retried_only_if_asked(gk, asks):
    bed = StandInBed()
    bed.add("ce")
    body = f"""
        mkdir {bed.folder}/once 2>/dev/null || exit 0
        echo "Detected 1 oom-kill event(s)" >> $(ls {bed.shared}/*/logs/*)
        echo so far; sh -c 'kill -9 $$'; exit $?"""
    job = bed.submit(body, f"RequestMemory = 500; {asks}")
    bed.drain(status=0 if asks else 1)
    assert "out of memory" in bed.status(job)["warnings" if asks else "failures"][0]["cause"]
    assert bed.output(job).get("0/stdout") == (None if asks else "so far\n")


@pytest.mark.slow
@pytest.mark.parametrize("stream", ["", 'StdOutput = "log";'])
def test_what_was_printed_outlives_a_memory_kill_of_the_whole_batch_job(gk, stream):
    bed = StandInBed()
    bed.add("ce")
    memory = "RequestMemory = 500;"
    job = bed.submit(f"echo x >> {bed.folder}/ran; echo so far; exec sleep 600", stream + memory)
    bed.passes_until(
        lambda: any(each.read_text() for each in bed.shared.glob("*/bundles/*/stdout"))
    )
    (batch_job,) = bed.slurm.jobs()
    bed.slurm.end(batch_job, "OUT_OF_MEMORY", signal.SIGKILL)
    bed.drain(status=1)
    assert "out of memory" in bed.status(job)["failures"][0]["cause"]
    assert (bed.output(job), lines_in("ran")) == ({"0/stdout": "so far\n"}, ["x"])


def test_a_lost_answer_or_state_does_not_lose_or_double_a_job(stepped, monkeypatch):
    bed = stepped()
    bed.job("")
    bed.dispatch()
    run = Slurm.submit

    def starts_at_once(self, request):
        bed.shared_copies()[0].claim(RUNNER)
        return run(self, request)

    monkeypatch.setattr(Slurm, "submit", starts_at_once)
    bed.slurm.set(fault="loses-answer")
    bed.agent()
    assert bed.states() == [RUNNING]
    bed.slurm.set(fault="unreachable")
    bed.agent(look=True)
    assert bed.states() == [UNKNOWN] and bed.backend().room() == 0
    bed.slurm.set(fault="")
    bed.agent(look=True)
    assert bed.states() == [RUNNING]
    for path in (*bed.home.glob("ces/slurm/*/*.json"), *bed.home.glob("ces/slurm/*/submissions/*")):
        path.write_text("")
    for _ in range(2):
        assert bed.states() == [RUNNING]
        bed.agent()
    (job,) = bed.backend()._state.batch_jobs.values()
    assert job["id"] == "2" and len(bed.sent()) == 1


def test_a_full_or_stuck_partition_shows(stepped):
    others = f"grid,long|PENDING|{int(time.time()) - 600}|1-9:2,20%2|a|b\nc\n"
    sinfo = "grid*|up|30:00|20/0/4/24|4|4000\ngrid*|up|30:00|8/0/0/8|8|16000\n"
    bed = stepped(sinfo=sinfo, others=others, waits="JobHeldAdmin")
    ad = bed.backend().describe()
    names = ("StateWaitingJobs", "StateFreeCPUs", "PolicyMaxWallClockTime")
    assert [ad[f"GlueCE{name}"] for name in names] == [6, 0, 30]
    assert ad["GlueCEStateEstimatedResponseTime"] >= 600
    bed.job("Parameters = 50;")
    bed.dispatch()
    bed.agent()
    bed.agent(look=True)
    assert bed.dispatch() == ["ce: Slurm will not start its jobs: JobHeldAdmin"]
    assert len(bed.out()) == 3
    bed.shared.rename("unmounted")
    bed.agent()
    assert bed.dispatch() == [f"ce: {bed.shared}: No such file or directory"]


def test_an_ended_job_is_given_time_for_its_report_and_its_files(stepped):
    bed = stepped()
    job = bed.job("")
    bed.dispatch()
    bed.agent()
    (bundle,) = bed.shared_copies()
    bundle.claim(RUNNER)
    bed.slurm.end("2", "COMPLETED")
    bed.agent(look=True)
    bed.dispatch()
    assert bed.states() == [ENDING]
    write("0/stdout", "late\n")
    outcome = Outcome(index=0, started=time.time(), seconds=1, extent=extent_of("0"))
    bundle.publish(0, Report(outcomes=[outcome], returned=[]))
    write(f"{bundle.results}/0/stdout", "la")
    bed.agent()
    bed.dispatch()
    assert bed.record(job)["counts"]["done"] == 0
    write(f"{bundle.results}/0/stdout", "late\n")
    bed.agent()
    control.collect_now(bed.site)
    bed.agent()
    assert bed.output(job) == {"0/stdout": "late\n"} and bed.leftovers() == []


def test_a_job_that_never_started_is_gone_at_once(stepped):
    bed = stepped()
    job = bed.job("")
    bed.dispatch()
    bed.agent()
    bed.slurm.end("2", "CANCELLED")
    bed.agent(look=True)
    assert bed.states() == [GONE]
    bed.dispatch()
    assert "cancelled from outside" in bed.record(job)["warnings"][0]["cause"]


@pytest.mark.slow
def test_a_slurm_that_hangs_holds_up_nothing(gk):
    bed = StandInBed()
    bed.add("ce", "--poll", "1h")
    gk("gk-admin", "ce", "add", "here", "--slots", 1)
    bed.slurm.set(fault="hangs")
    stuck = submit(write("a.jdl", 'Executable = "/bin/true"; SubmitTo = "ce";'))
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    wait_until(lambda: len(bed.slurm.calls("sbatch")) == 2)
    gk("gk-run", write("b.jdl", 'Executable = "/bin/true"; SubmitTo = "here";'))
    elements = Elements(Site())
    elements.refresh()
    wait_until(lambda: "Slurm's sbatch has not answered for" in elements.all[0].backend.hang())
    gk("gk-cancel", stuck)
    bed.close()


class Node:
    """The staged runner, started as the batch script starts it."""

    def __init__(self, *commands, **fields):
        os.mkdir("shared", 0o700)
        self.runner = runner_code.keep_runner(os.path.abspath("shared"))
        self.bundle = SharedFolder(os.path.abspath("shared/1"))
        tasks = [{"index": at, "command": command} for at, command in enumerate(commands)]
        manifest = Manifest(shared={}, tasks=tasks, variables={"GRIDKIT_CPUS": "1"}, patience=60)
        vars(manifest).update(input_folder="/none", **fields)
        self.bundle.create(manifest)

    def start(self, seconds_left=600):
        words = (self.runner, self.bundle.path, int(time.time()) - 595 + seconds_left, 600, 0, 30)
        return subprocess.Popen([sys.executable, "-IS", *map(str, words)])

    def report(self):
        reports = list(map(read_report, self.bundle.report_paths()))
        verdicts = [outcome.verdict for each in reports for outcome in each.outcomes]
        return verdicts, [index for each in reports for index in each.returned]


def test_a_marker_that_is_not_visible_yet_is_no_cancel_and_a_bundle_runs_once(gk):
    spare = script("spare", f"echo >> {os.getcwd()}/ran")
    node = Node(["/not/on/nodes"], spares={"/not/on/nodes": str(spare)})
    for path in node.bundle.permits:
        os.unlink(path)
    first = node.start()
    wait_until(node.bundle.claimant)
    assert node.start().wait(20) == 0
    for path in node.bundle.permits:
        Path(path).touch()
    assert first.wait(20) == 0
    assert node.report() == (["done"], []) and Path("ran").read_text() == "\n"


def test_what_the_time_left_would_cut_off_is_handed_back(gk):
    node = Node(["/bin/true"], ["/bin/true"], expected_seconds=100)
    manifest = vars(node.bundle.manifest())
    manifest["tasks"][0]["deadline"] = 10
    Path(node.bundle.manifest_path).write_text(json.dumps(manifest))
    assert node.start(seconds_left=60).wait(20) == 0
    assert node.report() == (["done"], [1]) and node.bundle.is_finished()


def test_a_program_that_is_signalled_before_its_runner_is_not_blamed(gk):
    node = Node([str(script("app", f"echo $$ > {os.getcwd()}/pid; kill $$"))], ["/bin/true"])
    with open(f"{node.runner}/gridkit/node/runner/state.py", "a") as file:
        file.write("_SIGNAL_LAG = 600\n")  # however late this test's signal comes
    runner = node.start()
    (pid,) = wait_until(lambda: lines_in("pid"))
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    time.sleep(0.05)  # in which a runner that did not wait would have blamed it
    runner.send_signal(signal.SIGTERM)
    assert runner.wait(20) == 0
    assert node.report() == (["lost"], [1]) and not node.bundle.is_finished()


def test_a_changed_gridkit_is_staged_anew(monkeypatch, request):
    place, paths = ThisHost(), SharedPaths(os.path.abspath("shared"), "site")
    assert place.prepare(paths, create=True) == ""

    def staged():
        Staging(place, paths, lambda: None).runner(runner_code.keep_runner("own"), drop_others=True)
        (runner,) = Path(paths.runners).iterdir()
        return runner

    old, module = staged(), "gridkit/node/runner/batch.py"
    assert (old / module).read_text() == (ROOT / module).read_text()
    monkeypatch.setattr(runner_code, "_MAIN", b"# newer")
    assert staged() == old
    request.addfinalizer(runner_code._code.cache_clear)
    runner_code._code.cache_clear()
    assert (staged() / "__main__.py").read_text() == "# newer"
