"""A command with no job file, for a remote broker."""

import os

import pytest
from sites import Background, write


def test_it_cannot_run_in_place(gk, brokers):
    assert "--send and --fetch" in gk("gk-submit", "--", "echo", status=77).stderr
    assert brokers[0].requests() == []


@pytest.mark.slow
def test_an_app_runs_in_a_sandbox_and_its_output_is_printed(gk, brokers):
    write("list", "a b\nq/c\n")
    write("a b", "1\n")
    write("q/c", "2\n")
    environment = {"GRIDKIT_HOME": str(brokers[0].home)}
    with Background("gk-dispatch", env=environment):
        assert gk("gk-run", "--lines", "list", "--send", "{}", "--", "cat").stdout == "1\n2\n"
    assert sorted(os.listdir()) == ["a b", "list", "q"]
    assert "not an app" in gk("gk-submit", "--sandbox", "--", "sort", status=77).stderr
