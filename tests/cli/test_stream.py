"""gk-submit --stream: a line for each job, in order, and no doubt about which were taken."""

import json
import os
import random
import shlex
import subprocess
import sys

import minishell
import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    drain,
    records,
    stdout_of,
    submission_of,
    write,
)
from support import command_line, run_command

from gridkit.cli.stream.reading import read_jobs
from gridkit.flow.admin.control import end_job, finish_erasing
from gridkit.flow.dispatch.dispatcher import Dispatcher
from gridkit.flow.intake import submit as intake
from gridkit.flow.site import Site
from gridkit.state import spool
from gridkit.state.tables.jobs import ERASED


def echo(words, program="/bin/echo"):
    return f'[Executable = "{program}"; Arguments = "{words}";]'


def stream(text, *options, status=0):
    with open("jobs", "wb") as file:
        file.write(os.fsencode(text))
    result = run_command("gk-submit", "--stream", *options, "jobs", status=status)
    return result.stdout.split(), result.stderr


def taken():
    return [job.id for job in Site().every_job()]


def test_ads_and_json_lines_run_with_their_own_inputs(home):
    write("input", "text\n")
    as_json = {"Executable": "/bin/cat", "Arguments": "input", "InputSandbox": ["input"]}
    as_json["Requirements"] = 'other.GlueCEName == "local"'
    ids, _ = stream(f"\ufeff# [\n{echo('a]')}{echo('é')};\r\n{json.dumps(as_json)}\n// end")
    assert ids == taken()
    drain()
    assert list(map(stdout_of, ids)) == ["a]\n", "é\n", "text\n"]
    assert_nothing_left(home)


def test_a_bad_job_is_named_and_the_rest_are_taken():
    bad = [
        '[Executable = "/bin/true";\n Waves = 0;]',
        '{"Executable": }',
        '{"Executable": "/bin/true", "InputSandbox": [null]}',
        echo("\udcff"),
        '{"Executable": "/bin/cat", "InputSandbox": "absent"}',
    ]
    lines, errors = stream("".join(f"{each}\n{echo('ok')}\n" for each in bad), status=2)
    assert (lines[::2], lines[1::2]) == (["-"] * 5, taken())
    places = [line.partition(" is refused")[0] for line in errors.splitlines()]
    assert places == [f"gk-submit: jobs:{n + 1}: job {n}" for n in (1, 3, 5, 7, 9)]


@pytest.mark.parametrize("rest", ['[Executable = "x', "Executable = 1;\n[]", "/* [] \n"])
def test_the_stream_stops_where_the_end_of_a_job_is_unsure(rest):
    ids, errors = stream(f"{echo(1)}\n{rest}", status=2)
    assert (len(ids), ids) == (1, taken())
    assert "stopped at job 2" in errors
    assert "jobs:2: " in errors


def test_a_cap_stops_the_stream_and_the_token_takes_it_up_again():
    admin("scientist add ana --max-jobs 2")
    admin("grant ana default")
    text, options = "".join(map(echo, range(4))), ("--owner", "ana", "--token", "t")
    first, errors = stream(text, *options, status=75)
    assert (len(first), first, "stopped at job 3" in errors) == (2, taken(), True)
    drain()
    again, _ = stream(text, *options)
    assert (len(again), again[:2], again) == (4, first, taken())


def test_check_takes_nothing():
    assert stream(f"{echo(1)}[]", "--check", status=2)[0] == taken() == []


def test_a_slow_producer_gets_each_id_before_it_sends_the_next_job():
    with Background("gk-submit", "--stream", "-", stdin=subprocess.PIPE) as command:
        ids = []
        for job in (echo(1), '{"Executable": "/bin/true"}\n'):
            command.process.stdin.write(job)
            command.process.stdin.flush()
            ids.append(command.process.stdout.readline().strip())
            assert ids == taken()


def test_a_remote_broker_takes_a_stream(home, tmp_path, monkeypatch):
    for words in ("scientist add ana", "grant ana default", "app add default echo /bin/echo"):
        admin(words)
    monkeypatch.setenv("BROKERS", str(tmp_path))
    monkeypatch.setenv("GRIDKIT_SSH", shlex.join([sys.executable, "-S", minishell.__file__]))
    (tmp_path / "one").symlink_to(home)
    text = echo(1, "echo") + echo(2, "/bin/sh") + echo(3, "echo")
    lines, _ = stream(text, "--broker", "ana@one", status=77)
    assert (lines[1], [each.partition("@")[0] for each in lines[::2]]) == ("-", taken())
    assert [each["owner"] for each in records("gk-status", *taken())] == ["ana", "ana"]


def test_every_archive_is_synced_before_any_is_accepted(home, monkeypatch):
    site, seen = Site(), []
    jobs = [submission_of(site, write("job.jdl", echo(n))) for n in range(3)]
    monkeypatch.setattr(spool, "sync_all", lambda paths: seen.append((len(paths), len(taken()))))
    monkeypatch.setattr(spool, "sync", lambda path: seen.append((path, len(taken()))))
    assert intake.accept_all(site, jobs) == [None] * 3
    assert seen == [(3, 0), (f"{home}/spool/new", 3)]


@pytest.mark.parametrize("seed", range(20))
def test_jobs_are_the_same_however_the_bytes_arrive(seed):
    chance = random.Random(seed)
    kinds = [echo('\\"]é'), "[a = [b = 1]; // ]\n c = 'x]' /* ] */]", '{"a": "[\\n"}\n']
    gaps = ["", "\n", " ; ", "# [ {\n", "// [\n", "/* [\n */"]
    jobs, data, lines = chance.choices(kinds, k=8), b"", []
    for job in jobs:
        data += chance.choice(gaps).encode()
        lines.append(data.count(b"\n") + 1)
        data += job.encode()
    reading, writing = os.pipe()
    found = []
    for job in read_jobs(reading, "pipe"):
        if job:
            found.append((job.line, job.data.decode()))
        elif data:
            data = data[os.write(writing, data[: chance.randint(1, 9)]) :]
        else:
            os.close(writing)
    os.close(reading)
    assert found == list(zip(lines, jobs))


def test_an_id_that_cannot_be_printed_is_not_said_to_have_been():
    with open("/dev/full", "w") as full:
        command = command_line("gk-submit", "--stream", write("jobs", echo("a")))
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.stderr.startswith("gk-submit: stopped at job 1;")


def test_a_token_of_an_erased_job_runs_the_new_one():
    with Dispatcher(Site()) as dispatcher:
        for word in ("old", "new"):
            (job,), _ = stream(echo(word), "--token", "same")
            dispatcher.drain(lambda: True)
            assert stdout_of(job) == f"{word}\n"
            run_command("gk-erase", job)


def test_a_job_with_a_file_that_cannot_be_read_stops_no_other():
    os.mkdir("folder")
    os.symlink("nowhere", "folder/link")
    bad = '{"Executable": "/bin/true", "InputSandbox": "folder"}\n'
    lines, errors = stream(echo(1) + bad + echo(3), status=2)
    assert (lines[1], lines[::2]) == ("-", taken())
    assert "job 2 is refused: folder/link: No such file" in errors


@pytest.mark.parametrize("has_archive", [True, False])
def test_a_token_is_refused_while_its_last_job_is_half_erased(has_archive):
    (job,), _ = stream(echo("old"), "--token", "same")
    site = Site()
    site.admit()
    end_job(site, job, ERASED, "")
    if not has_archive:
        site.spool.remove(job)
    lines, errors = stream(echo("new"), "--token", "same", status=75)
    assert (lines, "is still being erased" in errors) == ([], True)
    run_command("gk-admin", "check")
    assert stream(echo("new"), "--token", "same")[0] == [job]
    drain()
    assert stdout_of(job) == "new\n"


def test_a_slow_eraser_spares_the_next_job_of_the_token():
    (job,), _ = stream(echo("old"), "--token", "same")
    old = Site().admitted(job)
    run_command("gk-erase", job)
    stream(echo("new"), "--token", "same")
    drain()
    finish_erasing(Site(), old)
    assert stdout_of(job) == "new\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("at_a_time", [1, 1000])
def test_any_line_end_will_do_wherever_a_read_stops(monkeypatch, end, at_a_time):
    lines = ["# a note", '{"Executable": "a"}', "", "[ // b", 'Executable = "b"]', '{"c": 1}', ""]
    with open("jobs", "wb") as file:
        file.write(end.join(lines).encode())
    read = os.read
    with open("jobs", "rb") as file, monkeypatch.context() as patch:
        patch.setattr(os, "read", lambda descriptor, _: read(descriptor, at_a_time))
        found = [(job.line, job.data) for job in read_jobs(file.fileno(), "jobs") if job]
    assert found == [
        (2, b'{"Executable": "a"}\n'),
        (4, b'[ // b\nExecutable = "b"]'),
        (6, b'{"c": 1}\n'),
    ]
