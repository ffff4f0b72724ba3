"""A job with no file: from its command line, through its JDL, to each workunit's words."""

import errno
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from sites import script, write

from gridkit.base.errors import BadInput, NotAllowed
from gridkit.base.unix import same_folder
from gridkit.bundle.in_place import WorkingDirectories
from gridkit.bundle.records import Manifest, Outcome
from gridkit.cli.arguments import Parser
from gridkit.cli.one_line.options import parse_job_arguments
from gridkit.cli.submitting import add_job_arguments, jdl_of
from gridkit.jobs.job import new_job
from gridkit.jobs.plan import Plan
from gridkit.jobs.reading.input_files import InputFiles
from gridkit.jobs.reading.reader import Installed, JobReader

PIECES = [*" \n\t'\"\\$`;|&<>()*?[]#~!=-/.é\udcff", "{}", "{.}", "{{a}}", "_PARAM_", "$(touch run)"]


def options_of(*argv):
    parser = Parser("gk-run")
    add_job_arguments(parser)
    return parse_job_arguments(parser, list(argv))


def admit(jdl, **chosen):
    job = new_job(passed_on=os.environ, **chosen)
    installed = Installed(name="default", apps=[], scripts=[])
    return JobReader(job, InputFiles([""]), lambda _: installed).admit(jdl.encode().decode(), "j")


def tasks_of(jdl):
    submission = admit(jdl)
    submission.rows.seek(0)
    plan, lines = Plan(submission.job), submission.rows.read().decode().splitlines()
    lines = lines or [""] * submission.job.total
    return [plan.task(at, line, "", {}, str) for at, line in enumerate(lines)]


def commands(*argv):
    return [task["command"] for task in tasks_of(jdl_of(options_of(*argv)))]


def odd_values(seed, count):
    generator = random.Random(seed)
    return ["".join(generator.choices(PIECES, k=generator.randint(1, 6))) for _ in range(count)]


def listed(values):
    Path("values").write_bytes(os.fsencode("\0".join(values) + "\0"))
    return "--lines", "values", "--null"


@pytest.mark.parametrize(
    ("value", "parts"),
    [
        ("q/a.fa", "q/a|a.fa|q|a"),
        ("a.tar.gz", "a.tar|a.tar.gz|.|a.tar"),
        ("d.x/file", "d.x/file|file|d.x|file"),
        ("/top", "/top|top|/|top"),
        ("d/e/", "d/e/||d|"),
        ("d/.rc", "d/|.rc|d|"),
    ],
)
def test_the_parts_of_a_path(value, parts):
    words = commands("--each", "x", value, "--", "echo", "{.}|{/}|{//}|{/.}", "{#}")[1]
    assert words == ["echo", parts, "2"]


def test_any_value_stays_one_word_from_a_file_or_in_the_jdl(monkeypatch):
    values = odd_values(1, 300)
    expected = [["echo", "_PARAM_", "{{a}}", value] for value in values]
    assert commands(*listed(values), "--", "echo", "_PARAM_", "{{a}}") == expected
    with open("values") as file:
        monkeypatch.setattr("sys.stdin", file)
        assert commands("--lines", "-", "--null", "--", "echo", "_PARAM_", "{{a}}") == expected


@pytest.mark.parametrize(
    ("shell", "text", "printed"),
    [
        ("sh -c", "printf %s/ {} \"{}\" '{}' x{}y", "V/V/V/xVy/"),
        ("env A=1 sh -ec", 'v={} # it\'s {}\nprintf %s "$v"', "V"),
        ("sh -c", 'printf %s "$(printf %s. {})" "`printf %s. {}`" "${no:-{}}"', "V.V.V"),
        ("sh -c", "cat <<-E\n\t\"{}\" '{}'\n\tE\nprintf %s {}", "\"V\" 'V'\nV"),
        ("sh -c", 'f() { printf %s "$1"; }\ncase {} in\n{}) f {};;\nesac; echo $#$unset', "V0\n"),
        ("sh -c", "false | printf %s {}", "V"),
        (
            "bash -o pipefail -c",
            "a=(\n{}\n); printf %s \"$a\" $'\\t{}'; cat <<< {}",
            "V\tVV\n",
        ),
    ],
)
def test_no_shell_reads_a_value(shell, text, printed):
    values = ["'\"; touch run #\n$(touch run) `touch run` \\ *", *odd_values(len(text), 4)]
    for value, words in zip(values, commands(*listed(values), "--", *shell.split(), text)):
        assert os.fsdecode(subprocess.check_output(words)) == printed.replace("V", value)
    assert os.listdir() == ["values"]


def test_a_script_keeps_its_own_arguments():
    (words,) = commands("--each", "a b", "--", "sh", "-c", 'echo "$0|$*|"{}', "zero", "1", "{}")
    assert subprocess.check_output(words) == b"zero|1 a b|a b\n"


@pytest.mark.parametrize(
    "words",
    [
        ["sh", "-c", "eval echo {}"],
        ["sh", "-c", 'v={}; eval "echo $v"'],
        ["sh", "-c", "bash -c 'echo {}'"],
        ["sh", "-c", "echo echo {} | sh"],
        ["sh", "-c", "cat <<'E'\n{}\nE"],
        ["bash", "-c", "echo $(( {} + 1 ))"],
        ["env", "ssh", "host", "echo", "{}"],
        ["env", "csh", "-c", "echo {}"],
        ["env", "-S", "echo {}"],
    ],
)
def test_where_a_shell_would_read_it_a_value_must_be_plain(words):
    assert len(commands("--each", "1", "2", "--", *words)) == 2
    for source in (["--each", "1", "a;b", "2"], ["--grid", "x=1,a;b,2"]):
        with pytest.raises(BadInput, match="'a;b'"):
            admit(jdl_of(options_of(*source, "--", *words)))


def test_words_that_only_look_like_a_shells():
    assert commands("--each", "a b", "--", "grep", "ssh") == [["grep", "ssh", "a b"]]
    assert commands("--each", "a", "--", "grep", "sh", "-c") == [["grep", "sh", "-c", "a"]]
    assert commands("--each", "a b", "--", "sh", "-c", 'eval "$(true)"; env sort -S 1G {}')
    assert commands("--", "echo", "{}", "{#}") == [["echo", "{}", "{#}"]]


def test_tables_and_grids():
    write("t.csv", "Name;n\na b;1\nc;2\n")
    assert commands("--table", "t.csv", "--", "echo") == [["echo", "a b", "1"], ["echo", "c", "2"]]
    assert commands("--table", "t.csv", "--", "echo", "{#}{{name}}")[1] == ["echo", "2c"]
    grid = commands("--grid", "a=1,2", "--grid", "b=x,y", "--", "echo", "{{b}}{{a}}")
    assert [words[1] for words in grid] == ["x1", "y1", "x2", "y2"]
    axes = [f"--grid={name}={','.join(map(str, range(1000)))}" for name in "abc"]
    assert admit(jdl_of(options_of(*axes, "--", "echo"))).job.total == 10**9


def test_lines_are_exact_but_for_their_ends():
    Path("list").write_bytes(b"\xef\xbb\xbf a \r\n\r\n  \n# b\n\xff")
    assert [w[1] for w in commands("--lines", "list", "--", "echo")] == [" a ", "# b", "\udcff"]


def test_patterns_and_names_that_look_like_patterns_or_options():
    for name in ("-n", "a1", "a[1]", "--cores"):
        write(name, "")
    given = commands("--each", "a[1]", "a?", "-n", "-5", "--cores=1", "--", "echo")
    assert [words[1] for words in given] == ["a[1]", "a1", "-n", "-5"]
    with pytest.raises(BadInput, match="both an option and a file"):
        options_of("--each", "a1", "--cores", "2", "--", "echo")


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("--each *.none -- echo", "nothing matches"),
        ("--grid a=1 --grid b=2 -- echo x{}", "need one column"),
        ("--grid a=1 -- echo {{b}}", "no column 'b'"),
        ("--grid a=1, -- echo", "no empty value"),
        ("--cores 1.5 -- echo", "whole number"),
        ("--memory lots -- echo", "RequestMemory"),
        ("-- no-such-program", "no program 'no-such-program' in the PATH"),
        ('--each 1 2 --set StdOutput="log" -- echo', "all workunits would write"),
        ('--set OutputSandbox="x" -- echo', "has no sandbox"),
        ("--sandbox --set GetEnv=true -- echo", "needs a WorkingDirectory"),
    ],
)
def test_refusals(argv, cause):
    with pytest.raises(BadInput, match=cause):
        commands(*argv.split())


def test_requests_take_placeholders():
    argv = "--grid n=1,2 --cores {{n}} --deadline {{n}}m --retries 2 -- true"
    tasks = tasks_of(jdl_of(options_of(*argv.split())))
    assert [(each["threads"], each["deadline"]) for each in tasks] == [(1, 60), (2, 120)]


def test_a_sandbox_gets_the_program_and_not_the_environment(monkeypatch):
    monkeypatch.setenv("SECRET", "hush")
    script("tools/run.sh", "true")
    write("q/a.fa", "")
    argv = "--each q/a.fa --send {} --fetch {.}.out -- tools/run.sh {} {.}"
    jdl = jdl_of(options_of(*argv.split()))
    (task,) = tasks_of(jdl)
    assert (task["command"], task["outputs"]) == (["./run.sh", "a.fa", "a"], ["a.out"])
    assert task["inputs"] == ["q/a.fa", "tools/run.sh"]
    assert "hush" not in repr(admit(jdl).job)
    in_place = jdl_of(options_of("--", "true"))
    assert "hush" not in in_place
    assert admit(in_place).job.variables["SECRET"] == "hush"


def test_a_script_is_told_from_a_job_file():
    write("a.sh", "executable=1 run\n")
    write("b", "#!/usr/bin/env python3\n")
    write("c", '#!/usr/bin/env gk-submit\nExecutable = "/bin/true";')
    assert options_of("--name", "n", "a.sh", "--name", "x").command == [
        "bash",
        "./a.sh",
        "--name",
        "x",
    ]
    assert options_of("b").command == ["/usr/bin/env", "python3", "./b"]
    assert [options_of(*argv).jdl for argv in (["c"], ["--", "c"])] == ["c", "c"]


def test_nodes_inherit_the_working_directory_and_a_remote_job_has_none():
    os.mkdir("{}")
    nodes = 'Nodes = {[Command = {"true"}], [Command = {"true"}; WorkingDirectory = "{}"]};'
    paths = [t["working_directory"]["path"] for t in tasks_of(f'WorkingDirectory = "."; {nodes}')]
    assert paths == [os.getcwd(), os.path.abspath("{}")]
    for jdl in (nodes, 'Executable = "/bin/true"; WorkingDirectory = "/none";'):
        with pytest.raises(NotAllowed, match="only in a sandbox"):
            admit(jdl, remote=True)


def test_another_folder_of_the_same_name_is_not_the_same():
    write("work/a", "")
    described = same_folder.describe_folder(os.path.abspath("work"))
    write("work/b", "")
    assert same_folder.is_same_folder(described)
    assert same_folder.is_same_folder({**described, "boot": "before", "device": 0})
    elsewhere = {**described, "boot": "other", "machine": "other", "device": 0}
    over_nfs = {**elsewhere, "is_mounted_from_afar": True}
    assert same_folder.is_same_folder(over_nfs)
    later = {name: [inode, at + 1] for name, (inode, at) in described["witnesses"].items()}
    assert not same_folder.is_same_folder({**over_nfs, "witnesses": later})
    if not described["is_mounted_from_afar"]:
        assert not same_folder.is_same_folder(elsewhere)  # as a clone of this machine's disk
    os.rename("work", "moved")
    shutil.copytree("moved", "work")
    assert not any(map(same_folder.is_same_folder, (described, over_nfs)))


def test_a_workunit_in_place_is_done_only_once_its_folder_is_flushed(monkeypatch):
    def flush(path):
        flushed.append(path)
        raise OSError(errno.EIO, "Input/output error")

    flushed, directories = [], WorkingDirectories()
    monkeypatch.setattr("gridkit.base.unix.libc.sync_file_system", flush)
    tasks = [{"index": 0}, {"index": 1, "working_directory": {"path": "/work"}}]
    directories.read(Manifest(shared={}, tasks=tasks))
    outcomes = [Outcome(index=0), Outcome(index=1)]
    directories.flush(outcomes)
    assert (flushed, [each.verdict for each in outcomes]) == (["/work"], ["done", "lost"])
