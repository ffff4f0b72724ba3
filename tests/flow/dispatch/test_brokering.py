"""What the dispatcher does with data requirements, .BrokerInfo, SubmitTo and hosts already tried."""

import shlex
from pathlib import Path

import pytest
from grids import GLUE1, NORTH
from sites import Background, admin, drain, shell_job, status, stdout_of, submit, write
from support import command_line, wait_until

ASK = shlex.join(command_line("gk-brokerinfo"))
WHERE = "echo $GRIDKIT_CE $(ls -A)"
DATA = 'InputData = "lfn:/f_PARAM_"; DataAccessProtocol = "file";'


def add_ce_near(name, se):
    close = f'{{[name = "{se}"; mount = "/{se}"; protocols = "file"]}}'
    admin(f"ce add {name} --slots 1 --attribute", f"CloseStorageElements = {close}")


def name_catalogue(home, text):
    write(home / "gridkit.conf", "[data]\ncatalogue = replicas\n")
    write(home / "replicas", text)


def test_each_workunit_goes_to_its_data_and_waits_while_the_catalogue_lacks_it(gk, home):
    add_ce_near("one", "se1")
    add_ce_near("two", "se2")
    name_catalogue(home, "lfn:/f0 srm://se1/0\nlfn:/f1 srm://se1/1\nlfn:/f2 srm://se2/2\n")
    body = "echo $GRIDKIT_CE $(grep -o 'srm:[^\"]*' .BrokerInfo)"
    job = submit(shell_job(body, f"Parameters = 4; {DATA}"))
    assert "the catalogue has no lfn:/f3" in drain(status=1).stderr
    name_catalogue(home, "lfn:/f3 srm://se2/3\n")
    drain()
    expected = ["one srm://se1/0", "one srm://se1/1", "two srm://se2/2", "two srm://se2/3"]
    assert stdout_of(job).splitlines() == expected


def test_a_job_on_a_published_ce_asks_its_broker_info(gk, home):
    write(home / "information", GLUE1)
    admin("ce add", NORTH)
    name_catalogue(home, "lfn:/a srm://se.north.example/a srm://far.example/a\n")
    wants = """VirtualOrganisation = "cms"; InputData = {"lfn:/a", "lfn:/lost"};
        DataAccessProtocol = {"gsiftp", "file"}; OutputSE = "se.north.example";
        Requirements = anyMatch(other.storage.CloseSEs, target.GlueSAStateAvailableSpace == 70);"""
    gk("gk-run", "--output", "out", shell_job(f"cat .BrokerInfo; cd /; {ASK} getCE >&2", wants))
    assert Path("out/0/stderr").read_text() == f"{NORTH}\n"
    answers = {
        "getVirtualOrganization": "cms",
        "getDataAccessProtocol": "gsiftp file",
        "getInputData": "lfn:/a lfn:/lost",
        "getSEs": "se.north.example far.example",
        "getCloseSEs": "se.north.example",
        "getSEMountPoint se.north.example": "/data",
        "getSEFreeSpace SE.north.example": "70",
        "getLFN2SFN lfn:/a": "srm://se.north.example/a srm://far.example/a",
        "getSEProtocols se.north.example": "gsiftp file",
        "getSEPort se.north.example gsiftp": "2811",
    }
    for question, answer in answers.items():
        said = gk("gk-brokerinfo", "-f", "out/0/stdout", *question.split()).stdout
        assert said.splitlines() == answer.split()


def test_gk_brokerinfo_reads_upstreams_file_and_tells_what_it_cannot_answer(gk):
    assert "there is no .BrokerInfo here" in gk("gk-brokerinfo", "getCE", status=2).stderr
    close = '[name = "se"; mount = GlueCESEBindCEAccesspoint; GlueCESEBindCEAccesspoint = "/m"]'
    write(".BrokerInfo", f'[ComputingElement = [name = "ce"; CloseStorageElements = {{{close}}}]]')
    assert gk("gk-brokerinfo", "getSEMountPoint", "se").stdout == "/m\n"
    assert "not among the close SEs" in gk("gk-brokerinfo", "getSEFreeSpace", "x", status=1).stderr
    assert "expected getSEPort SE PROTOCOL" in gk("gk-brokerinfo", "getSEPort", status=2).stderr


def test_r_skips_requirements_and_broker_info_but_not_who_may_use_the_ce(gk, home):
    admin("ce add private --vo cms --vo lhcb")
    write(home / "gridkit.conf", "[vo lhcb]\ndeny = private\n")
    jdl = shell_job(WHERE, "Requirements = false; Rank = other.Nothing;")
    cms, atlas, lhcb = (submit("-r", "private", "--vo", vo, jdl) for vo in ("cms", "atlas", "lhcb"))
    drain(status=1)
    assert stdout_of(cms) == "private job.sh\n"
    assert status(atlas)["reason"] == "SubmitTo names private, which fails: admits the VO atlas"
    assert "site lists" in status(lhcb)["reason"]


@pytest.mark.parametrize(
    ("words", "more", "message", "exit_status"),
    [
        ("gk-submit -r locall", "", "the site has no CE locall; did you mean local?", 2),
        ("gk-match", 'SubmitTo = "local"', "a job with SubmitTo is not matched", 2),
        ("gk-submit", 'Parameters = 2; InputData = "lfn:_PARAM_"', "needs a DataAccessProtocol", 2),
        (
            "gk-submit",
            'InputData = "lfn:a"; DataAccessProtocol = "file"; DataCatalog = "http://lfc:8085"',
            "warning: DataCatalog is ignored",
            0,
        ),
    ],
)
def test_what_is_said_at_the_door(gk, words, more, message, exit_status):
    assert message in gk(*words.split(), shell_job("true", more), status=exit_status).stderr


def test_a_retry_leaves_the_host_even_for_a_ce_with_less_of_its_data(gk, home):
    for name, host, se in (("a1", "a", "se1"), ("a2", "a", "se1"), ("b", "b", "se2")):
        close = f'CloseStorageElements = {{[name = "{se}"; protocols = "rfio"]}}'
        admin(f"ce add {name} --attribute", f'{close}; GlueCEInfoHostName = "{host}"')
    name_catalogue(home, "lfn:x srm://se1/x srm://se2/x\nlfn:y srm://se1/y\n")
    wants = """InputData = {"lfn:x", "lfn:y"}; DataAccessProtocol = "rfio";
        RetryOnFailure = true; RetryCount = 1;"""
    log = Path("log").resolve()
    gk("gk-run", shell_job(f"echo $GRIDKIT_CE >> {log}; [ $GRIDKIT_CE = b ]", wants))
    assert [ce[0] for ce in log.read_text().split()] == ["a", "b"]


@pytest.mark.parametrize("asks", ["CpuNumber = 2;", "RequestMemory = 800;"])
def test_a_queued_workunit_moves_to_a_ce_that_falls_idle(gk, tmp_path, asks):
    for words in ("set local", "add other"):
        admin(f"ce {words} --slots 2 --total-memory 1G")
    waits = f"touch {tmp_path}/$1; until [ -e {tmp_path}/$1.go ]; do sleep 0.02; done"
    for ce, more in (("local", ""), ("other", "CpuNumber = 2;")):
        submit("-r", ce, shell_job(waits, f'Arguments = "{ce}"; RequestMemory = 800; {more}'))
    with Background("gk-dispatch"):
        wait_until(lambda: Path("local").exists() and Path("other").exists())
        job = submit(shell_job("echo $GRIDKIT_CE", asks, name="late"))
        wait_until(lambda: status(job)["reason"] == "it waits in the queue of local")
        write("other.go", "")
        gk("gk-wait", job)
        write("local.go", "")
    assert stdout_of(job) == "other\n"


def test_workunits_that_wait_for_memory_leave_the_free_slots_to_others(gk, tmp_path):
    admin("ce set local --slots 3 --total-memory 1G")
    waits = f"touch {tmp_path}/runs; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    large = submit(shell_job(waits, "RequestMemory = 800; Parameters = 5;"))
    with Background("gk-dispatch"):
        wait_until(Path("runs").exists)
        gk("gk-wait", submit(shell_job("true", name="plain")))
        write("go", "")
        gk("gk-wait", large)
