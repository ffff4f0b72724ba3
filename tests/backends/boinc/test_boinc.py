"""The BOINC back end: on stand-ins, and under the mark `boinc` on a real project.

Here the agent runs in the test's process, to its end, whenever a command needs it.
test_boinc_agent.py has it as a process.
"""

import contextlib
import importlib
import io
import json
import os
import re
import shutil
import threading
from hashlib import md5
from pathlib import Path
from types import SimpleNamespace

import pytest
from servers import boinc_standins as standins
from servers.boinc import make_standin_project, real_project
from sites import Background, script, tree, write
from support import ROOT, run_command, wait_until

from gridkit.backends.activity import Hang
from gridkit.backends.boinc import backend, submission, work
from gridkit.backends.boinc.agent import BoincAgent
from gridkit.backends.boinc.project import Project, ProjectFault, folder_label
from gridkit.backends.daemon import Daemon
from gridkit.backends.interface import BackendPaths
from gridkit.base.errors import BadInput, TryLater
from gridkit.base.unix import programs
from gridkit.base.unix.locks import Lock
from gridkit.state import store


class Crash(BaseException):
    pass


def command(name):
    module = re.search(r"gridkit\.cli\.commands[\w.]+", (ROOT / f"bin/gk-{name}").read_text())
    return importlib.import_module(module[0])


def call(name, *args):
    """A command, in this process: a scenario has dozens."""
    with contextlib.ExitStack() as at_exit:
        # Stores left open would use up the descriptors that select() takes, for later tests too.
        exits = SimpleNamespace(register=at_exit.callback, unregister=lambda _: None)
        at_exit.enter_context(replaced(store, "atexit", lambda _: exits))
        out = at_exit.enter_context(contextlib.redirect_stdout(io.StringIO()))
        command(name).main(list(map(str, args)))
    return out.getvalue()


def cron():
    call("feed", "--once")
    call("dispatch", "--once")


def status(job, *options):
    found = [json.loads(line) for line in call("status", "--json", *options, job).splitlines()]
    return found if options else found[0]


def counts(job):
    return {name: count for name, count in status(job)["counts"].items() if count}


def job_of(text, *files):
    path = write("job.jdl", f'Subproject = "lab"; Executable = "app";\n{text}')
    return call("submit", path, *files).strip()


def output(job):
    shutil.rmtree("out", ignore_errors=True)
    call("output", "--dir", "out", job)
    return {name: text for name, text in tree("out").items() if text}


def ce(*options):
    call("admin", "ce", "set", "boinc", *options)


@pytest.fixture(params=["stand-ins", pytest.param("real", marks=pytest.mark.boinc)])
def app(request, tmp_path, monkeypatch):
    """A site whose one CE is a BOINC project. Its app `lab/app` is ./app, which tests write."""
    monkeypatch.chdir(tmp_path)
    if request.param == "real":
        app = real_project()
    else:
        app = make_standin_project(tmp_path / "project", monkeypatch)
        monkeypatch.setattr(programs, "run", without_processes(app))
    monkeypatch.setattr(Daemon, "keep_running", run_agent_here)
    with app:
        call("admin", "subproject", "add", "lab", "--min", 10, "--max", 20)
        call("admin", "app", "add", "lab", "app", script("app", 'echo "$@"'))
        options = ["--project", app.root, "--app", f"lab/app={app.name}", "--quorum", 1]
        call("admin", "ce", "add", "boinc", "--backend", "boinc", *options)
        app.program = tmp_path / "app"
        yield app


on_standins = pytest.mark.parametrize("app", ["stand-ins"], indirect=True)


def run_agent_here(daemon):
    paths = BackendPaths(**json.loads(daemon._command[1]))
    BoincAgent(paths).serve([], lambda: False)


def without_processes(app, run=programs.run):
    def run_here(command, *args, **options):
        tool = standins.TOOLS.get(os.path.basename(command[0]))
        if not tool:
            return run(command, *args, **options)
        try:
            printed = tool(str(app.root), command[1:], options["stdin"].decode())
        except standins.Exit as error:
            return programs.Finished(1, b"", str(error))
        return programs.Finished(0, printed.encode(), "")

    return run_here


@contextlib.contextmanager
def replaced(owner, name, make):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, make(getattr(owner, name)))
        yield


def unreachable(_):
    def query(*_):
        raise ProjectFault("mariadb failed: Can't connect")

    return query


@pytest.mark.slow
def test_a_job_runs_from_the_command_line_under_a_daemon(app):
    script("app", 'cat shared.txt "own $1" > sum; echo "$@"; echo note >&2')
    for name, text in {"shared.txt": "all", "own 0": "zero", "own 1": "one"}.items():
        write(name, f"{text}\n")
    jdl = """Subproject = "lab"; Executable = "app"; Arguments = "_PARAM_ --x=1,2"; Parameters = 2;
        InputSandbox = {"shared.txt", "own _PARAM_"}; OutputSandbox = {"sum", "log", "none"};
        AllowMissingOutputs = true;
        StdOutput = "log";"""
    job = run_command("gk-submit", write("job.jdl", jdl)).stdout.strip()
    with Background("gk-dispatch", "--drain") as dispatcher:
        wait_until(lambda: len(app.column("id")) == 2)
        app.work(app.program)
        assert dispatcher.process.wait(30) == 0
    assert output(job) == {
        **{f"{i}/{name}": f"{i} --x=1,2\n" for i in (0, 1) for name in ("stdout", "log")},
        **{f"{i}/stderr": "note\n" for i in (0, 1)},
        "0/sum": "all\nzero\n",
        "1/sum": "all\none\n",
    }
    assert [(each["cause"], each["detail"]) for each in status(job)["warnings"]] == [
        ("output missing", "none")
    ]


def test_every_limit_is_passed_and_beats_the_apps_template(app):
    app.templates(
        "<min_quorum>7</min_quorum><delay_bound>5</delay_bound><command_line>old</command_line>"
        "<rsc_fpops_est>1000</rsc_fpops_est>"
    )
    ce("--quorum", 2, "--replication", 3, "--deadline", "2h", "--max-errors", 4, "--max-total", 9)
    job_of('Arguments = "new"; RequestMemory = 2;')
    cron()
    names = "min_quorum target_nresults delay_bound max_error_results max_total_results"
    names += " max_success_results rsc_fpops_est rsc_memory_bound"
    found = [int(*app.column(name)) for name in names.split()]
    assert found == [2, 3, 7200, 4, 9, 7, 1000, 2 << 20]


def test_min_and_max_count_copies_and_what_the_transitioner_has_not_reached(app):
    ce("--replication", 2)
    job = job_of("Parameters = 1000;")
    cron()
    cron()
    assert (len(app.column("id")), app.unsent()) == (10, 0)
    app.take(range(5))
    cron()
    assert (len(app.column("id")), app.unsent()) == (10, 10)
    app.take([5])
    cron()
    app.transition()
    assert app.unsent() == 20
    assert counts(job) == {"unsent": 14, "running": 6}


def test_unsent_work_that_others_made_counts_too(app):
    call("admin", "subproject", "set", "lab", "--min", 2, "--max", 3)
    app.add_foreign("a")
    job_of("Parameters = 9;")
    cron()
    assert len(app.column("id")) == 3


def test_a_slow_workunit_holds_nothing_back_and_shared_inputs_outlast_the_deleter(app):
    call("admin", "subproject", "set", "lab", "--min", 2, "--max", 2)
    script("app", "cat big")
    write("big", "shared")
    job = job_of('Parameters = 3; InputSandbox = "big";')
    cron()
    (slow,) = app.take([0])
    app.work(app.program, [1])
    with replaced(Project, "stage", lambda _: None):  # nothing is staged twice
        cron()
    app.work(app.program, [2])
    cron()
    states = [each["state"] for each in status(job, "--workunits")]
    assert (states, app.staged()) == (["running", "done", "done"], ["shared"])
    app.compute(slow, app.program)
    app.assimilate()
    cron()
    assert output(job) == {f"{index}/stdout": "shared" for index in range(3)}
    assert app.staged() == []
    assert not list(app.root.glob(f"gridkit/{app.site}/*/*"))


def test_status_knows_which_workunits_volunteers_have_and_holding_takes_back_the_rest(app):
    job = job_of("Parameters = 3;")
    cron()
    app.take([2])
    call("hold", job)
    states = [(each["state"], each["ce"]) for each in status(job, "--workunits")]
    assert states == [("unsent", None), ("unsent", None), ("running", "boinc")]
    assert app.column("error_mask") == ["16", "16", "0"]
    call("release", job)
    cron()
    assert len(app.column("id", "error_mask = 0")) == 3


def test_a_programs_failure_is_final_until_retried_and_a_fault_is_retried(app):
    ce("--max-errors", 1, "--max-total", 2)
    # The app itself stays as it is: a change would hold a job that has workunits out.
    script("app", f"[ -e {Path.cwd()}/mended ] && exit 0; echo broken >&2; exit 3")
    job = job_of("Parameters = 2;")
    cron()
    for _ in range(2):
        app.lose(*app.take([1]))
        app.work(app.program, [0])
    cron()
    said = "process exited with code 3 (0x3, -253)\nbroken"
    failed, late = status(job, "--workunits")
    assert (failed["state"], failed["status"], failed["detail"]) == ("failed", 3, said)
    assert (late["state"], late["attempts"]) == ("unsent", 1)
    assert late["cause"] == "too many of its BOINC copies failed or came back late"
    write("mended", "")
    call("retry", job)
    cron()
    app.work(app.program)
    cron()
    assert counts(job) == {"done": 2}


def test_waves_carry_their_checkpoints_past_the_verifier(app):
    app.templates(outputs=["state"])
    script("app", 'echo x >> state; [ "$(wc -l < state)" = 2 ] && touch .finished; true')
    verifier = script("verifier", f"cat state >> {Path.cwd()}/verified")
    call("admin", "subproject", "set", "lab", "--verifier", verifier)
    job = job_of("Waves = 5;")
    cron()
    for _ in range(2):
        app.work(app.program)
        cron()
    assert (output(job), Path("verified").read_text()) == ({"0/state": "x\nx\n"}, "x\n" * 3)
    assert not list(app.root.glob(f"download/*/gk-{app.site}-*"))


def test_a_node_gets_the_empty_stream_of_the_node_before_it(app):
    script("app", 'if [ "$1" = after ]; then ls stderr; cat stderr; fi')
    jdl = """Type = "dag"; Subproject = "lab"; Nodes = [
        a = [Executable = "app"];
        b = [Executable = "app"; Arguments = "after"; InputSandbox = "node:a/stderr"]];"""
    job = call("submit", write("dag.jdl", jdl)).strip()
    for _ in range(3):
        cron()
        app.work(app.program)
    cron()
    assert (counts(job), list(output(job).values())) == ({"done": 2}, ["stderr\n"])


def test_erasing_cancels_its_own_workunits_and_nobody_elses(app):
    write("big", "shared")
    call("admin", "subproject", "set", "lab", "--min", 2, "--max", 2)
    erased = job_of('Parameters = 4; InputSandbox = "big";')
    cron()
    copies = app.take()
    app.add_foreign("between")
    cron()
    app.compute(copies[0], app.program)
    app.validate()
    call("erase", erased)
    assert app.column("error_mask") == ["16", "16", "0", "16"]
    cron()
    assert app.staged() == []
    app.assimilate()
    assert app.column("assimilate_state") == ["2", "2", "0", "2"]
    cron()
    assert not list(app.root.glob(f"gridkit/{app.site}/*/*"))


def test_cancelling_keeps_what_has_come_back(app):
    job = job_of('Parameters = 3; Arguments = "_PARAM_";')
    cron()
    app.work(app.program, [1])
    app.take([2])
    call("cancel", job)
    assert counts(job) == {"done": 1, "cancelled": 2}
    assert app.column("error_mask") == ["16", "0", "16"]


def test_a_workunit_cancelled_or_taken_by_somebody_else_is_retried(app):
    job = job_of("Parameters = 2;")
    cron()
    first, second = app.column("id")
    app.run("cancel_jobs", first, first)
    app.assimilate()
    app.sql(f"UPDATE workunit SET assimilate_state = 2, error_mask = 1 WHERE id = {second}")
    cron()
    assert [each["cause"] for each in status(job, "--workunits")] == [
        "cancelled in the BOINC project",
        "BOINC has dropped it, or assimilated it without gk-boinc-hook",
    ]
    assert len(app.column("id", "error_mask = 0")) == 2


def test_the_hook_can_be_repeated_and_hands_other_workunits_on(app):
    app.install_hook("--otherwise", str(script("theirs", f'echo "$@" >> {Path.cwd()}/calls')))
    job = job_of('Arguments = "once";')
    cron()
    app.add_foreign("theirs")
    app.work(app.program)
    own, foreign = app.column("id")
    assert Path("calls").read_text() == f"{foreign}\n"
    app.sql(f"UPDATE workunit SET assimilate_state = 1 WHERE id = {own}")
    app.assimilate()  # its files are deleted by now
    cron()
    assert output(job) == {"0/stdout": "once\n"}
    done = run_command("gk-boinc-hook", "--project", app.root, foreign)
    assert f"{app.name}_theirs is not gridkit's" in done.stderr


def test_by_default_the_hook_keeps_what_is_not_gridkits(app):
    app.templates(outputs=["stdout"])
    app.add_foreign("theirs", "--command_line", "precious")
    app.work(app.program)
    (foreign,) = app.column("id")
    assert "precious\n" in tree(app.root / f"gridkit/unclaimed/{foreign}").values()


def test_a_hook_that_cannot_store_the_result_fails(app):
    job_of("")
    cron()
    (inbox,) = app.root.glob(f"gridkit/{app.site}/inbox/*")
    assert inbox.stat().st_mode & 0o2777 == 0o2770
    inbox.rmdir()
    inbox.touch()
    app.work(app.program)
    assert app.column("assimilate_state") == ["1"]


def test_an_unreachable_database_loses_nothing(app, capsys):
    job = job_of("Parameters = 2;")
    cron()
    app.work(app.program, [0])
    later = job_of("")
    with replaced(Project, "query", unreachable):
        cron()
    assert "boinc: mariadb failed: Can't connect" in capsys.readouterr().err
    assert (counts(job), counts(later)) == ({"done": 1, "unsent": 1}, {"unsent": 1})
    cron()
    assert len(app.column("id")) == 3


def test_a_tool_that_fails_is_named_by_the_next_pass(app, capsys):
    def broken(_):
        def cancel(project, ids):
            if ids:
                raise ProjectFault("cancel_jobs failed: denied")

        return cancel

    job = job_of("")
    cron()
    with replaced(Project, "cancel", broken):
        call("hold", job)
        cron()
    assert "boinc: cancel_jobs failed: denied" in capsys.readouterr().err
    cron()
    assert (app.column("error_mask"), capsys.readouterr().err) == (["16"], "")


def test_the_apps_constant_files_come_along(app):
    name = f"gk-{app.site}-table"
    app.path("download", name).write_text("table")
    write(f"{app.path('download', name)}.md5", f"{md5(b'table').hexdigest()} 5\n")
    write(
        app.root / f"templates/{app.name}_in",
        f"""<file_info></file_info><file_info><physical_name>{name}</physical_name></file_info>
        <workunit><file_ref><open_name>in</open_name></file_ref>
        <file_ref><open_name>table</open_name></file_ref></workunit>""",
    )
    job_of(f'InputSandbox = "{write("mine", "+mine")}";')
    cron()
    app.work(script("app", f"cat table mine > {Path.cwd()}/seen"))
    assert Path("seen").read_text() == "table+mine"


def test_a_partial_insert_is_completed_without_duplicates(app):
    def cut_short(create):
        def create_some(project, name, limits, lines, lock):
            create(project, name, limits, lines[:2], lock)
            raise ProjectFault("create_work failed: lost connection")

        return create_some

    job = job_of("Parameters = 5;")
    with replaced(Project, "create", cut_short):
        cron()
    assert [name.rpartition("-")[2] for name in app.column("name")] == list("01234")
    assert {each["attempts"] for each in status(job, "--workunits")} == {0}


def test_exit_0_with_nothing_made_is_a_fault_with_a_cause(app):
    def without_template(create):
        def create_none(project, name, limits, lines, lock):
            lines = [line.replace("--result_template ", "--result_template x") for line in lines]
            create(project, name, limits, lines, lock)

        return create_none

    job = job_of("ShallowRetryCount = 0;")
    with replaced(Project, "create", without_template):
        cron()
    cron()
    (failure,) = status(job)["failures"]
    assert failure["cause"].startswith("BOINC did not create it")
    assert (failure["detail"], app.column("id")) == ("create_work exited 0", [])


def crash_after(calls):
    def make(function):
        def crashing(*args, **options):
            nonlocal calls
            answer, calls = function(*args, **options), calls - 1
            if not calls:
                raise Crash
            return answer

        return crashing

    return make


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (submission, "create"),
        (Project, "stage"),
        (Project, "create"),
        (work, "take_endings"),
        (submission, "publish"),
        (submission, "finish"),
    ],
)
def test_a_crash_makes_no_duplicate_and_loses_nothing(app, owner, step):
    script("app", "cat big")
    write("big", "shared")
    job = job_of('InputSandbox = "big";')
    with replaced(owner, step, crash_after(1)), pytest.raises(Crash):
        cron()
        app.work(app.program)
        cron()
    cron()
    app.work(app.program)
    cron()
    assert (output(job), len(app.column("id"))) == ({"0/stdout": "shared"}, 1)
    assert [each["attempts"] for each in status(job, "--workunits")] == [1]


@pytest.mark.parametrize("held", ["bundles/*/lock", "ces/*/making"], ids=["agent", "released"])
def test_nothing_is_decided_while_a_dead_process_has_a_tool_running(app, home, held):
    job = job_of("")
    with replaced(Project, "create", crash_after(1)), pytest.raises(Crash):
        cron()
    app.sql(f"DELETE FROM workunit WHERE appid = {app.id}")  # its insert is yet to come
    with Lock(str(*home.glob(held))):
        cron()
    assert (app.column("id"), counts(job)) == ([], {"unsent": 1})


def test_what_boinc_cannot_run_as_it_is_waits_with_a_reason(app):
    xml = "<file_ref><open_name>job.xml</open_name></file_ref>"
    app.sql(f"""INSERT INTO app_version (appid, create_time, version_num, platformid, xml_doc)
                VALUES ({app.id}, 0, 1, 1, '{xml}')""")
    for name in ("job.xml", "it's", "50%", "folder/file"):
        write(name, "text")
    call("admin", "app", "add", "lab", "other", app.program)
    reasons = {
        'Executable = "/bin/true";': "no executable of a job's own",
        'Executable = "other";': "no BOINC app for lab/other",
        'Prologue = "/bin/true";': "a Prologue",
        'Environment = "A=b";': "an Environment",
        "CpuNumber = 2;": "more than one core",
        "Deadline = 60;": "a Deadline",
        'StdInput = "it\'s"; InputSandbox = "it\'s";': "a standard input",
        "Arguments = \"'a b'\";": "the argument 'a b'",
        "Arguments = \"'<x>'\";": "the argument '<x>'",
        "Arguments = \"''\";": "the argument ''",
        'Arguments = "a | b";': "a shell",
        f'Arguments = "{"x " * 99}";': "more arguments or inputs",
        f'Arguments = "{"x" * 4000}";': "more arguments or inputs",
        'InputSandbox = "it\'s";': "a file named",
        'InputSandbox = "50%";': "a file named '50%'",
        'OutputSandbox = "a..b";': "a file named 'a..b'",
        'InputSandbox = "folder";': "the folder folder",
        'InputSandbox = "job.xml";': "would replace a file",
        'OutputSandbox = "*.dat";': "matches no output",
        f"OutputSandbox = {{{str(list(map(str, range(50))))[1:-1]}}};".replace("'", '"'): "at most",
    }
    jobs = {}
    for text, reason in reasons.items():
        own = "" if "Executable" in text else 'Executable = "app";'
        path = write("job.jdl", f'Subproject = "lab"; {own} {text}')
        jobs[call("submit", path).strip()] = reason
    cron()
    for job, reason in jobs.items():
        record = status(job)
        assert record["state"] == "waiting"
        assert "boinc matches, but " in record["reason"]
        assert reason in record["reason"]
    assert app.column("id") == []


def test_one_script_line_that_boinc_cannot_take_leaves_the_others_free(app):
    call("admin", "app", "add", "lab", "twin", app.program)
    lines = """printf '%s\\n' a "'b c'" '{"app": "twin"}' d"""
    call("admin", "script", "add", "lab", "make", script("make", lines))
    job = call("submit", write("job.txt", "proyecto=lab\nscript=make\nnwus=4\n")).strip()
    cron()
    states = [each["state"] for each in status(job, "--workunits")]
    assert states == ["unsent", "waiting", "waiting", "unsent"]
    assert [name[-1] for name in app.column("name")] == ["0", "3"]


def test_a_job_spreads_and_an_idle_project_does_not_starve_the_other_ce(app):
    call("admin", "ce", "add", "local", "--slots", 1)
    cron()  # until its agent's first look the project has no room, and `local` could do it all
    job = job_of('Parameters = 60; Rank = other.GlueCEInfoLRMSType == "boinc" ? 1 : 0;')
    with Background("gk-dispatch"):
        wait_until(lambda: counts(job) == {"done": 56, "unsent": 4})
    assert len(app.column("id")) == 4


def test_settings_that_cannot_work_are_refused(app, tmp_path):
    for options, complaint in {
        ("--quorum", 3, "--replication", 2): "must not decrease",
        ("--max-errors", 11): "--max-errors 11",
        ("--deadline", 0): "--deadline",
        ("--wall-limit", "1h"): "--wall-limit",
        ("--app", "lab/app=nothing"): "has no app nothing",
        ("--app", "lab/app=x';--"): "not of the form",
        ("--project", tmp_path): "not a BOINC project",
        ("--project", "none"): "needs --project",
    }.items():
        with pytest.raises(BadInput, match=complaint):
            ce(*options)


def run_through(app, text):
    job = job_of(text)
    cron()
    app.work(app.program)
    cron()
    return job


@on_standins
def test_a_server_before_1_6_gives_the_hook_only_the_id_of_a_failure(app):
    write(app.root / "before-1.6", "")
    app.install_hook("--otherwise", str(script("theirs", f'echo "$@" > {Path.cwd()}/calls')))
    ce("--max-errors", 1, "--replication", 2)
    script("app", 'exit "${1:-1}"')
    app.add_foreign("theirs", "--command_line", "1")
    app.sql("UPDATE workunit SET error_mask = 1")
    job = run_through(app, 'Parameters = {3, 0}; Arguments = "_PARAM_";')
    assert [each["status"] for each in status(job, "--workunits")] == [3, 0]
    assert Path("calls").read_text() == "--error 1 1\n"


@pytest.mark.parametrize("words", ["--error 2 name 7", "--error 2 7 name 0", "name"])
def test_the_hook_refuses_other_forms(words):
    with pytest.raises(BadInput, match="ID"):
        call("boinc-hook", *words.split())


@pytest.mark.slow
def test_copies_may_differ_in_standard_output_unless_it_is_a_result(app):
    ce("--quorum", 2)
    script("app", "echo $$; echo 42 > sum")
    logged = job_of('OutputSandbox = "sum";')
    named = job_of('StdOutput = "log"; OutputSandbox = {"sum", "log"};')
    alone = run_through(app, "")
    assert [status(job)["state"] for job in (logged, named, alone)] == ["done", *["running"] * 2]
    assert output(logged).keys() == {"0/sum", "0/stdout"}


@on_standins
@pytest.mark.slow
def test_an_apps_own_validator_gets_only_the_files_that_it_expects(app):
    app.templates(outputs=["sum"])
    app.use_script_validator(script("same", '[ $# = 2 ] && cmp "$1" "$2"').resolve())
    ce("--quorum", 2)
    script("app", "echo $$; echo 42 > sum")
    lacks = {'OutputSandbox = "x";': "x", 'StdOutput = "log";': "stdout", "Waves = 2;": ".finished"}
    refused = {job_of(text): name for text, name in lacks.items()}
    assert output(run_through(app, "")) == {"0/sum": "42\n"}
    for job, name in refused.items():
        assert re.search(f"_out, which lacks .*{name}", status(job)["reason"])
    ce("--add-outputs", "yes")
    job = job_of('OutputSandbox = "x";')
    cron()
    assert app.column("id", f"name LIKE '%{job}%'")


@pytest.mark.slow
def test_the_disk_bound_has_room_for_inputs_and_what_was_used_is_kept(app):
    app.templates("<rsc_disk_bound>1e3</rsc_disk_bound>")
    ce("--max-output", 1000)
    write("big", "x" * 10**7)
    job = run_through(app, 'InputSandbox = "big";')
    assert (counts(job), float(*app.column("rsc_disk_bound"))) == ({"done": 1}, 2 * 10**7 + 1000)
    events = map(json.loads, call("log", "--json", job).splitlines())
    (used,) = (each for each in events if each["event"] == "attempt")
    assert (used["cpu_seconds"], used["peak_memory"], used["node"]) == (40, 5e6, "host-7")


def test_standard_output_that_the_client_discarded_draws_a_warning(app):
    app.writes_stdout = False
    script("app", "echo lost; echo 'señal &#65; </stderr_txt>' >&2; echo 42 > sum")
    job = run_through(app, 'StdOutput = "log"; OutputSandbox = "sum";')
    assert output(job) == {"0/sum": "42\n", "0/stderr": "señal &#65; </stderr_txt>\n"}
    (warning,) = status(job)["warnings"]
    assert warning["cause"] == "BOINC returns standard output only if the app writes it to a file"


@pytest.mark.parametrize(
    ("is_wrapped", "ending", "exit_status", "detail"),
    [
        (True, "exit 3", 3, "process exited with code 195"),
        (False, "kill -SEGV $$", -11, "process got signal 11\nnote"),
        (False, "exit 0", None, "upload failure: sum -161 (not found)\nnote"),
    ],
)
def test_a_failure_is_read_from_the_clients_report(app, is_wrapped, ending, exit_status, detail):
    app.is_wrapped = is_wrapped
    app.templates(outputs=["sum"])
    ce("--max-errors", 1, "--replication", 2)
    script("app", f"echo note >&2; {ending}")
    (failed,) = status(run_through(app, "RetryCount = 0;"), "--workunits")
    assert (failed["state"], failed["status"]) == ("failed", exit_status)
    assert failed["detail"].startswith(detail)


@on_standins
def test_a_project_folder_that_hangs_has_a_deadline(app, monkeypatch, capsys):
    hang = Hang(what=folder_label(str(app.root)), seconds=11)
    job_of("")
    with replaced(backend, "longest_hang", lambda _: lambda _: hang):
        cron()
    assert f"folder {app.root} does not answer" in capsys.readouterr().err
    assert app.column("id") == []
    answers = threading.Event()
    monkeypatch.setattr(backend, "_SET_UP_SECONDS", 0.01)
    hanging = replaced(Project, "text", lambda _: lambda *_: answers.wait() and "")
    with hanging, pytest.raises(TryLater, match=f"folder {app.root} has not answered"):
        ce("--quorum", 2)
    answers.set()
