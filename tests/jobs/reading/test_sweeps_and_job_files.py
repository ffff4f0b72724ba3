import random
import shlex
from pathlib import Path

import pytest
from sites import drain, install, stdout_of, submit, write

from gridkit.base.errors import BadInput
from gridkit.classad import parse_ad
from gridkit.jobs.scripts.lines import check_output, read_line

TABLE_JOB = (
    'Executable = "/bin/echo"; Arguments = "{{ Año }} {{site name}}"; ParameterTable = "t.csv";'
)


@pytest.mark.parametrize(
    "text",
    [
        "año,site name,note\n1,Zaragoza sur,\n2.5,León,x\n",
        "\ufeffAÑO , Site  Name , note\r\n1 , Zaragoza sur ,\r\n\r\n,,\r\n2.5,León,x",
        "Runs of May, all sites\n\nnote;año;site name;;\n;1;Zaragoza sur;;\na,b;2.5;León;;\n",
        'sep=;\r"año";"site name"\r"1";"Zaragoza sur"\r"2.5";"León"\r',
        "año\tsite name\n1\tZaragoza sur\naño\tsite name\n2.5\tLeón\n",
    ],
)
def test_tables_as_people_save_them(tasks, text):
    Path("t.csv").write_bytes(text.encode())
    assert [task["command"][1:] for task in tasks(TABLE_JOB)] == [
        ["1", "Zaragoza sur"],
        ["2.5", "León"],
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            "año,site name\n1,a\n2,b,c\n".encode(),
            "t.csv:3: this row has 3 fields and the header has 2",
        ),
        (
            "año;site name\n1,5;a\n".encode(),
            "t.csv:2: 1,5 looks like a number with a decimal comma",
        ),
        ('año,site name\n1,"a\n2,b\n'.encode(), "t.csv:2: check this row's quotes"),
        ("año,sitename\n1,a\n".encode(), "did you mean sitename?"),
        ("año,año,site name\n1,2,a\n".encode(), "two columns"),
        ("año,site name\n".encode(), "no rows"),
        ("año,site name\n1,a\nTotal:,\n\n".encode(), "t.csv:3: this last row looks like"),
        ("año,site name\n\n[yr],\n1,a\n2,b\n".encode(), "t.csv:3: this first row looks like units"),
        ("año,site name\n1,a\n".encode("latin-1"), "t.csv:1:2: this is not UTF-8"),
    ],
)
def test_ambiguous_tables_are_refused(read_job, data, message):
    Path("t.csv").write_bytes(data)
    with pytest.raises(BadInput) as refusal:
        read_job(TABLE_JOB)
    assert message in str(refusal.value)


@pytest.mark.parametrize("rows", ["1,a 2,b auto,c", "auto,0 1,1 2,2", "1k,a 1,b 2,c", ",a 1,b 2,c"])
def test_a_word_among_numbers_is_not_always_a_unit(tasks, rows):
    write("t.csv", "\n".join(["año,site name", *rows.split()]))
    assert [",".join(task["command"][1:]) for task in tasks(TABLE_JOB)] == rows.split()


def test_rows_name_their_own_inputs_and_are_made_lazily(gk):
    install("/bin/cat", least=2, most=3)
    for number in range(7):
        write(f"sweep/in {number}/[data].txt", f"{number}\n")
    write("shared.txt", "s\n")
    write("sweep/rows.txt", "".join(f"in {number}/[data].txt\n\n" for number in range(7)))
    text = "proyecto=lab\nlines=sweep/rows.txt\ninputs=_PARAM_\narguments=_PARAM_ shared.txt\n"
    job = submit(write("job.txt", text), "shared.txt")
    drain()
    assert stdout_of(job) == "".join(f"{number}\ns\n" for number in range(7))
    Path("sweep/in 4/[data].txt").unlink()
    assert "rows.txt:9: InputSandbox" in gk("gk-submit", "job.txt", "shared.txt", status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "proyecto=lab\nscript=make\nnwus=1200\nnombre=Año 1\nRank=other.Speed\n",
        "\ufeff# mío\r\n\r\n  Proyecto = lab \r\nSCRIPT = make # this one\r\nnwus = 1,200\r\nnombre = Año 1\r\nrank = other.Speed",
        'subproject = "lab";\nscript = "make";\nworkunits = 1200;\nname = "Año 1";\nRank = other.Speed;\n',
    ],
)
def test_job_files_as_people_type_them(read_job, text):
    install()
    job = read_job(text.encode()).job
    assert (job.subproject, job.script, job.total, job.name) == ("lab", "make", 1200, "Año 1")
    assert parse_ad(job.ad).evaluate("Rank", parse_ad("Speed = 3")) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("script=make\nnwus=1.000\n", "job.jdl:3:6: nwus: '1.000' is not a whole number"),
        ("script=make\nnwus=0\n", "job.jdl:3:1: Workunits must be at least 1"),
        ("script=make\n", "needs nwus="),
        ("script=make\nnwu=5\n", "did you mean nwus?"),
        ("script=make\nnwus=5\nworkunits=6\n", "set on line 3 already"),
        ("script=../make.sh\nnwus=5\n", "has no script '../make.sh'; it has make"),
        ("script=make\nnwus=5\nrequirements=other.X >\n", "job.jdl:4:"),
        ("script make\nnwus=5\n", "expected key=value"),
    ],
)
def test_bad_job_files(read_job, text, message):
    install()
    with pytest.raises(BadInput) as refusal:
        read_job("proyecto=lab\n" + text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        "arguments=-n 'a b'\noutputs=x, y z",
        'arguments = "-n \'a b\'";\noutputs = "x", "y z";',
        'arguments=-n "a b" ;\noutputs={"x","y z"}',
        "arguments=-n a\\ b;\noutputs=x; y z # both",
        'arguments=-n a\\ b\noutputs="x, y z"',
        "arguments=-n a\\ b\noutputs={x, y z}",
    ],
)
def test_arguments_and_lists_in_a_job_file_as_people_type_them(tasks, text):
    (task,) = tasks(f"app=/bin/echo\n{text}")
    assert (task["command"][1:], task["outputs"]) == (["-n", "a b"], ["x", "y z"])


def test_a_line_that_names_its_app_still_gets_the_jobs_arguments(gk):
    install(maker="""echo '{"app": "app", "args": ["own"]}'""")
    job = submit(write("job.txt", "proyecto=lab\nscript=make\nnwus=1\narguments=common"))
    drain()
    assert stdout_of(job) == "common own\n"


def test_the_quick_check_of_a_script_line_agrees_with_splitting_it():
    rng = random.Random(2)
    for _ in range(3000):
        line = "".join(rng.choices("a '\"\\\t#\xa0", k=rng.randint(0, 8)))
        try:
            expected = shlex.split(line)
        except ValueError:
            with pytest.raises(BadInput):
                check_output(f"{line}\n".encode(), 1, (), "")
        else:
            (checked,), _ = check_output(f"{line}\n".encode(), 1, (), "")
            assert read_line(checked).args == expected


@pytest.mark.parametrize(
    "line",
    [b"a\0b", b"\xff", b"{", b'{"arg": []}', b'{"args": [[]]}', b'{"app": "no"}', b'{"inputs": ["../x"]}',
     b'{"inputs": ["absent"]}', b'{"inputs": "x"}', b'{"args": ["\\u0000"]}', b'{"name": "\\ud800"}', b"x" * 200_000],
)  # fmt: skip
def test_nonsense_from_a_script_is_refused(line, tmp_path):
    with pytest.raises(BadInput):
        check_output(line + b"\n", 1, ["app"], str(tmp_path))
