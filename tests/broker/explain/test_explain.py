"""gk-match --explain, and the short form that gk-status shows."""

import json
import random
from pathlib import Path

import pytest
from grids import GLUE1, GLUE2, NORTH, SOUTH, WEST, parse_resources
from sites import drain, status, submit, write

from gridkit.broker.match import Matcher
from gridkit.broker.table.resources import Resources
from gridkit.classad import parse_ad

TAGS = "other.GlueHostApplicationSoftwareRunTimeEnvironment"
SPACE = "target.GlueSAStateAvailableSpace"


@pytest.fixture(scope="module")
def broker():
    return Matcher(parse_resources(GLUE1 + GLUE2, "grid.ldif"))


@pytest.fixture
def explain(gk):
    Path("grid.ldif").write_text(GLUE1, encoding="utf-8")

    def run(job, *args, status=1):
        words = ["--resources", "grid.ldif", "--vo", "atlas", "--explain", *args]
        return gk("gk-match", *words, write("job.jdl", job).name, status=status)

    return run


def test_each_clause_is_counted_alone_and_in_turn_with_the_smallest_change(explain):
    job = "Requirements = other.GlueCEStateFreeCPUs > 5 && other.GlueCEPolicyMaxCPUTime > 5000"
    assert explain(job).stdout.splitlines() == [
        "job.jdl: 0 of 2 CEs can take it",
        "ALONE   LEFT  CLAUSE",
        "    2      2  admits the VO atlas",
        '    2      2  other.GlueCEStateStatus == "Production"',
        "    2      2  has room for a job (GlueCEPolicyMaxTotalJobs)",
        "    1      1  other.GlueCEStateFreeCPUs > 5",
        "    0      0  other.GlueCEPolicyMaxCPUTime > 5000",
        "    2      0  has a number for the default Rank -other.GlueCEStateEstimatedResponseTime",
        "To match 1 CE:",
        "  change  other.GlueCEPolicyMaxCPUTime > 5000",
        "  to      other.GlueCEPolicyMaxCPUTime >= 2880",
        "  since   the largest GlueCEPolicyMaxCPUTime is 2880",
    ]


def test_ces_lost_to_the_rank_are_named(explain):
    job = "Rank = other.GlueHostBenchmarkSI00"
    assert f"undefined or not a number: {SOUTH}\n" in explain(job, status=0).stdout
    record = json.loads(explain(job, "--json", status=0).stdout)
    assert (record["ces"], record["matches"], record["unranked"]) == (2, 1, [SOUTH])


def test_one_ce_is_told_what_it_fails_and_with_which_values(explain):
    job = "Least = 1000; Requirements = other.GlueCEPolicyMaxCPUTime > Least"
    said = explain(job, "--ce", SOUTH).stdout
    assert said.startswith(f"job.jdl: {SOUTH} is refused\n")
    assert "> Least\n       other.GlueCEPolicyMaxCPUTime is 60\n       Least is 1000\n" in said
    assert "is 60 on this CE" in said
    assert json.loads(explain(job, "--ce", NORTH, "--json", status=0).stdout)["matches"] == 1
    assert f"did you mean {SOUTH}?" in explain(job, "--ce", SOUTH[:-1], status=2).stderr


def test_a_refusal_by_access_rules_shows_them_and_offers_no_change(broker):
    record = broker.explain(parse_ad("Requirements = false"), "cms").of_ce(SOUTH)
    assert record["clauses"][0]["reads"] == {"other.GlueCEAccessControlBaseRule": '{"VO:atlas"}'}
    assert (record["clauses"][0]["met"], record["changes"]) == (False, [])


@pytest.mark.parametrize(
    ("requirements", "advice", "instead"),
    [
        ("other.GlueCEStateFreeCPU > 5", "did you mean GlueCEStateFreeCPUs?", "FreeCPUs > 5"),
        ("FreeCPUs > 5", "nor any CE has FreeCPUs; did you mean GlueCEStateFreeCPUs?", "GlueCES"),
        ("my.GlueCEStateFreeCPUs > 5", "did you mean other.GlueCEStateFreeCPUs?", "other."),
        ("Enough", "no CE has GlueCEStateFreCPUs; did you mean", None),
        (f'Membr("ROOT", {TAGS})', "there is no function Membr; did you mean member?", "member("),
        (f"Member('Gaudi', {TAGS})", 'a string needs double quotes: "Gaudi"', '("Gaudi"'),
        (f"other.GlueCEUniqueID == '{WEST}'", "needs double quotes", f'== "{WEST}"'),
        (f'Member("Gaudy", {TAGS})', 'is "Gaudi"', '"Gaudi"'),
        (f'{TAGS} == "ROOT"', "is a list, which takes Member", 'Member("ROOT"'),
        ("other.GlueHostOperatingSystemRelease > 5", 'a string, such as "7"', "real(other."),
        ('other.GlueCEPolicyMaxCPUTime == "60"', "is no string", 'real("60")'),
        ("30 > other.GlueCEPolicyMaxCPUTime", "the smallest GlueCEPolicyMaxCPUTime is 60", "60 >="),
        ("other.GlueCEStateFreeCPUs == 9", "the nearest GlueCEStateFreeCPUs is 10", "== 10"),
        ("other.GlueCEStateFreeCPUs * 2 > 50", "largest value of other.GlueCES", ">= 20"),
        ("false || other.GlueCEStateFreeCPUs > 50", "FreeCPUs is 10", "false || other."),
        ('RegExp("NORTH", other.GlueCEUniqueID)', "respects case", ', "i")'),
        ('RegExp("*north", other.GlueCEUniqueID)', "is not a regular expression", None),
        (f"anyMatch(other.storage.CloseSEs, {SPACE} > 1e9)", "largest GlueSAState", ">= 3"),
        (f"anyMatch(other.storage.CloseSEs, {SPACE[:-1]} > 9)", "did you mean GlueSA", "Space > 9"),
    ],
)
def test_the_short_form_names_the_mistake_and_the_long_one_mends_it(
    broker, requirements, advice, instead
):
    job = parse_ad(f"Enough = other.GlueCEStateFreCPUs > 5; Requirements = {requirements}")
    assert advice in broker.why_not(job, "atlas")
    (change,) = broker.explain(job, "atlas").of_all()["changes"]
    (edit,) = change["edits"]
    assert instead in edit["instead"] if instead else edit["instead"] is None
    mended = parse_ad(f"Requirements = {edit['instead'] or 'true'}")
    assert len(broker.ranked(mended, "atlas")) == change["matches"] > 0


def test_a_misspelt_vo_and_a_misspelt_rank(broker):
    assert broker.why_not(parse_ad("[]"), "atlass").endswith("VO atlass; did you mean atlas?")
    said = broker.why_not(parse_ad("Rank = other.GlueCEStateFreCPUs"), "atlas")
    assert said.startswith("the Rank other.GlueCEStateFreCPUs is undefined")
    assert said.endswith("did you mean GlueCEStateFreeCPUs?")


def test_every_change_gives_the_promised_matches_and_none_could_edit_fewer_clauses():
    rng = random.Random(3)
    offered = 0
    for _ in range(60):
        ces = [
            f'GlueCEUniqueID = "{n}"; GlueCEStateStatus = "Production";'
            + "".join(f"{name} = {rng.randrange(9)};" for name in "ABCD" if rng.random() < 0.9)
            for n in range(6)
        ]
        broker = Matcher(Resources.from_ads(list(map(parse_ad, ces))))
        clauses = [f"other.{n} {rng.choice(['<', '>=', '=='])} {rng.randrange(9)}" for n in "ABCD"]

        def job(clauses):
            return parse_ad(f"Rank = 0; Requirements = {' && '.join(clauses)}")

        passing = [dict(broker.ranked(job([clause]))) for clause in clauses]
        fewest = min(sum(str(n) not in each for each in passing) for n in range(6))
        changes = broker.explain(job(clauses)).of_all()["changes"]
        assert bool(changes) == bool(fewest)
        for change in changes:
            edits = {edit["clause"]: edit["instead"] or "true" for edit in change["edits"]}
            mended = job([edits.get(clause, clause) for clause in clauses])
            assert (len(edits), len(broker.ranked(mended))) == (fewest, change["matches"])
            offered += change["matches"] > 0
    assert offered > 60


def test_a_waiting_job_has_the_short_form_in_its_status(gk):
    wants = "Requirements = other.GlueCEInfoLRMSType == 'local';"
    job = submit(write("job.jdl", f'Executable = "/bin/true"; {wants}'))
    drain(status=1)
    assert status(job)["reason"].endswith('a string needs double quotes: "local"')
