"""OutputName, index.csv and gk-output --table."""

import csv
import io
import os

import pytest
from sites import lines_in, records, shell_job, tree, write

from gridkit.base.errors import BadInput
from gridkit.jobs.reading.sweeps import read_results
from gridkit.jobs.results.names import fault_of, is_fit
from gridkit.render.spreadsheet import csv_line

NAMED = 'Arguments = "{{x}}"; ParameterTable = "t.csv"; OutputName = "{{sample}}";'


def test_named_folders_their_index_and_the_table(gk):
    write("t.csv", "Sample,x,note,state\nliver,-4,=1+1,ok\nlung,0,,\n")
    job = shell_job("[ $1 != 0 ] && printf 'n;sq\\n1;%s\\n2;@x\\n' $1 > r.csv", NAMED)
    gk("gk-run", "--output", "out", job, status=1)
    gk("gk-output", "--dir", "again", "last")
    assert sorted(os.listdir("again")) == ["index.csv", "liver", "lung"]
    assert (tree("again"), lines_in("again/index.csv")) == (tree("out"), lines_in("out/index.csv"))
    header, first, second = csv.reader(lines_in("out/index.csv"))
    own = "index name Sample x note table_state state exit seconds cpu_seconds peak_memory"
    assert header == own.split()
    assert first[:8] == ["0", "liver", "liver", "-4", "'=1+1", "ok", "done", "0"]
    assert second[6:8] == ["failed", "1"]
    attempt = next(each for each in records("gk-log", "last") if each.get("index") == 0)
    assert (attempt["cpu_seconds"], attempt["node"]) == (float(first[9]), os.uname().nodename)
    table = gk("gk-output", "--table", "r.csv", "last", status=1)
    assert list(csv.reader(io.StringIO(table.stdout))) == [
        ["index", "Sample", "x", "note", "table_state", "state", "n", "sq"],
        ["0", "liver", "-4", "'=1+1", "ok", "done", "1", "-4"],
        ["0", "liver", "-4", "'=1+1", "ok", "done", "2", "'@x"],
        ["1", "lung", "0", "", "", "failed", "", ""],
    ]
    assert "workunit 1 (lung): its state is failed" in table.stderr


def test_the_index_keeps_a_value_that_the_name_does_not_show(gk):
    gk("gk-run", "--output", "out", "--set", "OutputName={/.}", "--each", "in/a.fa", "--", "echo")
    header, row = csv.reader(lines_in("out/index.csv"))
    assert (header[:4], row[:4]) == (
        ["index", "name", "value", "state"],
        ["0", "a", "in/a.fa", "done"],
    )


def test_unfit_names_are_refused_with_their_rows(gk):
    write("t.csv", "sample,x\nab,1\nAB,2\n,3\n../up,4\n")
    said = gk("gk-submit", shell_job("true", NAMED), status=2).stderr
    assert "t.csv:3: 'AB' clashes with the name from t.csv:2" in said
    assert "t.csv:4: '' is empty; t.csv:5: '../up' would leave the folder" in said


@pytest.mark.parametrize("name", ["", " ", ".", "..", "/a", "a/..", "Index.csv", "a\n", "é" * 128])
def test_unfit_names(name):
    assert fault_of(name)
    assert not is_fit(name)


def test_only_numbers_may_start_with_a_sign():
    cells = ["-1.5e-3", "+2", "-1+2", " =A1", "a;=b", "\t@x", 'a"b', "é 1"]
    expected = ["-1.5e-3", "+2", "'-1+2", "' =A1", "a;'=b", "'\t'@x", 'a"b', "é 1"]
    assert next(csv.reader([csv_line(cells)])) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2",
        "a;b\n1;2\n\n",
        "a\tb\n1\t2",
        "Title\n\na,b,\n1,2,",
        "# a,b\n1,2",
        "# so, c\na,b\n1,2",
    ],
)
def test_a_results_table_as_programs_write_it(text):
    headings, rows = read_results(text, "r.csv")
    assert [dict(zip(headings, row)) for row in rows] == [{"a": "1", "b": "2"}]


@pytest.mark.parametrize("text", ["", "1,2\n3,4", "a,a\n1,2", "a,b\n1,2,3", "a\n1,5"])
def test_an_unclear_results_table_is_refused(text):
    with pytest.raises(BadInput, match=r"^r\.csv"):
        read_results(text, "r.csv")
