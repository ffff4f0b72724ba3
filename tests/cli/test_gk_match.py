"""gk-match as its users run it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import command_line

CES = "".join(
    f'[GlueCEUniqueID = "{ce}"; GlueCEStateStatus = "Production"; Free = {free};\n'
    f' GlueCEAccessControlBaseRule = {{"VO:{vo}"}}; GlueCEStateEstimatedResponseTime = {wait}]\n'
    for ce, vo, free, wait in [("a", "*", 1, 30), ("b", "*", 2.5, 10), ('c\\"é', "cms", 3, 0)]
)


@pytest.fixture
def match(gk):
    Path("ces").write_text(CES, encoding="utf-8")
    Path("job.jdl").write_text('Executable = "x";')
    Path("none.jdl").write_text("Requirements = other.Free > 9;")
    return lambda *args, **options: gk("gk-match", "--resources", "ces", *args, **options)


def records(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_lists_ces_best_first(match):
    assert match("job.jdl").stdout == "b\na\n"
    assert match("--rank", "--vo", "cms", "job.jdl").stdout == 'c"é\t0\nb\t-10\na\t-30\n'
    assert match("--best", "job.jdl").stdout == "b\n"


@pytest.mark.parametrize(
    "text",
    [
        'ParameterTable = "t.csv"; VirtualOrganisation = "cms"; Requirements = Free > real("{{n}}");',
        'ParameterFile = "lines"; VirtualOrganisation = "cms"; Requirements = Free > _PARAM_;',
        'app=/bin/true\nvo=cms\ntable=t.csv\nrequirements=Free > real("{{n}}")',
    ],
)
def test_a_sweep_or_a_job_file_is_matched_as_the_dispatcher_would(match, text):
    os.mkdir("sweep")
    for name, content in (("t.csv", "n\n2.7\n0\n"), ("lines", "2.7\n0\n"), ("job", text)):
        Path("sweep", name).write_text(content)
    assert match("sweep/job").stdout == 'c"é\n'


def test_no_match_says_why_and_exits_1(match):
    done = match("none.jdl", status=1)
    reason = "no CE meets other.Free > 9; the largest Free is 2.5 among the CEs that meet the rest"
    assert (done.stdout, done.stderr) == ("", f"gk-match: none.jdl: {reason}\n")


def test_several_jobs_can_be_told_apart(match):
    assert match("job.jdl", "-", stdin="Rank = -Free; Own = [A = 1];").stdout == "b\na\n\na\nb\n"
    found = records(match("--json", "none.jdl", "job.jdl", status=1))
    assert found == [{"job": 2, "ce": "b", "rank": -10}, {"job": 2, "ce": "a", "rank": -30}]


def test_a_stream_gets_a_json_line_for_each_job(match):
    jobs = '# ]\n[Rank = Free] [Requirements = false]\n[Rank = Free; VirtualOrganisation = "cms"]'
    assert records(match("--best", "--json", "-", stdin=jobs, status=1)) == [
        {"ce": "b", "rank": 2.5},
        {"ce": None, "rank": None},
        {"ce": 'c"é', "rank": 3},
    ]


def test_a_seed_makes_choices_repeatable(match):
    jobs = "[Rank = 1][Rank = random(9)]" * 20
    first, again, other = (match("--best", "--seed", n, "-", stdin=jobs).stdout for n in (1, 1, 2))
    assert first == again != other


def test_each_job_is_answered_as_it_arrives_and_errors_keep_their_line(match):
    command = command_line("gk-match", "--resources", "ces", "--best", "-")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        process.stdin.write(b'[Rank = Free]\n[Name = "]\xc3')
        assert process.stdout.readline() == b"b\n"
        process.stdin.write(b'\xa9";\nRank = -Free]')
        assert process.stdout.readline() == b"a\n"
        _, errors = process.communicate(b"\n[Rank = ]\n")
    assert errors.startswith(b"<stdin>:4:9: expected a value")
    assert process.returncode == 2


def test_resources_may_come_from_a_pipe(match, gk):
    for text, expected in [(CES, "b\na\n"), (CES, "b\na\n"), (CES.replace("10", "40"), "a\nb\n")]:
        assert gk("gk-match", "--resources", "-", "job.jdl", stdin=text).stdout == expected
    reader, writer = os.pipe()
    os.write(writer, CES.encode())
    os.close(writer)
    done = gk("gk-match", "--resources", f"/dev/fd/{reader}", "job.jdl", pass_fds=[reader])
    os.close(reader)
    assert done.stdout == "b\na\n"


@pytest.mark.parametrize(
    ("ces", "message"),
    [
        ("# nothing\n", "ces: there is no CE in this file"),
        ("[Free = 1]", "ces:1:2: CE number 1 has no GlueCEUniqueID"),
        ('[GlueCEUniqueID = "a\\nb"]', "ces:1:2: GlueCEUniqueID must be"),
        ('[GlueCEUniqueID = "a"]\n[GlueCEUniqueID = "a"]', "ces:2:2: the CE a is described twice"),
        ('[GlueCEUniqueID = "a"; GlueVOViews = 1]', "ces:1:24: GlueVOViews must be a list of ads"),
    ],
)
def test_bad_resources_are_refused(match, ces, message):
    Path("ces").write_text(ces)
    assert message in match("job.jdl", status=2).stderr


@pytest.mark.parametrize(
    ("args", "stdin", "message"),
    [
        (["absent.jdl"], "", "absent.jdl: No such file"),
        ([os.devnull], "", "there is no ad here"),
        (["-", "-"], "", "standard input can be read only once"),
        (["-"], "[Rank = 1] Rank = 2", "<stdin>:1:"),
        (["-"], '[Type = "DAG"; Nodes = []]', "each node of a DAG is matched by itself"),
        (["-"], '[E = "eval(E) + eval(E)"; Rank = eval(E)]', "<stdin>: job 1: evaluation"),
    ],
)
def test_bad_jobs_are_refused(match, args, stdin, message):
    assert message in match(*args, stdin=stdin, status=2).stderr
