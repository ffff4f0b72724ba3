import json
import time
from pathlib import Path

import pytest
from support import REFERENCE

from gridkit.classad import evaluate, parse_ad, parse_expression, unparse
from gridkit.classad.fqan import fqan_matches
from gridkit.classad.functions import FUNCTION_NAMES, find_function

HERE = Path(__file__).parent
JOB, CE = (parse_ad((HERE / name).read_text("utf-8")) for name in ("job.jdl", "ce.ad"))
CASES = [
    line.split("  =>  ")
    for name in ("values.txt", "extensions.txt")
    for line in (HERE / name).read_text("utf-8").splitlines()
    if line and not line.startswith("#")
]


@pytest.fixture
def west_of_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("west_of_utc")
def test_the_tables_of_values():
    found = {text: unparse(evaluate(parse_expression(text), JOB, CE)) for text, _ in CASES}
    assert found == dict(CASES)


def test_every_function_loads_and_is_in_the_tables():
    tables = " ".join(text for text, _ in CASES).lower()
    for name in FUNCTION_NAMES:
        assert find_function(name.lower()), name
        assert f"{name.lower()}(" in tables


def test_functions_say_whether_they_can_be_called_and_cached():
    assert find_function("substr").apply(["abc", 1]) == "bc"
    assert unparse(find_function("substr").apply(["abc"])) == "error"
    assert find_function("ifthenelse").lazy
    assert find_function("regexp").pure
    assert not any(find_function(key).pure for key in ("time", "random", "eval", "formattime"))


@pytest.mark.parametrize(
    ("fqan", "rule", "expected"),
    [
        ("/atlas/Role=NULL/Capability=NULL", "/atlas", True),
        ("/atlas", "/atlas/Role=NULL", True),
        ("/atlas/uk", "/atlas", False),
        ("/Atlas", "/atlas", False),
        ("/atlas/Role=production", "/atlas", False),
        ("/atlas/Role=production", "/atlas/Role=prod*", True),
        ("/atlas/uk/north", "/atlas/*/north", True),
        ("/atlas/north", "/atlas/*/north", False),
        ("", "*", False),
    ],
)
def test_fqan_rules(fqan, rule, expected):
    assert fqan_matches(fqan, rule) is expected


@pytest.mark.skipif(not REFERENCE.exists(), reason="no reference folder")
def test_the_values_recorded_from_htcondor(gk):
    folder = REFERENCE / "classad"
    cases = [json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines()]
    ads = ("--ad", folder / "my.ad", "--other", folder / "other.ad")
    done = gk("gk-classad", *ads, "--json", "-", stdin="\n".join(case["expr"] for case in cases))
    # As text, so that 1, 1.0 and true differ.
    assert done.stdout.splitlines() == [json.dumps(case["value"]) for case in cases]
