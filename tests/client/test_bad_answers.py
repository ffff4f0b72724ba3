"""A broker's answer is input too."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from minishell import packed
from sites import script, write
from support import ROOT

JOB = "20270101-0000000000000"
DONE = {
    "id": JOB,
    "state": "done",
    "total": 1,
    "priority": 0,
    "scheduled": 0,
    "bytes": 0,
    "percent": 100,
    **dict.fromkeys(("name", "subproject", "owner", "reason"), ""),
    **dict.fromkeys(("submitted", "started", "ended"), 1.0),
    **dict.fromkeys(("cleared", "rate", "seconds_left")),
    **{key: [] for key in ("failures", "warnings", "named_streams")},
    "counts": {"unsent": 0, "running": 0, "done": 1, "failed": 0, "cancelled": 0},
}
FOLDER = {"type": b"5"}


@pytest.fixture
def answer(gk, monkeypatch):
    """Sets what the broker says to every request."""
    monkeypatch.setenv("GRIDKIT_SSH", str(script("ssh", "cat answer; cat > /dev/null")))
    monkeypatch.setenv("GRIDKIT_BROKER", "broker")

    def say(*records, archive=b""):
        lines = "".join(f"{json.dumps(each)}\n" for each in ({"gridkit": 1}, *records))
        Path("answer").write_bytes(lines.encode() + archive)

    return say


@pytest.mark.parametrize(
    "members",
    [
        {"notes": json.dumps({**DONE, "id": "../../away"}), "0": FOLDER},
        {"notes": json.dumps({"id": "../../away", "error": "x", "exit": 1}), "0": FOLDER},
        {"notes": json.dumps(DONE), "0/../../../../away": "x"},
        {"notes": json.dumps(DONE), "away": FOLDER},
        {"notes": "[1]"},
    ],
)
def test_output_stays_in_its_folder(gk, answer, members):
    answer({"archive": True}, archive=packed(members))
    gk("gk-output", "--dir", "in/side", JOB, "another", status=75)
    assert not list(Path().rglob("away"))


@pytest.mark.parametrize(
    "record", [{"id": JOB}, {"error": 1}, {"id": JOB, "error": "x", "exit": 0}]
)
def test_an_answer_of_the_wrong_shape_is_no_traceback(gk, answer, record):
    answer(record, {"end": True})
    for command in ("gk-status", "gk-cancel", "edg-job-get-output"):
        assert "broker" in gk(command, JOB, status=75).stderr


def test_a_wrong_field_is_named(gk, answer):
    answer({**DONE, "counts": {**DONE["counts"], "done": "1"}}, {"end": True})
    assert "garbled: counts.done is not of type int" in gk("gk-status", JOB, status=75).stderr


def test_fields_of_a_later_version_pass(gk, answer):
    answer({**DONE, "jobs": 5, "colour": None}, {"end": True})
    shown = json.loads(gk("gk-status", "--json", JOB).stdout)
    assert shown == {**DONE, "id": f"{JOB}@broker", "jobs": 5, "colour": None}


@pytest.mark.parametrize("words", [["gk-stats"], ["gk-wait", JOB], ["gk-match", "job.jdl"]])
def test_an_answer_with_no_record_is_garbled(gk, answer, words):
    write("job.jdl", 'Executable = "echo";')
    answer({"end": True})
    assert "garbled" in gk(*words, status=75).stderr


def test_a_fault_of_the_client_is_not_blamed_on_the_broker(answer):
    answer(DONE, {"end": True})
    program = """
from gridkit.cli.entry import run
from gridkit.client.remote import Remote
run(lambda _: next(Remote("broker").status(None))["ntoe"])
"""
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, check=False
    )
    assert done.stderr.endswith(b"KeyError: 'ntoe'\n")


def test_a_submission_with_an_empty_answer_stays_to_be_settled(gk, answer, home):
    answer({"end": True})
    gk("gk-submit", write("job.jdl", 'Executable = "echo";'), status=75)
    assert len(os.listdir(home / "unsettled")) == 2
