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
