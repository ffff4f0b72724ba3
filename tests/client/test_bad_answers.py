"""A broker's answer is input too."""

import json
import os
from pathlib import Path

import pytest
from minishell import packed
from sites import script, write

JOB = "20270101-0000000000000"
DONE = {"id": JOB, "state": "done"}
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


@pytest.mark.parametrize("record", [DONE, {"error": 1}, {"id": JOB, "error": "x", "exit": 0}])
def test_an_answer_of_the_wrong_shape_is_no_traceback(gk, answer, record):
    answer(record, {"end": True})
    for command in ("gk-status", "gk-cancel", "edg-job-get-output"):
        assert "broker" in gk(command, JOB, status=75).stderr


def test_a_submission_with_an_empty_answer_stays_to_be_settled(gk, answer, home):
    answer({"end": True})
    gk("gk-submit", write("job.jdl", 'Executable = "echo";'), status=75)
    assert len(os.listdir(home / "unsettled")) == 2
