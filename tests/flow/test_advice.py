"""What to ask for next time, and how failures name their rows."""

from types import SimpleNamespace

import pytest
from sites import drain, records, shell_job, submit

from gridkit.flow.reports import advice


def words(asked, **used):
    use = {"megabytes": 5, "seconds": 2, "cpu_seconds": 2, "cores": 1, "lacks": set()}
    use = SimpleNamespace(**{**use, "is_complete": True, **used})
    asked = SimpleNamespace(**{"memory": 0, "deadline": 0, "cpu_limit": 0, "cpus": 1, **asked})
    return " ".join(advice._as_option(*each[:2]) for each in advice._requests(use, asked))


@pytest.mark.parametrize(
    ("asked", "used", "expected"),
    [
        ({}, {}, ""),
        ({"memory": 1024, "deadline": 3600}, {"megabytes": 700, "seconds": 2000}, ""),
        ({}, {"megabytes": 300}, "--memory 400M"),
        ({"memory": 16384}, {"megabytes": 1500}, "--memory 2G"),
        ({"memory": 16384, "cpus": 8}, {"megabytes": 1500, "is_complete": False}, ""),
        ({"memory": 16384}, {"megabytes": 0, "cpu_seconds": 0}, ""),
        ({"memory": 4096}, {"lacks": {"memory"}, "is_complete": False}, "--memory 8G"),
        ({"deadline": 600}, {"seconds": 580}, "--deadline 20m"),
        ({"deadline": 86400}, {"seconds": 900}, "--deadline 30m"),
        ({"deadline": 7200}, {"lacks": {"time"}, "is_complete": False}, "--deadline 4h"),
        ({"cpu_limit": 2}, {"lacks": {"cpu"}}, """--set 'CpuLimit="4s"'"""),
        ({}, {"cores": 3.8}, "--cores 4"),
        ({"cpus": 8}, {"cores": 1.02}, "--cores 1"),
        ({"cpus": 4}, {"cores": 3.1}, ""),
    ],
)
def test_the_request_follows_the_use(asked, used, expected):
    assert words(asked, **used) == expected


@pytest.mark.slow
def test_advice_is_in_the_users_own_spelling(gk):
    assert gk("gk-run", "--", "true").stderr == ""
    assert gk("gk-run", "--deadline", "1d", "--", "true").stderr.endswith("\n  --deadline 5m\n")
    job = submit(shell_job("true", 'Deadline = "1d";'))
    drain()
    waited = gk("gk-wait", job)
    assert waited.stderr.endswith('\n  Deadline = "5m";\n') and not waited.stdout
    shown = gk("gk-status", job)
    assert shown.stderr.endswith('\n  Deadline = "5m";\n') and "Deadline" not in shown.stdout


@pytest.mark.slow
def test_a_failure_shows_its_row_and_the_end_of_stdout(gk):
    body = 'echo "no $0"; [ $0 = 1 ] || { [ $0 = 2 ] && exit 1; echo why >&2; exit 2; }'
    job = submit("--grid", "dose=1,2,3", "--", "sh", "-c", body, "{{dose}}")
    drain(status=1)
    for text in (gk("gk-wait", job, status=1).stderr, gk("gk-status", job).stdout):
        lines = list(map(str.strip, text.splitlines()))
        assert lines[lines.index("workunit 1: exit status 1, with dose=2") + 1] == "| no 2"
        assert lines[lines.index("workunit 2: exit status 2, with dose=3") + 1] == "| why"
    assert "dose=2: no 2" in gk("gk-stats", "causes").stdout
    assert {each.get("values") for each in records("gk-log", job)} == {None, "dose=2", "dose=3"}
