import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support import ROOT, command_line

from gridkit.classad import limits
from gridkit.classad.functions import FUNCTION_NAMES

HERE = Path(__file__).parent
ADS = ("--ad", HERE / "job.jdl", "--other", HERE / "ce.ad")


def test_one_value_a_line(gk):
    done = gk("gk-classad", *ADS, "-other.Spare", "-", '"a\\nb"', stdin="\ufeffMemory\r\n\n1/0\n")
    assert done.stdout == '-6\n2048\nerror\n"a\\nb"\n'


def test_json(gk):
    expressions = ("Nope", "{1/0, -1/0.0, 2.0}", "Inner", "{absTime(0, 0), relTime(5)}")
    done = gk("gk-classad", *ADS, *expressions, "--json")
    assert list(map(json.loads, done.stdout.splitlines())) == [
        None,
        [{"error": True}, float("-inf"), 2.0],
        {"half": 2, "site": None, "far": "Leeds", "up": 4},
        [{"absTime": "1970-01-01T00:00:00-00:00"}, {"relTime": 5}],
    ]


def test_the_ad_may_come_from_standard_input(gk):
    assert gk("gk-classad", "--ad", "-", "A", stdin="A = 2K;").stdout == "2048.0\n"


def test_each_line_is_answered_before_the_next_is_read(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command_line("gk-classad", "-"), bufsize=0, **pipes) as process:
        process.stdin.write(b"6 * 7\n")
        assert process.stdout.readline() == b"42\n"


def test_a_syntax_error_shows_its_place_after_the_earlier_values(gk):
    done = gk("gk-classad", "-", stdin="1\n2 + * 3\n4\n", status=2)
    assert done.stdout == "1\n"
    assert done.stderr == "<stdin>:2:5: expected a value before '*'\n2 + * 3\n    ^\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "required: EXPR"),
        (("1", "--ad"), "expected one argument"),
        (("--jsno", "1"), "unrecognized arguments"),
        (("--ad", "absent.jdl", "1"), "absent.jdl: No such file"),
        (("--ad", "-", "-"), "only once"),
        (("1", "1 +"), "<argument 2>:1:4: expected a value"),
        (("--json", "[a = self]"), "<argument 1>:1:1: a value nests deeper"),
    ],
)
def test_bad_input(gk, arguments, message):
    assert message in gk("gk-classad", *arguments, status=2).stderr


def test_the_manuals_examples(gk):
    page = (ROOT / "man" / "gk-classad.1").read_text()
    examples = re.findall(r"(?m)^\$ (gk-classad .*)\n((?:[^$.].*\n)+)", page.replace("\\e", "\\"))
    Path("job.jdl").write_text(re.search(r"(?s)\$ cat job.jdl\n(.*?)\$", page)[1])
    Path("ce.ad").write_text(re.search(r"(?s)\$ cat ce.ad\n(.*?)\$", page)[1])
    assert len(examples) >= 3
    for command, output in examples:
        assert gk(*shlex.split(command)).stdout == output


def test_the_manual_has_every_function_and_limit():
    page = (ROOT / "man" / "classad.7").read_text()
    assert set(FUNCTION_NAMES) <= set(re.findall(r"\bFn (\w+)", page))
    for name, limit in vars(limits).items():
        assert not name.startswith("MAX_") or f"{limit:,}" in page, name
