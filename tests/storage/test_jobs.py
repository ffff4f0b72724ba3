"""Jobs that name storage elements, from submission to the catalogue."""

import base64
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from backends.bed_arc import StandInArcBed
from minishell import ask, packed, public_key
from sites import (
    Background,
    admin,
    assert_nothing_left,
    drain,
    runners_of,
    shell_job,
    status,
    stdout_of,
    submission_of,
    submit,
    write,
)
from support import ROOT, wait_until

from gridkit.base.errors import BadInput
from gridkit.flow.site import Site

OUT = 'OutputSandbox = "out";'


@pytest.fixture(autouse=True)
def trusted(authority, monkeypatch):
    monkeypatch.setenv("X509_CERT_DIR", str(authority.trusted))


def causes(job_id):
    return [each["cause"] for each in status(job_id)["failures"]]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ('InputSandbox = "http://se/x"', "cannot be reached"),
        ('InputSandbox = "https://ann:secret@se/x"', "cannot hold a user"),
        ('InputSandbox = "davs://se/*.dat"', "wildcard"),
        ('InputSandbox = "davs://se/folder/"', "must name one file"),
        ('InputSandbox = "root://se//x?xrd.wantprot=unix"', "cannot hold ?"),
        ('InputSandbox = {"davs://se/x", "lfn:/a/x"}', "would both land as x"),
        ('Parameters = {"a", ".."}; InputSandbox = "davs://se/_PARAM_/x"', "a step upwards"),
        (f'{OUT} OutputSandboxDestURI = {{"davs://se/a", "davs://se/b"}}', "has 2 entries"),
        ('OutputSandbox = "*.x"; OutputSandboxDestURI = "davs://se/a"', "may be several files"),
        (f'{OUT} Parameters = 2; OutputSandboxBaseDestURI = "davs://se/a"', "both be stored as"),
        ('OutputData = "out"', "a list of ads"),
        ('OutputData = [OutputFile = "a"; LogicalFilNam = "x"]', "did you mean LogicalFileName"),
        ('OutputData = [OutputFile = "/etc/passwd"]', "inside the workunit's folder"),
        ('OutputData = [OutputFile = "a"; LogicalFileName = "lfn:/a davs://se/b"]', "must be like"),
        ('OutputData = [OutputFile = "a"; StorageElement = "se"]', "has no folder on se"),
        ('WorkingDirectory = "."; OutputData = [OutputFile = "a"]', "has no OutputData"),
    ],
)
def test_what_cannot_work_is_refused_at_submission(home, attributes, cause):
    with pytest.raises(BadInput) as caught:
        submission_of(Site(), write("job.jdl", f'Executable = "/bin/true"; {attributes}'))
    assert cause in str(caught.value)


@pytest.mark.slow
def test_a_logical_name_comes_from_the_closest_replica_that_works(home, web, other, gk):
    near = web.url("in").replace("127.0.0.1", "localhost")
    write(home / "gridkit.conf", f"[data]\ncatalogue = replicas\nstore = {web.url('vo')}\n")
    known = f"lfn:/in {other.url('in')} {near}\nlfn:/two {other.url('two')} {near}2"
    write(home / "replicas", known)
    admin("ce set local --attribute", 'CloseStorageElements = {[name = "localhost"]}')
    web.files.update({"/in": b"near ", "/run": b"#!/bin/sh\ncat in two > out; echo > log"})
    other.files.update({"/in": b"far ", "/two": b"next"})
    job = submit(
        write(
            "job.jdl",
            f"""Executable = "run"; InputSandbox = {{"{web.url("run")}", "lfn:/in", "lfn:/two"}};
            OutputData = [OutputFile = "out"; LogicalFileName = "lfn:/made/out"]""",
        )
    )
    drain()
    assert {path: data for path, data in web.files.items() if "/vo" in path} == {
        "/vo/made/out": b"near next"
    }
    assert (home / "replicas").read_text() == f"{known}\nlfn:/made/out\t{web.url('vo/made/out')}\n"
    said = gk("gk-output", "--dir", "got", job).stderr
    assert sorted(os.listdir("got/0")) == [f"DSUpload_{job}.out", "log", "stderr", "stdout"]
    assert f"out is at {web.url('vo/made/out')}, as lfn:/made/out" in said


@pytest.mark.slow
def test_a_file_that_is_not_uploaded_comes_back_and_is_not_catalogued(home, web, gk):
    web.files["/theirs"] = b"theirs"
    write(home / "uploaded-replicas", known := f"lfn:/taken {web.url('theirs')}\n")
    to = f'{OUT} OutputSandboxDestURI = "{web.url("%s")}"'
    data = f'OutputData = [OutputFile = "%s"; LogicalFileName = "%s"; StorageElement = "{web.url("")}"]'
    jobs = {
        "exit 1": submit(shell_job("echo a > out; exit 1", to % "new")),
        "an output would replace another file": submit(shell_job("echo a > out", to % "theirs")),
        "output missing": submit(shell_job("echo a > out", data % ("absent", "/new"))),
    }
    taken = submit(shell_job("echo a > out", data % ("out", "/taken")))
    drain(status=1)
    for cause, job in jobs.items():
        assert cause in causes(job)[0].replace("status ", "")
        gk("gk-output", "--dir", job, job)
        assert Path(job, "0/out").read_text() == "a\n"
    assert causes(taken) == ["an output would replace another file"]
    assert (web.files, (home / "uploaded-replicas").read_text()) == ({"/theirs": b"theirs"}, known)


@pytest.mark.slow
def test_after_a_runner_is_killed_the_stored_file_is_the_winners(home, web):
    def kill_once_it_is_there(method, path):
        if (method, path) == ("HEAD", "/out") and "/out" in web.files:
            web.interfere = lambda *_: None
            os.kill(runners_of(home)[0], signal.SIGKILL)

    web.interfere = kill_once_it_is_there
    job = submit(shell_job("echo $$ | tee out", f'{OUT} OutputSandboxDestURI = "{web.url("out")}"'))
    drain()
    assert [method for method, path in web.requests if path.endswith(".part")].count("MOVE") == 2
    assert web.files == {"/out": stdout_of(job).encode()}
    assert len((home / "uploaded-replicas").read_text().splitlines()) == 1


@pytest.mark.slow
def test_a_sweep_fetches_a_large_input_once_and_a_node_gets_its_parents_upload(home, web):
    web.files["/big"] = bytes(2 << 20)
    job = submit(
        write(
            "dag.jdl",
            f"""OutputSandboxBaseDestURI = "{web.url("dag")}"; Nodes = [
            a = [Command = {{"sh", "-c", "echo made > out"}}; {OUT}];
            b = [Command = {{"sh", "-c", "cat out; wc -c < big; echo >> big"}}; Parameters = 4;
                 InputSandbox = {{"node:a/out", "{web.url("big")}"}}; OutputSandbox = {{}}]]""",
        )
    )
    drain()
    assert stdout_of(job) == f"made\n{2 << 20}\n" * 4
    assert web.requests.count(("GET", "/big")) == 1
    assert_nothing_left(home)


@pytest.mark.slow
def test_an_input_stays_deleted_in_later_waves_wherever_it_came_from(home, web):
    web.files.update({"/start": b"fetched ", "/tool": b""})
    text = "test -e start && cat start >> log && rm start && chmod 700 tool; cat log"
    urls = ", ".join(f'"{web.url(name)}"' for name in ("start", "tool"))
    more = f'Waves = 3; InputSandbox = {{"job.sh", {urls}}}'
    fetching = submit(shell_job(f"{text}; stat -c %a tool", more))
    line = json.dumps({"args": ["-c", text], "inputs": ["start", "tool"]})
    write("script", f"#!/bin/sh\nprintf made > start; : > tool; echo '{line}'").chmod(0o755)
    admin("subproject add lab")
    admin("app add lab sh /bin/sh")
    admin("script add lab script script")
    scripted = submit(write("job.txt", "subproject=lab\nscript=script\nnwus=1\nwaves=3\n"))
    drain()
    assert (stdout_of(fetching), stdout_of(scripted)) == ("fetched 700\n", "made")


@pytest.mark.slow
def test_a_node_without_the_client_is_its_ces_fault(web, monkeypatch):
    monkeypatch.setenv("PATH", os.getcwd())
    more = f'InputSandbox = "{web.url("in", "root")}"; Parameters = 5; ShallowRetryCount = 0'
    job = submit(write("job.jdl", f'Executable = "/bin/true"; {more}'))
    drain(status=None)
    record = status(job)
    assert (record["counts"]["failed"], web.requests) == (0, [])
    assert "matches, but its nodes have no xrdcp" in record["reason"]


@pytest.mark.slow
def test_a_cancel_ends_a_transfer(home, web, gk):
    web.interfere = lambda *_: (503, {}, b"")
    write(home / "gridkit.conf", "[data]\nretry_for = 1h\n")
    job = submit(write("job.jdl", f'Executable = "/bin/true"; InputSandbox = "{web.url("in")}"'))
    with Background("gk-dispatch"):
        wait_until(lambda: web.requests)
        gk("gk-cancel", job)
        wait_until(lambda: not os.listdir(home / "bundles"))
    assert status(job)["state"] == "cancelled"


@pytest.mark.slow
def test_a_remote_scientist_is_kept_to_the_listed_hosts(home, web, other, authority):
    settings = f"hosts = {web.host}\ntoken_file = token\ntrusted_cas = {authority.trusted}"
    write(home / "gridkit.conf", f"[data]\n{settings}\n")
    write(home / "token", "the-sites\n")
    admin("subproject add lab")
    admin("app add lab cat /bin/cat")
    admin("scientist add ann --key", write("ann.pub", public_key("ann")))
    admin("grant ann lab")
    web.files["/in"] = other.files["/in"] = b"data"
    web.interfere = lambda _, path: path == "/away" and (302, {"Location": other.url("in")}, b"")

    def send(url, status=0):
        text = f'Executable = "cat"; Arguments = "in"; InputSandbox = "{url}"'
        return ask("ann", "submit", packed({"job.jdl": text}), status)

    assert "does not list" in send(other.url("in"), 77).stderr
    good, redirected = (send(web.url(name)).stdout.split()[-1] for name in ("in", "away"))
    drain(status=1)
    assert (stdout_of(good), web.credentials) == ("data", {("Bearer the-sites", False)})
    assert causes(redirected) == ["an input is on a host that the site does not list"]
    assert other.requests == []
    stored = (path for path in home.rglob("*") if path.is_file() and path.name != "token")
    assert [path for path in stored if b"the-sites" in path.read_bytes()] == []


def test_the_code_for_a_job_with_no_url_imports_none_of_this():
    modules = "gridkit.node.runner.batch, gridkit.flow.dispatch.dispatcher, gridkit.cli.submitting"
    probe = f"import sys, {modules}, gridkit.flow.intake.submit; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], cwd=ROOT, text=True).split()
    assert [name for name in loaded if ".storage." in name or name == "ssl"] == []


@pytest.mark.slow
def test_a_workunit_cannot_enter_in_the_catalogue_what_it_was_not_sent_to_upload(home, web):
    claim = r"printf 'x\tlfn:/forged\tdavs://se/x\n' > DSUpload_$GRIDKIT_JOB_ID.out"
    data = f'OutputData = [OutputFile = "absent"; StorageElement = "{web.url("")}"]'
    job = submit(shell_job(claim, f"AllowMissingOutputs = true; {data}"))
    drain()
    assert status(job)["warnings"][0]["cause"] == "output missing"
    assert not (home / "uploaded-replicas").exists()


@pytest.mark.slow
def test_outputs_of_one_base_name_stay_apart_whether_uploaded_or_brought_back(home, web, gk):
    def send(last):
        more = f"""OutputSandbox = {{"a/*", "b/*"}};
            OutputSandboxDestURI = {{"{web.url("a/")}", "{web.url("b/")}"}};
            OutputData = [OutputFile = "c/x"; StorageElement = "{web.url(last)}"]"""
        return submit(shell_job("for d in a b c; do mkdir $d; echo $d > $d/x; done", more))

    web.files["/theirs"] = b"theirs"
    good, bad = send("c/x"), send("theirs")
    drain(status=1)
    for job in (good, bad):
        gk("gk-output", "--dir", job, job)
    rows = Path(good, f"0/DSUpload_{good}.out").read_text().splitlines()[1:]
    wanted = {"x": "a", "x.2": "b", "x.3": "c"}
    assert dict(row.split("\t")[::2] for row in rows) == {
        name: web.url(f"{folder}/x") for name, folder in wanted.items()
    }
    assert {name: Path(bad, "0", name).read_text().strip() for name in wanted} == wanted


@pytest.mark.slow
def test_a_remote_scientist_with_a_token_file_uses_it_and_not_the_sites(home, web, authority):
    settings = f"hosts = {web.host}\ntoken_file = token\ntrusted_cas = {authority.trusted}"
    write(home / "gridkit.conf", f"[data]\n{settings}\n")
    write(home / "token", "the-sites\n")
    write(home / "anns", "anns\n")
    write(home / "proxy.conf", f"servers = 127.0.0.1\n[owner ann]\ntoken = {home}/anns\n")
    admin("subproject add lab")
    admin("app add lab cat /bin/cat")
    admin("scientist add ann --key", write("ann.pub", public_key("ann")))
    admin("grant ann lab")
    web.files["/in"] = b"data"
    text = f'Executable = "cat"; Arguments = "in"; InputSandbox = "{web.url("in")}"'
    job = ask("ann", "submit", packed({"job.jdl": text}), 0).stdout.split()[-1]
    drain()
    assert (stdout_of(job), web.credentials) == ("data", {("Bearer anns", False)})


@pytest.fixture
def arc_site(gk, authority):
    """Its nodes are given the CE's token, in the file `token`."""
    site = StandInArcBed().close_local()
    site.token = write(site.folder / "token", "the-sites")
    site.arc.tokens["the-sites"] = "alice"
    site.ce_options = (*site.ce_options[:4], "--token", site.token)
    site.add("ce")
    yield site
    site.close()


@pytest.mark.slow
def test_an_arc_ces_token_goes_only_to_listed_hosts(arc_site, home, web, other):
    write(home / "gridkit.conf", f"[data]\nhosts = {web.host}\n")
    web.files["/a"] = other.files["/b"] = b"data"
    inputs = f'InputSandbox = {{"{web.url("a")}", "{other.url("b")}"}}'
    submit(write("job.jdl", f'Executable = "/bin/true"; {inputs}'))
    arc_site.drain()
    assert (web.credentials, other.credentials) == ({("Bearer the-sites", False)}, {(None, False)})


@pytest.mark.slow
def test_a_credential_that_expires_on_an_arc_node_fails_no_workunit(arc_site, home, web):
    write(home / "gridkit.conf", f"[data]\nhosts = {web.host}\n")
    web.interfere = lambda *_: (401, {}, b"")
    expired = "e30." + base64.b64encode(b'{"exp": 1000}').decode().rstrip("=") + ".x"
    more = f'{OUT} OutputSandboxDestURI = "{web.url("out")}"; RetryCount = 0'
    job = submit(shell_job(f"echo a > out; echo {expired} > $BEARER_TOKEN_FILE", more))
    arc_site.passes_until(lambda: causes(job) or "unexpired credential" in status(job)["reason"])
    assert causes(job) == []


@pytest.mark.slow
def test_of_two_jobs_that_are_out_with_one_logical_name_only_one_is_done(home, web):
    admin("ce add here --backend local --slots 2")
    data = 'OutputData = [OutputFile = "out"; LogicalFileName = "/x"; StorageElement = "%s"]'
    jobs = {
        url: submit(shell_job("echo $$ > out", data % url)) for url in (web.url("a"), web.url("b"))
    }
    drain(status=None)
    winner = (home / "uploaded-replicas").read_text().removeprefix("lfn:/x\t").strip()
    assert status(jobs.pop(winner))["state"] == "done"
    assert [causes(job) for job in jobs.values()] == [["an output would replace another file"]]
