"""An agent's waits, as other processes see them."""

import json
from pathlib import Path

from support import wait_until

from gridkit.backends.activity import Activity, longest_hang


def test_the_oldest_wait_is_named_until_it_ends(tmp_path):
    path = str(tmp_path / "activity")

    def named():
        return getattr(longest_hang(path), "what", None)

    with Activity(path, str(tmp_path / "bells")) as activity, activity.waiting_for("the database"):
        wait_until(lambda: named() == "the database")
        with activity.waiting_for("the folder") as wait:
            wait.since -= 3600
            wait_until(lambda: named() == "the folder")
            assert str(longest_hang(path)).startswith("the folder has not answered for 36")
            wait.progress()
            wait_until(lambda: named() == "the database")
    assert longest_hang(path) is None


def test_a_dead_agent_waits_for_nothing(tmp_path):
    Path(tmp_path, "activity").write_text(json.dumps([0, "the folder"]))
    assert longest_hang(str(tmp_path / "activity")) is None
