"""Several brokers act as one."""

import pytest
from sites import records, submit, write

ECHO = 'Executable = "echo";'
NEEDS = 'Requirements = Member("%s", other.GlueHostApplicationSoftwareRunTimeEnvironment);'
TAGGED = ECHO + NEEDS % "RARE"


@pytest.fixture
def pair(brokers, monkeypatch):
    """Only the second has the tag RARE."""
    monkeypatch.setenv("GRIDKIT_BROKER", "ana@one ana@two")
    brokers[1].run("gk-admin", "ce", "add", "far", "--tag", "RARE")
    return brokers


@pytest.mark.slow
def test_a_job_goes_to_the_broker_that_can_run_it(pair, gk):
    one, two = pair
    ads = '[GlueCEUniqueID = "listed"; GlueCEStateStatus = "Production"; GlueCEStateEstimatedResponseTime = 0; GlueCEAccessControlBaseRule = {"VO:atlas"}; GlueHostApplicationSoftwareRunTimeEnvironment = {"RARE"}]'
    one.run("gk-info", "--refresh", write("ces.ad", ads))
    assert sorted(gk("gk-match", write("job.jdl", TAGGED)).stdout.split()) == ["far", "listed"]
    two.run("gk-admin", "app", "add", "default", "only", "/bin/true")
    write("rows", "RARE\n")
    kinds = [
        TAGGED,
        f'{ECHO} ParameterFile = "rows"; {NEEDS % "_PARAM_"}',
        f'Type = "collection"; Nodes = {{[{ECHO}], [{TAGGED}]}};',
        'Executable = "only";',
        f'{ECHO} SubmitTo = "far";',
    ]
    for number, text in enumerate(kinds):  # with a token, the first broker is tried first
        submit("--token", number, write("job.jdl", text))
    submit(write("job.jdl", TAGGED))
    assert (len(one.job_ids()), len(two.job_ids())) == (0, 6)


@pytest.mark.slow
def test_a_job_avoids_a_broker_whose_back_end_would_refuse_it(pair, gk):
    one, two = pair
    one.run("gk-admin", "ce", "set", "local", "--total-memory", "1G", "--slots", "2")
    two.run("gk-admin", "ce", "set", "local", "--total-memory", "8G", "--slots", "2")
    one.run("gk-admin", "scientist", "set", "ana", "--max-cores", "1", "--account", "nobody")
    large = f'{ECHO} RequestMemory = "4G";'
    write("rows", "it's\n")
    kinds = [
        f'{large} ParameterFile = "rows"; Arguments = "_PARAM_";',
        f'Type = "collection"; Nodes = {{[{ECHO}], [{large}]}};',
        f"{ECHO} CpuNumber = 2;",
    ]
    for number, text in enumerate(kinds):  # with a token, the first broker is tried first
        assert submit("--token", number, write("job.jdl", text)).endswith(two.address)
    default_app = write("job.jdl", 'ParameterFile = "rows"; Arguments = "_PARAM_";')
    assert submit("--token", "small", default_app).endswith(one.address)
    done = gk("gk-submit", write("job.jdl", f'{ECHO} RequestMemory = "100000G";'))
    assert "ana@one: local matches, but it has 1,024 MiB" in done.stderr


def test_when_no_broker_can_run_it_or_the_one_that_can_is_down(pair, gk):
    one, two = pair
    two.fail("down 0", "down 0")
    assert "no broker has taken" in gk("gk-submit", write("job.jdl", TAGGED), status=75).stderr
    assert one.job_ids() + two.job_ids() == []
    done = gk("gk-submit", write("job.jdl", ECHO + NEEDS % "NOWHERE"))
    assert "no broker can run the job now" in done.stderr
    assert one.job_ids() + two.job_ids() == done.stdout.split()


@pytest.mark.slow
def test_a_token_gives_one_job_whatever_has_changed(pair, gk):
    one, two = pair
    job = submit("--token", "t", write("job.jdl", TAGGED))
    one.run("gk-admin", "ce", "add", "near", "--tag", "RARE")
    assert submit("--token", "t", "job.jdl") == job
    two.fail("down 0")
    gk("gk-submit", "--token", "t", "job.jdl", status=75)
    assert (one.job_ids(), two.job_ids()) == ([], [job])


@pytest.mark.slow
def test_matching_and_listing_cover_all(pair, gk):
    assert sorted(gk("gk-match", write("any.jdl", ECHO)).stdout.split()) == ["far", "local"]
    assert " far\n" in gk("edg-job-list-match", write("job.jdl", TAGGED)).stdout
    explained = records("gk-match", "--explain", "job.jdl")
    assert {each["broker"]: each["matches"] for each in explained} == {"ana@one": 0, "ana@two": 1}
    assert [(each["broker"], each["ce"], each["configured"]) for each in records("gk-info")] == [
        ("ana@one", "local", True),
        ("ana@two", "far", True),
        ("ana@two", "local", True),
    ]
    write("all.ad", gk("gk-info", "--ads").stdout)
    assert gk("gk-match", "--resources", "all.ad", "job.jdl").stdout == "far\n"
    pair[1].fail("down 0", "down 0")
    assert "ana@two is left out" in gk("gk-match", "job.jdl", status=75).stderr
    assert gk("gk-info", "--ids", status=75).stdout == "local\n"


def test_the_option_overrides_the_address_in_an_id(brokers, gk):
    job = submit(write("job.jdl", ECHO))
    for moved in (f"{job[:22]}@ana@gone", f"https://ana@gone:9000/{job[:22]}"):
        assert records("gk-status", "--broker", "ana@one", moved)[0]["id"] == job
    gk("gk-status", moved, status=75)
    gk("gk-status", "--broker", "ana@two", job, status=2)
    gk("gk-status", "--broker", "ana@two", "--broker", "ana@one", job)


@pytest.mark.slow
def test_the_jobs_vo_selects_its_configuration(brokers, gk, monkeypatch, tmp_path):
    monkeypatch.delenv("GRIDKIT_BROKER")
    monkeypatch.setenv("GLITE_LOCATION", str(tmp_path))
    general = write("etc/glite_wmsui_cmd_var.conf", 'DefaultVo = "cms";')
    write("etc/cms/glite_wmsui.conf", 'NSAddresses = "ana@one"; Requirements = false;')
    write("etc/atlas/glite_wmsui.conf", 'NSAddresses = "ana@two"; LBAddresses = lb:9000;')
    text = f'{ECHO} VirtualOrganisation = "Atlas";'
    done = gk("edg-job-submit", "--nomsg", "--debug", "-", stdin=text)
    assert done.stdout.startswith("https://ana@two:")
    assert "brokers: ana@two" in done.stderr
    assert done.stderr.count("LBAddresses is ignored") == 1
    gk("edg-job-list-match", write("job.jdl", text))
    named = write("named.conf", 'NSAddresses = "ana@one";')
    assert "//ana@one:" in gk("edg-job-submit", "--config-vo", named, "job.jdl").stdout
    monkeypatch.setenv("GLITE_WMSUI_CONFIG_VAR", str(general.absolute()))
    assert submit("job.jdl").endswith("@ana@two")
    assert gk("gk-match", "job.jdl").stdout == "local\n"
