import csv
import getpass
import os
import re
import subprocess

import pytest
from sites import admin, drain, lines_in, shell_job, tree, write
from support import REFERENCE, command_line

from gridkit.base.errors import SourceError
from gridkit.classad import ClassAd
from gridkit.client.configuration import Configuration
from gridkit.jobs.attributes import Attributes

HELLO = """Executable = "/bin/echo"; Arguments = "hello"; StdOutput = "std.out"; StdError = "std.err";
    OutputSandbox = {"std.out", "std.err"};"""


def states(gk, *args):
    return re.findall(
        r"^Current Status:     (.*)", gk("edg-job-status", "--noint", *args).stdout, re.M
    )


def test_the_life_of_a_job(gk):
    outcome = gk("edg-job-submit", "--vo", "dteam", "-o", "ids", write("job.jdl", HELLO)).stdout
    heading, url = lines_in("ids")
    assert heading == "###Submitted Job Ids###"
    assert re.fullmatch(r"https://localhost:9000/[\w-]{22}", url)
    assert "JOB SUBMIT OUTCOME" in outcome
    assert f"\n - {url}\n" in outcome
    assert states(gk, "-i", "ids") == ["Submitted"]
    gk("edg-job-get-output", url, status=75)
    drain()
    shown = gk("edg-job-status", url).stdout
    assert f"BOOKKEEPING INFORMATION:\n\nStatus info for the Job : {url}\n" in shown
    assert "Current Status:     Done (Success)\nExit code:          0\n" in shown
    assert "Destination:        local\n" in shown
    assert "JOB GET OUTPUT OUTCOME" in gk("edg-job-get-output", "--dir", "out", "-i", "ids").stdout
    assert tree(f"out/{getpass.getuser()}_{url[-22:]}") == {"std.out": "hello\n", "std.err": ""}
    assert states(gk, url) == ["Cleared"]
    events = re.findall(r"Event: (\w+)", gk("edg-job-get-logging-info", url).stdout)
    assert events == ["RegJob", "Accepted", "Match", "Running", "Done", "Clear"]
    assert gk("gk-output", "--stdout", url).stdout == "hello\n"
    assert "holds job ids" in gk("edg-job-status", "-o", "ids", url, status=2).stderr


def test_a_stream_that_the_sandbox_names_stays_and_a_retry_waits(gk, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    text = """Executable = "/bin/false"; StdOutput = "std.out"; StdError = "stderr";
        OutputSandbox = {"std.out", "stderr"};"""
    url = gk("edg-job-submit", "--nomsg", write("job.jdl", text)).stdout.strip()
    drain(status=1)
    gk("edg-job-get-output", "--config", write("ui.conf", 'OutputStorage = "~/out";'), url)
    assert tree(f"out/{getpass.getuser()}_{url[-22:]}") == {"std.out": "", "stderr": ""}
    gk("gk-retry", url)
    assert states(gk, url) == ["Waiting"]


def test_gk_match_gives_a_job_the_defaults_that_submission_does(gk, monkeypatch):
    admin("ce set local --vo dteam")
    job = write("job.jdl", HELLO)
    gk("gk-match", job, status=1)
    monkeypatch.setenv("EDG_WL_UI_CONFIG_VO", str(write("vo", 'VirtualOrganisation = "dteam";')))
    assert gk("gk-match", job).stdout == "local\n"


def test_a_group_in_the_vos_place_is_subject_to_its_vos_lists(gk, home):
    admin("ce set local --vo /atlas/Role=production --vo biomed")
    write(home / "gridkit.conf", "[vo biomed]\ndeny = local")
    job = write("job.jdl", HELLO)
    assert gk("gk-match", "--vo", "/atlas/Role=production", job).stdout == "local\n"
    admin("ce set local --vo", "*")
    for vo in ("biomed", "/biomed", "/biomed/Role=x", "biomed "):
        assert "admits" in gk("gk-match", "--vo", vo, job, status=1).stderr


def test_upstreams_state_names_and_the_menu(gk):
    for more in (
        'Executable = "/bin/false";',
        'Prologue = "/bin/false";',
        "Requirements = false;",
        "Requirements = false;",
    ):
        gk("edg-job-submit", "-o", "ids", write("job.jdl", HELLO + more))
    drain(status=1)
    gk("edg-job-cancel", "-i", "ids", stdin="4\nn\n", status=1)
    assert lines_in("ids")[4] in gk("edg-job-cancel", "-i", "ids", stdin="4\ny\n").stdout
    assert states(gk, "-i", "ids") == ["Done (Exit Code !=0)", "Aborted", "Waiting", "Cancelled"]
    assert states(gk, "--all", "-s", "aborted", "-s", "waiting", "--from", "01:01:00:00:2020") == [
        "Aborted",
        "Waiting",
    ]
    assert gk("edg-job-status", "-i", "ids", stdin="1,3-4\n").stdout.count("Status info") == 3
    gk("edg-job-cancel", "--all", "--noint")
    assert states(gk, "--all", "-e", "cancelled") == ["Done (Exit Code !=0)", "Aborted"]


def test_slips_with_id_files_cost_nothing(gk):
    job = write("job.jdl", HELLO)
    before = job.read_text()
    assert "not an id file" in gk("edg-job-submit", "-o", job, job, status=2).stderr
    assert job.read_text() == before
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run(command_line("edg-job-submit", "-o", "ids", job), stdout=writer, check=False)
    os.close(writer)
    _, url = lines_in("ids")
    gk("edg-job-cancel", "-i", "ids", "-o", "ids", status=2)
    gk("edg-job-cancel", "--all", "another", status=2)
    assert states(gk, "--all") == ["Submitted"]
    gk("edg-job-cancel", url, preexec_fn=lambda: os.closerange(0, 3))
    assert "has no output" in gk("edg-job-get-output", url, status=1).stderr
    assert states(gk, url) == ["Cancelled"]


def test_fetching_says_what_is_lacking(gk):
    for more in ('OutputSandbox = {"std.out", "none"};', 'Epilogue = "/bin/false"; RetryCount = 0'):
        gk("edg-job-submit", "-o", "ids", write("job.jdl", HELLO + more))
    drain(status=1)
    _, first, second = lines_in("ids")
    said = gk("edg-job-get-output", "-i", "ids").stderr
    assert f"{first}: output missing: none" in said
    assert f"{second} is Aborted" in said
    assert states(gk, "-i", "ids") == ["Cleared", "Aborted"]
    write(f"{getpass.getuser()}_{first[-22:]}/notes", "mine")
    assert "--force" in gk("edg-job-get-output", first, status=2).stderr
    gk("edg-job-get-output", "--force", first)


def test_a_parametric_job_is_matched_as_its_first_workunit(gk):
    job = write("job.jdl", "Parameters = 9; ParameterStart = 7; Rank = _PARAM_ * 6;")
    assert re.search(r"local +42\n", gk("edg-job-list-match", "--rank", job).stdout)
    job = write("job.jdl", 'Parameters = {abc, d}; Rank = size("_PARAM_");')
    assert gk("gk-match", "--rank", job).stdout == "local\t3\n"
    quoted = gk("gk-match", "-", stdin='Requirements = "other.X > 1"', status=1)
    assert "without quotes" in quoted.stderr


def test_a_compound_job_has_a_folder_for_each_node(gk):
    url = gk(
        "edg-job-submit",
        "--nomsg",
        shell_job(
            "echo $1 > o", 'Parameters = {a, "b/c"}; Arguments = "_PARAM_"; OutputSandbox = "o";'
        ),
    ).stdout.strip()
    drain()
    assert "Node Name:          Node_a" in gk("edg-job-status", url).stdout
    gk("edg-job-get-output", "--dir", ".", url)
    found = tree(f"{getpass.getuser()}_{url[-22:]}")
    assert (found["Node_a/o"], found["Node_b_c/o"], found["ids_nodes.map"]) == (
        "a\n",
        "b/c\n",
        "0\tNode_a\n1\tNode_b_c\n",
    )


def test_list_match_and_submit_follow_the_configuration(gk, monkeypatch):
    admin("ce remove local")
    for name, options in (
        ("slow", "--vo atlas"),
        ("fast", "--vo atlas"),
        ("old", "--vo atlas"),
        ("theirs", "--vo cms"),
    ):
        admin(f"ce add {name} {options} --attribute Speed={len(name) * 10 - (name == 'slow')}")
    general = write(
        "general.conf",
        '[ requirements = other.Speed > 30; rank = other.Speed; LoggingDestination = "x:9002" ]',
    )
    monkeypatch.setenv(
        "EDG_WL_UI_CONFIG_VO",
        str(write("vo.conf", '[ VirtualOrganisation = "atlas"; LBAddresses = {{"lb:9000"}} ]')),
    )

    def listed(*args, status=0):
        text = gk("edg-job-list-match", "--rank", "-c", general, *args, status=status).stdout
        return [
            line.split() for line in text.partition("*Rank*")[2].splitlines() if line.strip(" *")
        ]

    job = shell_job("echo $GRIDKIT_CE")
    assert listed(job) == [["fast", "40"], ["slow", "39"]]
    assert listed("--vo", "cms", job) == [["theirs", "60"]]
    assert listed(write("own.jdl", "Requirements = other.Speed < 40; Rank = 1")) == [["slow", "1"]]
    assert (
        listed("--config-vo", write("none.conf", 'VirtualOrganisation = "lhcb"'), job, status=1)
        == []
    )
    gk("edg-job-list-match", "-c", general, "-o", "ces", job)
    urls = [
        gk("edg-job-submit", "--nomsg", "-c", general, *more, job, stdin="2\n").stdout.strip()
        for more in ((), ("-r", "old"), ("-i", "ces"))
    ]
    drain()
    assert gk("gk-output", "--stdout", *urls).stdout.split() == ["fast", "old", "slow"]


@pytest.mark.slow
def test_a_remote_broker_comes_from_ns_addresses(brokers, gk, monkeypatch):
    monkeypatch.delenv("GRIDKIT_BROKER")
    config = write(
        "vo.conf",
        '[ VirtualOrganisation = "atlas"; NSAddresses = {"ana@gone:7772", "ana@two:7772"} ]',
    )
    job = write("job.jdl", HELLO.replace("/bin/", ""))
    assert " local\n" in gk("edg-job-list-match", "--config-vo", config, job).stdout
    url = gk("edg-job-submit", "--nomsg", "--config-vo", config, job).stdout.strip()
    assert url.startswith("https://ana@two:9000/")
    brokers[1].run("gk-dispatch", "--drain")
    gk("edg-job-get-output", "--dir", "out", url)
    assert tree(f"out/{getpass.getuser()}_{url[-22:]}") == {"std.out": "hello\n", "std.err": ""}
    assert states(gk, url) == ["Cleared"]


@pytest.mark.skipif(not REFERENCE.is_dir(), reason="the public corpus is not here")
def test_real_configurations_load():
    corpus = REFERENCE / "corpus/uiconf"
    with open(corpus / "SOURCES.tsv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    vos, brokers = set(), set()
    for row in rows:
        if row["classad2_parses"] != "yes":
            with pytest.raises(SourceError):
                Configuration(per_vo=str(corpus / row["file"]))
            continue
        configuration, job = Configuration(per_vo=str(corpus / row["file"])), Attributes(ClassAd())
        configuration.amend(job)
        vos.add(job.text("VirtualOrganisation"))
        brokers.update(configuration.brokers())
    assert vos >= {"dteam", "atlas", "EGEE"}
    assert "wms.cern.ch" in brokers
