import pytest
from sites import records, submit, write


def test_the_figures_of_a_remote_broker(gk, brokers):
    job_id = submit(write("job.jdl", 'Executable = "cat"; Arguments = "missing";'))
    brokers[0].run("gk-dispatch", "--drain", status=1)
    (figures,) = records("gk-stats", "--period", "2h")
    assert [figures[table][0]["id"] for table in ("jobs", "attention", "causes")] == [job_id] * 3
    assert f"<code>{job_id}</code>" in gk("gk-report").stdout
    gk("gk-cancel", submit("job.jdl"))
    assert [row["state"] for row in records("gk-stats", "jobs")] == ["cancelled", "failed"]
    old = write("page.html", "old")
    brokers[0].fail("down 0")
    gk("gk-report", "--output", old, status=75)
    assert old.read_text() == "old"


@pytest.mark.slow
def test_the_figures_of_several_brokers_are_added_up(gk, brokers, monkeypatch):
    write("job.jdl", 'Executable = "cat"; Arguments = "missing"; RetryCount = 0;')
    ids = [submit("--broker", each.address, "job.jdl") for each in (*brokers, brokers[1])]
    for each in brokers:
        each.run("gk-dispatch", "--drain", status=1)
    monkeypatch.setenv("GRIDKIT_BROKER", "ana@one ana@two")
    (figures,) = records("gk-stats")
    assert sorted(row["id"] for row in figures["jobs"]) == sorted(ids)
    assert [row["bad_runs"] for row in figures["totals"]] == [3] * 5
    assert [row["jobs"] for row in figures["states"] if row["state"] == "failed"] == [3]
    assert [row["workunits"] for row in figures["causes"]] == [3]
    assert sum(row["bad_runs"] for row in figures["throughput"]) == 3
    assert [row["subproject"] for row in figures["pools"]] == ["default@ana@one", "default@ana@two"]
    assert "default@ana@two" in gk("gk-report").stdout
    brokers[0].fail("down 0", "down 0")
    done = gk("gk-stats", status=75)
    assert ("Jobs: 2 failed" in done.stdout, "ana@one is left out" in done.stderr) == (True, True)
    gk("gk-stats", "--output", old := write("figures", "old"), status=75)
    assert old.read_text() == "old"


@pytest.mark.slow
def test_the_usage_at_several_brokers_is_added_up(gk, brokers, monkeypatch):
    write("job.jdl", 'Executable = "cat";')
    for each in brokers:
        submit("--broker", each.address, "job.jdl")
        each.run("gk-dispatch", "--drain")
    monkeypatch.setenv("GRIDKIT_BROKER", "ana@one ana@two")
    rows = records("gk-stats", "--from", "2020-01-01", "--to", "2999-01-01", "usage")
    assert {row["ce"]: row["attempts"] for row in rows} == {"local@ana@one": 1, "local@ana@two": 1}
    (row,) = records("gk-stats", "--by", "scientist", "usage")
    assert (row["scientist"], row["attempts"]) == ("ana", 2)
    assert records("gk-stats", "--to", "2020-01-01", "usage") == []
