import csv
import os
import random
import subprocess

import pytest
from sites import write
from support import REFERENCE

from gridkit.base.errors import BadInput
from gridkit.classad import unparse
from gridkit.jobs.reading.input_files import InputFiles
from gridkit.node.runner.shell import startable

ECHO = 'Executable = "/bin/echo";\n'


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Parameters = 3;", ["0", "1", "2"]),
        ("Parameters = 10; ParameterStart = 1; ParameterStep = 3;", ["1", "4", "7"]),
        ("Parameters = 1; ParameterStart = -1;", ["-1", "0"]),
        ('Parameters = {alpha, 2, "c", 007, -1.50};', ["alpha", "2", "c", "007", "-1.50"]),
        ("Parameters = {a, b, c, d}; ParameterStart = 1; ParameterStep = 2;", ["b", "d"]),
    ],
)
def test_parameters(tasks, text, values):
    made = tasks(ECHO + 'Arguments = "x_PARAM_y"; StdOutput = "o_PARAM_";' + text)
    assert [task["command"][1:] for task in made] == [[f"x{value}y"] for value in values]
    assert [task["stdout"] for task in made] == [f"o{value}" for value in values]
    assert [task["variables"]["ParameterValue"] for task in made] == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ECHO + "Parameters = {2024-01-05};", "put it in double quotes"),
        (f'Nodes = {{[File = "job.jdl"; Description = [{ECHO}]]}};', "either a File or"),
        (ECHO + "Parameters = {1/2};", "put it in double quotes"),
        (f"Nodes = [a = [{ECHO}]; A = [{ECHO}]];", "job.jdl:2:4: A is set twice"),
        (
            f"Nodes = [a = [{ECHO}]; b = [{ECHO}]]; Dependencies = {{{{a, b}}}}; Dependencies = {{}};",
            "Dependencies is set twice",
        ),
    ],
)
def test_what_would_be_silently_lost_is_refused(read_job, text, message):
    with pytest.raises(BadInput, match=message):
        read_job(text)


def test_a_repeated_name_and_a_hidden_file_draw_warnings(read_job):
    (warning,) = read_job(
        ECHO + 'OutputSandbox = "a"; X = {1}[0]; outputsandbox = X ? "b" : "";'
    ).warnings
    assert warning == "outputsandbox is set twice, and only the last counts"
    write("n/job.jdl", ECHO + 'InputSandbox = "in";')
    write("n/in", "own")
    assert read_job('Nodes = {[File = "n/job.jdl"]};').warnings == []
    write("in", "other")
    assert read_job('Nodes = {[File = "n/job.jdl"]};').warnings == ["in is used, not the one in n"]


def test_jdl_on_one_line_is_not_taken_for_a_job_file(read_job):
    assert read_job('Subproject = "default"; Nodes = {[Executable = "/bin/true"]};').job.total == 1


def test_a_value_completes_nobodys_home(tasks):
    (task,) = tasks(ECHO + 'Arguments = "~r_PARAM_"; Parameters = {oot};')
    assert subprocess.check_output(startable(task["command"], {}), text=True) == "~root\n"


def test_a_file_that_is_sent_stands_for_one_entry_only(read_job):
    for folder in ("d1", "d2"):
        write(f"{folder}/in", folder)
    text = ECHO + 'InputSandbox = "_PARAM_"; Parameters = {"d1/in", "d2/in"};'
    with pytest.raises(BadInput, match="could stand for d1/in or for d2/in"):
        read_job(text, "d1/in")


def test_computed_attributes_see_the_parameter(tasks):
    made = tasks(ECHO + 'Parameters = 3; Seed = _PARAM_ * 10; Arguments = strcat("-s ", Seed);')
    assert [task["command"][1:] for task in made] == [["-s", "0"], ["-s", "10"], ["-s", "20"]]


@pytest.mark.parametrize(
    ("arguments", "through_shell", "printed"),
    [
        ("a  'b  c' \"d;e\" f\\&g h#i", False, "<a><b  c><d;e><f&g><h#i>"),
        ("a\n  b \\\n 'c\nd'", False, "<a><b><c\nd>"),
        ("$X\n  b", True, "<1><2><b>"),
        ("'$X'", False, "<$X>"),
        ('$X "$X"', True, "<1><2><1 2>"),
        ("a | tr a b", True, "<b>"),
    ],
)
def test_arguments_go_through_a_shell_only_when_they_hold_its_syntax(
    tasks, arguments, through_shell, printed
):
    variables = {"X": "1 2", "PATH": os.defpath}
    written = unparse("'<%s>' " + arguments)
    (task,) = tasks(f'Executable = "/usr/bin/printf"; Arguments = {written};')
    assert (task["command"][0] == "/bin/sh") is through_shell
    assert (
        subprocess.check_output(startable(task["command"], variables), env=variables, text=True)
        == printed
    )


@pytest.mark.parametrize("suffix", ["", " | cat"])
def test_any_value_reaches_the_program_as_text(tasks, suffix):
    rng = random.Random(4)
    pieces = [*"'\"\\$`;&|<>(){}*?[]#~! a%é\n", "$(touch owned)", "{{b}}", "_PARAM_"]
    values = [f"x{''.join(rng.choices(pieces, k=6))}x" for _ in range(40)]
    with open("table.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["a", "b"], *([value, ""] for value in values)])
    arguments = unparse("'<%s>' {{a}} '1{{a}}' \"2{{a}}\" {{b}}" + suffix)
    made = tasks(
        f'Executable = "/usr/bin/printf"; Arguments = {arguments}; ParameterTable = "table.csv";'
    )
    printed = [
        subprocess.check_output(startable(task["command"], {}), encoding="utf-8") for task in made
    ]
    assert printed == [f"<{value}><1{value}><2{value}><>" for value in values]


def test_a_parameter_is_split_into_words_but_never_run(tasks):
    (task,) = tasks(ECHO + """Parameters = {"-n it's;$x"}; Arguments = "_PARAM_ '_PARAM_'";""")
    assert task["command"] == ["/bin/echo", "-n", "it's;$x", "-n it's;$x"]


def test_inputs_land_flat_from_wherever_they_are(tasks, tmp_path, monkeypatch):
    for name in (
        "a.txt",
        "sub/b1.dat",
        "sub/b2.dat",
        "env/c",
        "abs/d",
        "given/e",
        "given/f",
        "in0",
        "in1",
    ):
        write(name, name)
    monkeypatch.setenv("THERE", str(tmp_path / "env"))
    entries = [
        "./a.txt",
        "sub/*.dat",
        "$THERE/c",
        f"file://{tmp_path}/abs/d",
        "elsewhere/e",
        f"../{tmp_path.name}/in_PARAM_",
    ]
    made = tasks(ECHO + f"Parameters = 2; InputSandbox = {unparse(entries)};", "given/e", "given/f")
    landed = [sorted(map(os.path.basename, task["inputs"])) for task in made]
    assert landed == [
        ["a.txt", "b1.dat", "b2.dat", "c", "d", "e", "f", f"in{at}"] for at in range(2)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('Arguments = "x";', "job.jdl: the job has no Executable"),
        ('\n Executable = "run.sh";', 'job.jdl:1:1: Executable "run.sh" is not in InputSandbox'),
        ('Executable = "bin/run";', "bare name"),
        ("Executable = run;", "must be a string in double quotes, not run"),
        (ECHO + 'InputSandbox = {"none"};', "job.jdl:2:1: InputSandbox: there is no file none"),
        (ECHO + 'InputSandbox = {"*.none"};', "nothing matches"),
        (ECHO + 'InputSandbox = {"a/x", "b/x"};', "would both land as x"),
        (ECHO + 'InputSandbox = {"srm://se/x"};', "cannot be reached"),
        (ECHO + 'InputSandbox = {"$UNSET_HERE/x"};', "$UNSET_HERE is not set"),
        (ECHO + 'InputSandbox = {"/dev/zero"};', "neither a plain file nor a folder"),
        (ECHO + 'Parameters = 1000000; InputSandbox = "a/_PARAM_";', "there is no file a/0"),
        (ECHO + 'OutputSandbox = {"../x"};', "inside the workunit's folder"),
        (ECHO + 'OutputSandbox = {"a/x", "b/x"};', "both come back as x"),
        (ECHO + 'StdInput = "in";', "not in InputSandbox"),
        (ECHO + 'StdOutput = "*.out";', "wildcards"),
        (ECHO + 'Arguments = "it\'s";', "no closing quotation"),
        (ECHO + 'Environment = {"JUST_A_NAME"};', "NAME=value"),
        (ECHO + 'Environment = {"A=$(date)"};', "expands only"),
        (ECHO + 'Environment = {"A=`date`"};', "expands only"),
        ('Executable = "$VO_SW_DIR/run";', "is not expanded"),
        (ECHO + 'InputSandbox = "a/x"; StdInput = "x"; StdOutput = "x";', "would empty StdInput"),
        (f'OutputSandbox = "o"; Nodes = {{[{ECHO}]}};', "OutputSandbox would have no effect"),
        (ECHO + f'Type = "job"; Nodes = {{[{ECHO}]}};', "a job with Nodes"),
        (
            f'Nodes = [a = [{ECHO} OutputSandbox = "p"]; b = [{ECHO} InputSandbox = "node:a/o"]];',
            "o is not in the OutputSandbox of node a",
        ),
        (ECHO + "Parameters = 5; ParameterStart = 5;", "upper bound, not a count"),
        (ECHO + "Parameters = 5; ParameterStep = 0;", "at least 1"),
        (ECHO + "Parameters = {a, a};", "twice"),
        (ECHO + 'Arguments = "_PARAM_";', "no Parameters"),
        (ECHO + 'JobType = "parametric";', "needs Parameters"),
        (ECHO + 'JobType = "MPICH";', "not supported"),
        (ECHO + 'JobType = "interactive";', "not supported"),
        (ECHO + 'OutputSandboxBaseDestURI = "srm://se/out";', "cannot be reached"),
        (ECHO + 'OutputSandbx = {"result"};', "did you mean OutputSandbox?"),
        (ECHO + "RetryCount = -1;", "at least 0"),
        (ECHO + 'CpuNumber = "4";', "whole number"),
        (ECHO + 'FuzzyRank = "yes";', "true or false"),
        (ECHO + "ExpiryTime = 3600;", "not a duration"),
        (ECHO + 'Subproject = "defalt";', "did you mean default?"),
        (
            ECHO + 'Parameters = {"a;b"}; Arguments = strcat("x", "_PARAM_");',
            "could be read as syntax",
        ),
        ('Nodes = [a = [File = "x.jdl"]];', "there is no file x.jdl"),
        (
            f"Nodes = {{[{ECHO}], [{ECHO}]}}; Dependencies = {{{{Node_0, Node_2}}}};",
            "no node Node_2",
        ),
        (
            f"Nodes = [a = [{ECHO}]; b = [{ECHO}]]; Dependencies = {{{{a, b}}, {{b, a}}}};",
            "cycle: a -> b -> a",
        ),
    ],
)
def test_bad_jobs_are_refused_with_the_cause(read_job, text, message):
    write("a/x", "")
    write("b/x", "")
    with pytest.raises(BadInput) as refusal:
        read_job(text)
    assert message in str(refusal.value)


def test_what_is_ignored_is_named(read_job):
    text = (
        ECHO + 'PerusalFileEnable = true; StdOuput = "o"; Need = 2; Requirements = other.X > Need;'
    )
    first, second = read_job(text).warnings
    assert first.startswith("PerusalFileEnable is ignored")
    assert second.endswith("did you mean StdOutput?")


def test_what_has_no_effect_where_it_stands_is_named(read_job):
    assert read_job(ECHO + "ParameterStep = 2;").warnings == [
        "ParameterStep is ignored: the job has no Parameters"
    ]
    node = ECHO + "MaxRunning = 1; OutputSandbox = root.OutputSandbox;"
    node += "InputSandbox = root.InputSandbox[0];"
    whole = 'RetryCount = 1; OutputSandbox = "o"; InputSandbox = "job.jdl";'
    first, second = read_job(f"{whole} Nodes = {{[{node}]}};").warnings
    assert first.startswith("MaxRunning is ignored in a node")
    assert second.startswith("RetryCount is ignored: nodes do not inherit it")


def test_environment_as_a_shell_would_read_it(tasks):
    given = ["A=~/x:~:a~", r"B=\$A", "C='`$A~'", 'D="~"']
    (task,) = tasks(ECHO + f"Environment = {unparse(given)};")
    assert task["environment"] == ["A=${HOME?}/x:${HOME?}:a~", "B=$$A", "C=`$$A~", "D=~"]


@pytest.mark.slow
def test_damaged_jobs_never_crash_the_reader(read_job):
    rng = random.Random(9)
    names = [
        "Executable",
        "Arguments",
        "Environment",
        "InputSandbox",
        "OutputSandbox",
        "StdInput",
        "StdOutput",
        "Parameters",
        "ParameterStart",
        "ParameterTable",
        "ParameterFile",
        "Nodes",
        "Type",
        "JobType",
        "Dependencies",
        "Prologue",
        "Waves",
        "Deadline",
        "CpuNumber",
        "JobName",
        "Subproject",
        "Script",
        "Workunits",
        "InputSandboxBaseURI",
    ]
    values = ['""', '"."', '"/"', '"_PARAM_"', '"{{a}}"', '"t.csv"', '"\\377"', "{}", "{1, {2}}", "2", "-1", "1e99",
              "[a = [File = 1]]", '{[Executable = "/x"]}', "x", "error", '"dag"', '"a=b"', '"node:a/b"', "_PARAM_"]  # fmt: skip
    write("t.csv", "a\n1\n")
    accepted = 0
    for _ in range(1500):
        pairs = [f"{rng.choice(names)} = {rng.choice(values)};" for _ in range(rng.randint(1, 3))]
        try:
            accepted += read_job(rng.choice(["", ECHO, ECHO]) + "".join(pairs)).job.total > 0
        except BadInput:
            continue
    assert accepted > 20


@pytest.mark.skipif(not REFERENCE.is_dir(), reason="the public corpus is not here")
def test_each_real_job_is_accepted_or_refused_for_a_stated_reason(read_job, monkeypatch):
    corpus = REFERENCE / "corpus/jdl"
    stand_in = str(write("stand-in", ECHO))
    # The corpus has no input files, so every name leads to the same one.
    monkeypatch.setattr(InputFiles, "find", lambda _, path, *more: [(path, stand_in)])
    reasons = (
        "is not supported",
        "cannot be reached",
        "the site has no folder on",
        "are not supported",
        "is not in InputSandbox",
        "nodeB is set twice",
        "no Parameters",
        "needs a DataAccessProtocol",
        "has no Executable",
        "OutputData has no AdT0",
    )
    with open(corpus / "SOURCES.tsv", encoding="utf-8") as file:
        valid = [
            row["file"]
            for row in csv.DictReader(file, delimiter="\t")
            if row["classad2_parses"] == "yes"
        ]
    refusals = {}
    for name in valid:
        try:
            read_job((corpus / name).read_bytes())
        except BadInput as error:
            refusals[name] = str(error)
    assert [why for why in refusals.values() if not any(each in why for each in reasons)] == []
    assert len(valid) - len(refusals) > 90
