"""Times, sizes, tables and scripts are read as they were meant, or refused by their cause."""

import random
from pathlib import Path

import pytest
from sites import write

from gridkit.base.errors import BadInput
from gridkit.base.units import parse_duration, parse_megabytes, parse_size
from gridkit.jobs.plan import Plan

TRUE = 'Executable = "/bin/true"; '
TABLE_JOB = 'Executable = "/bin/echo"; Arguments = "{{a}} {{b}}"; ParameterTable = "t.csv";'


def test_every_spelling_of_a_duration_gives_its_seconds():
    rng = random.Random(1)
    for _ in range(500):
        d, h, m, s = (rng.randrange(most) for most in (40, 24, 60, 60))
        seconds = ((d * 24 + h) * 60 + m) * 60 + s
        for text in (
            f"{d}-{h:02}:{m:02}:{s:02}",
            f"{d}:{h:02}:{m:02}:{s:02}",
            f"{d * 24 + h}:{m:02}:{s:02}",
            f"{d}d{h}h{m}m{s}s",
            f"{d} days {h} Hours {m}\xa0min {s} sec",
        ):
            assert parse_duration(text) == seconds
        assert parse_duration(f"{h}.{m:02}h") == h * 3600 + m * 36
    assert parse_duration("1-12:30") == 131400


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_duration, "1:30", "ambiguous: write 1h30m"),
        (parse_duration, "1,5h", "with a point"),
        (parse_duration, "1.5", "needs a unit"),
        (parse_duration, "1 30", "not a duration"),
        (parse_duration, "30ms", "not a duration"),
        (parse_duration, "1:75:00", "not a duration"),
        (parse_size, "1,5G", "with a point"),
        (parse_megabytes, "1.5", "needs a unit"),
        (parse_megabytes, "4K", "less than a megabyte"),
    ],
)
def test_unclear_times_and_sizes_are_refused(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        TRUE + "Deadline = 30m;",
        TRUE + "Deadline = 2h;",
        TRUE + "Deadline = 1:30:00;",
        TRUE + "Deadline = 1-12:00:00;",
        TRUE + "CpuLimit = 2*30m;",
        TRUE + "Step = 5m; Steps = 3 * my.Step; Deadline = Steps + 1;",
        TRUE + "RequestMemory = 4K;",
        TRUE + "RequestMemory = 128M;",
        TRUE + "RequestMemory = 2G;",
        TRUE + "ExpiryTime = time() + 30m;",
        TRUE + 'ParameterTable = "t.csv"; RequestMemory = int("{{memory}}");',
        f"Deadline = 30m; Nodes = {{[{TRUE}]}};",
        f"Nodes = {{[{TRUE} Deadline = root.Long]}}; Long = 30m;",
    ],
)
def test_a_unit_that_would_be_misread_is_refused(read_job, text):
    write("t.csv", "memory\n500\n2G\n")
    with pytest.raises(BadInput, match=r"quotes|number of seconds"):
        read_job(text)


def test_times_in_a_table_and_sizes_that_are_only_compared(tasks):
    write("t.csv", "time\n30m\n1:30:00\n1.5h\n90\n")
    more = (
        'ParameterTable = "t.csv"; Deadline = "{{time}}"; Size = 3G; CpuLimit = Size > 2G ? 7 : 5'
    )
    found = [(task["deadline"], task["cpu_limit"]) for task in tasks(TRUE + more)]
    assert found == [(1800, 7), (5400, 7), (5400, 7), (90, 7)]


def test_a_stored_job_keeps_the_number_that_it_was_accepted_with(read_job):
    job = read_job(TRUE).job
    job.ad = f"[{TRUE} RequestMemory = 4K]"
    assert Plan(job).template(0, "").memory == 4096


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("a|b|c/a|b|1/x|y|2", "a b/x y"),
        ("a|b/1|2/\ufeffA|B/3|4", "1 2/3 4"),
        ("a|b/ctl|NA/low|2/high|4", "ctl NA/low 2/high 4"),
        ('a|b/1|2/# 3|"4/#/"#f00"|5', "1 2/#f00 5"),
        ("a|b/A|A/A|B/B|B", "A A/A B/B B"),
        ("a|b/a|a/a|b/b|a/b|b", "a a/a b/b a/b b"),
        ("a|b/x|y/a|b/z|w", "x y/z w"),
        ("a|b/1|2/\xa0# 3|4", "1 2"),
        ("# a|b/1|2", "1 2"),
        ("# a|b/a|b/1|2", "1 2"),
    ],
)
def test_rows_that_run(tasks, separator, table, rows):
    write("t.csv", table.replace("|", separator).replace("/", "\n"))
    assert "/".join(" ".join(task["command"][1:]) for task in tasks(TABLE_JOB)) == rows


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("a|b/1|2/#3|4", ":3: .* starts with #"),
        ("a|b/1|2/\t#3|4", ":3: .* starts with #"),
        ("a|b/1|2/\xa0#3|4", ":3: .* starts with #"),
        ("a|b/1|2/\u200b#3|4", ":3: .* starts with #"),
        ("a|b/A|B/C|D", ":2: .* a value or the header again"),
        ("a|b/a|c/a|b", ":3: .* a value or the header again"),
        ('a|b/x|"1,5"', ":2: 1,5 looks like a number"),
        ('a|b/x|"1,234.5"', ":2: 1,234.5 looks like a number"),
        ("a|b/1|2/b|a/3|4", ":3: .* another order"),
        ("a|b/1|2/Total|2", ":3: .* totals"),
        ("a|b/|mg/x|NA/y|2", ":2: .* units"),
        ("a|b/|-/x|1/y|2", ":2: .* units"),
        ("a|b/x|\u22124", ":2: .* typeset sign"),
        ("a|b/1|2/3", ":3: this row has 1 fields"),
        ("#c|a|b/x|a|b", ":1: .* could be the header"),
    ],
)
def test_rows_that_are_refused(read_job, separator, table, cause):
    write("t.csv", table.replace("|", separator).replace("/", "\n"))
    with pytest.raises(BadInput, match=cause):
        read_job(TABLE_JOB)


def test_the_only_heading_again_is_not_dropped(read_job):
    write("t.csv", "a\na\nb\n")
    with pytest.raises(BadInput, match="a value or the header again"):
        read_job(TABLE_JOB.replace("{{b}}", ""))


def test_comments_in_a_file_of_lines(tasks):
    job = "app=/bin/echo\narguments=_PARAM_\nlines=l.txt"
    write("l.txt", "# seeds\n1\n  # 2\n3#4\n")
    assert [task["command"][1] for task in tasks(job)] == ["1", "3#4"]
    write("l.txt", "1\n#2\n")
    with pytest.raises(BadInput, match=r"l.txt:2: '#2' starts with #"):
        tasks(job)


@pytest.mark.parametrize("role", ["Executable", "Prologue", "Epilogue"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"#!/bin/sh\r\necho\r\n", "Windows line ends"),
        (b"echo a\r\n", "Windows line ends"),
        (b"#!/bin/bash\necho a\r\necho b\r\n", "Windows line ends"),
        (b"\xef\xbb\xbf#!/bin/sh\necho\n", "byte-order mark"),
        ("echo".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_script_from_windows_is_named(read_job, role, data, cause):
    Path("s").write_bytes(data)
    job = "" if role == "Executable" else TRUE
    for text, files in (
        (f'{role} = "s"; InputSandbox = "s";', ()),
        (f'{role} = "s";', ("s",)),
        (f'{role} = "{Path("s").resolve()}";', ()),
    ):
        with pytest.raises(BadInput, match=f"{role} .*{cause}"):
            read_job(job + text, *files)


@pytest.mark.parametrize(
    "data", [b"\x7fELF\r\n\0", b"#!/usr/bin/python3\na = 1\r\nb = 2\r\n", b"cat <<E\na\r\nE\n"]
)
def test_a_program_that_runs_by_hand_is_taken(tasks, data):
    Path("s").write_bytes(data)
    assert tasks('Executable = "s"; InputSandbox = "s";')[0]["command"] == ["./s"]
