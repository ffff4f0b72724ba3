"""The user commands against a remote broker."""

import os
import random

import pytest
from sites import Background, lines_in, records, script, stdout_of, submit, tree, write

from gridkit.base.errors import BadInput
from gridkit.base.unix.ssh import ssh_destination
from gridkit.client.address import edg_id, normal_address, split_id

ECHO = 'Executable = "echo"; Arguments = "_PARAM_"; Parameters = 2;'


@pytest.mark.parametrize("broker", ["local", "ana@one"])
def test_a_wildcard_gives_what_it_matched_and_modes_are_kept(brokers, gk, broker):
    site = brokers[0].run if broker != "local" else gk
    site("gk-admin", "app", "add", "default", "show", script("show", "ls; umask 77; echo > key"))
    for path in ("top.dat", "sweep/q.dat", "sweep/r.dat"):
        write(path, "")
    write("sweep/rows.dat", "q.dat\nr.dat\n")
    text = """Executable = "show"; InputSandbox = {"*.dat", "_PARAM_"}; OutputSandbox = "key";
        ParameterFile = "rows.dat";"""
    job = submit("--broker", broker, write("sweep/run.jdl", text))
    site("gk-dispatch", "--drain")
    gk("gk-output", "--broker", broker, "--dir", "out", job)
    assert [lines_in(f"out/{at}/stdout") for at in (0, 1)] == [
        ["q.dat", "top.dat"],
        ["r.dat", "top.dat"],
    ]
    assert os.stat("out/0/key").st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_the_commands_work_as_they_do_locally(brokers, gk, home):
    one, _ = brokers
    ids = [submit("--priority", 2, write("first.jdl", ECHO)) for _ in range(3)]
    assert sorted(ids) == sorted(one.job_ids())
    gk("gk-cancel", ids[2])
    gk("gk-priority", 5, ids[1])
    assert records("gk-queue")[0]["next"] == ids[1]
    gk("gk-wait", "--timeout", 0, ids[0], status=75)
    one.run("gk-dispatch", "--drain")
    before = len(one.requests())
    assert [(each["id"], each["name"], each["state"]) for each in records("gk-status", *ids)] == [
        (job, "first", state) for job, state in zip(ids, ("done", "done", "cancelled"))
    ]
    gk("gk-output", "--dir", "both", "-", stdin="\n".join(ids[:2]))
    assert [each.split()[0] for each in one.requests()[before:]] == [
        "status",
        "output",
        "rows",
        "fetched",
    ]
    assert tree("both") == {
        f"{job[:22]}/{at}/{name}": f"{at}\n" * (name == "stdout")
        for job in ids[:2]
        for at in range(2)
        for name in ("stdout", "stderr")
    }
    gk("gk-output", "--dir", "both", *ids[:2])
    assert stdout_of(ids[0]) == "0\n1\n"
    gk("gk-wait", *ids, status=1)
    assert "attempt 1" in gk("gk-log", ids[0]).stdout
    assert gk("gk-match", "first.jdl").stdout == "local\n"
    gk("gk-erase", *ids)
    assert "there is no job" in gk("gk-status", ids[0], status=2).stderr
    assert not (home / "store.db").exists()


@pytest.mark.slow
def test_every_kind_of_job_takes_its_files_along(brokers, gk, monkeypatch, tmp_path):
    monkeypatch.setenv("DATA", str(tmp_path / "far"))
    for name in (
        "far/a.txt",
        "far/b.txt",
        "jobs/in/0.txt",
        "jobs/in/1.txt",
        "c.txt",
        "nodes/c2.txt",
    ):
        write(name, name + "\n")
    write("jobs/rows.csv", "file\nin/1.txt\nin/0.txt\n")
    write(
        "nodes/last.jdl",
        'Executable = "cat"; Arguments = "c2.txt o"; InputSandbox = {"c2.txt", "node:first/o"};',
    )
    kinds = {
        'Executable = "cat"; Arguments = "a.txt b.txt c.txt"; InputSandbox = "$DATA/*.txt";': "far/a.txt far/b.txt c.txt",
        "app=cat\ntable=rows.csv\ninputs={{file}}\narguments={{file}} c.txt\n": "jobs/in/1.txt c.txt jobs/in/0.txt c.txt",
        """Type = "dag"; Nodes = [ first = [Executable = "cat"; Arguments = "c.txt"; StdOutput = "o"; OutputSandbox = "o"];
           last = [File = "nodes/last.jdl"] ];""": "c.txt nodes/c2.txt c.txt",
    }
    ids = [submit(write("jobs/job.jdl", text), "c.txt") for text in kinds]
    brokers[0].run("gk-dispatch", "--drain")
    assert [" ".join(stdout_of(job).split()) for job in ids] == list(kinds.values())


def test_gk_run(brokers, gk):
    with Background("gk-dispatch", env={"GRIDKIT_HOME": str(brokers[0].home)}):
        gk("gk-run", "--output", "out", write("job.jdl", ECHO))
    assert (lines_in("out/1/stdout"), sorted(os.listdir("out"))) == (
        ["1"],
        [".gridkit", "0", "1", "index.csv"],
    )


def test_the_icivis_commands(brokers, gk):
    one, _ = brokers
    one.run("gk-admin", "script", "add", "default", "make", script("make.sh", "cat words"))
    job_file, words = (
        write("job.txt", "proyecto=default\nscript=make\nnwus=2\nnombre=trial\n"),
        write("words", "a\nb\n"),
    )
    assert "this key is ana's" in gk("icivis_send_job", "ben", 1, job_file, words, status=77).stderr
    job = gk("icivis_send_job", "ana", 7, job_file, words).stdout.strip()
    assert f"next 1  {job}  ana" in gk("icivis_queue_status", "ana").stdout
    one.run("gk-dispatch", "--drain")
    assert [
        (each["name"], each["priority"], each["state"])
        for each in records("icivis_status_job", "ana", job)
    ] == [("trial", 7, "done")]
    assert records("icivis_profile", "ana", "name=Ana O'Neill")[0]["name"] == "Ana O'Neill"
    gk("icivis_erase_job", "ben", job, status=77)
    gk("icivis_erase_job", job)
    assert one.job_ids() == []


def test_icivis_debug_says_which_step_failed(brokers, gk):
    one, _ = brokers

    def failed(*args, status):
        lines = gk("icivis_debug", *args, status=status).stdout.splitlines()
        return [line.split(":")[0].strip() for line in lines if "FAILED" in line]

    assert failed(status=0) == []
    assert failed("--broker", "ana@nowhere", status=75) == ["name lookup"]
    one.fail("down 0")
    assert failed(status=75) == ["connection"]
    assert failed("--broker", "eve@one", status=77) == ["key"]
    one.run("gk-admin", "revoke", "ana", "default")
    assert failed(status=77) == ["grant"]


@pytest.mark.slow
def test_a_submission_cut_anywhere_ends_as_exactly_one_job(brokers, gk, monkeypatch):
    monkeypatch.setenv("GRIDKIT_BROKER", "ana@one ana@two")
    rng = random.Random(6)
    write("job.jdl", ECHO)
    cuts = ["up 0", "up 60", "back 5", "back 15", "back 20", "back 60", f"up {rng.randrange(150)}"]
    ids = []
    for cut in cuts:
        for broker in brokers:
            broker.fail("none 0", cut)  # the first connection asks whether it can run the job
        ids.append(submit("job.jdl"))
        assert sorted(ids) == sorted(job for broker in brokers for job in broker.job_ids())
    for broker in brokers:
        broker.fail("down 0", "down 0")
    gk("gk-submit", "job.jdl", status=75)
    brokers[0].fail("down 0")
    assert submit("job.jdl").endswith("@ana@two")


def test_what_cannot_be_known_yet_is_settled_by_running_it_again(brokers, gk, home):
    one, _ = brokers
    write("job.jdl", ECHO)
    one.fail("back 20", "down 0", "down 0")
    for _ in range(2):
        assert "Run the same command again" in gk("gk-submit", "job.jdl", status=75).stderr
    assert [submit("job.jdl")] == one.job_ids()
    assert os.listdir(home / "unsettled") == [".lock"]
    submit("job.jdl")
    assert len(one.job_ids()) == 2


def test_a_download_that_is_cut_delivers_no_half_result(brokers, gk):
    one, _ = brokers
    text = "".join(random.Random(1).choices("abcdefgh", k=50000))
    job = submit(
        write("job.jdl", 'Executable = "cat"; Arguments = "big"; Parameters = 4;'),
        write("big", text),
    )
    one.run("gk-dispatch", "--drain")
    one.fail("back 60000")
    gk("gk-output", "--dir", "out", job, status=75)
    assert len(os.listdir("out")) < 4
    assert set(tree("out").values()) <= {text, ""}
    gk("gk-output", "--dir", "out", job)
    assert list(tree("out").values()).count(text) == 4


def test_addresses():
    assert list(
        map(
            normal_address,
            ["rb.example.org:7772", "g@h:2222", "https://wms:7443/server", "[::1]:22"],
        )
    ) == ["rb.example.org", "g@h:2222", "wms", "[::1]:22"]
    assert ssh_destination("g@[::1]:2222") == ["-p", "2222", "--", "g@::1"]
    for job in ("x", "x@h", "x@g@h:2222", "x@localhost"):
        assert split_id(edg_id(job)) == (split_id(job)[0] or "local", "x")
    for bad in ("x@-oProxyCommand=id", "x@a b", "https://h:99999/x"):
        with pytest.raises(BadInput):
            split_id(bad)
