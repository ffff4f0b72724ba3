"""The broker's rules: automatic requirements, views, placeholders and choosing."""

import random
from collections import Counter

import pytest

from gridkit.base.errors import BadInput
from gridkit.broker.match import Matcher
from gridkit.broker.table.resources import Resources
from gridkit.classad import parse_ad

USUAL = 'GlueCEStateStatus = "Production"; GlueCEStateEstimatedResponseTime = 0'
RULES = "GlueCEAccessControlBaseRule"


def matcher(**ces):
    ads = [parse_ad(f'GlueCEUniqueID = "{ce}"; {USUAL}; {body}') for ce, body in ces.items()]
    return Matcher(Resources.from_ads(ads))


def ids(broker, job="Rank = 0", vo=None):
    return [ce for ce, _ in broker.ranked(parse_ad(job), vo)]


def shares(broker, job, **options):
    rng, ad = random.Random(1), parse_ad(job)
    picks = Counter(broker.choose(ad, rng, **options)[0] for _ in range(3000))
    return {ce: count / 3000 for ce, count in picks.items()}


def test_the_default_rank_prefers_the_soonest_response():
    broker = matcher(slow="GlueCEStateEstimatedResponseTime = 90", quick="")
    assert broker.ranked(parse_ad('Executable = "x"')) == [("quick", 0), ("slow", -90)]


def test_a_boolean_rank_counts_and_one_that_is_no_number_removes_the_ce():
    broker = matcher(no="N = false", yes="N = true", text='N = "3"', none="", nan='N = real("NaN")')
    assert broker.ranked(parse_ad("Rank = other.N")) == [("yes", 1), ("no", 0)]


def test_only_ces_in_production_match_whatever_the_job_defines():
    broker = matcher(up='GlueCEStateStatus = "production"', down='GlueCEStateStatus = "Draining"')
    assert ids(broker) == ["up"]
    assert ids(broker, 'Rank = 0; other = [GlueCEStateStatus = "Production"]') == ["up"]


def test_a_full_ce_is_left_out_but_a_missing_limit_is_no_limit():
    broker = matcher(
        full="GlueCEPolicyMaxTotalJobs = 5; GlueCEStateTotalJobs = 5",
        room="GlueCEPolicyMaxTotalJobs = 5; GlueCEStateTotalJobs = 4",
        zero="GlueCEPolicyMaxTotalJobs = 0; GlueCEStateTotalJobs = 9",
        no_limit="GlueCEStateTotalJobs = 9",
        no_count="GlueCEPolicyMaxTotalJobs = 5",
    )
    assert ids(broker) == ["room", "zero", "no_limit", "no_count"]


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("CpuNumber = 4", ["four", "eight"]),
        ("NodeNumber = 5", ["eight"]),
        ("NodeNumber = 50; CpuNumber = 5", ["eight"]),
        ("SMPGranularity = 4", ["four"]),
    ],
)
def test_a_jobs_size_becomes_a_requirement(job, expected):
    broker = matcher(
        four="GlueCEInfoTotalCPUs = 4; GlueHostArchitectureSMPSize = 4",
        eight="GlueCEInfoTotalCPUs = 8; GlueHostArchitectureSMPSize = 2",
    )
    assert ids(broker, job) == expected


@pytest.mark.parametrize(
    ("rules", "vo", "fqan", "admitted"),
    [
        ('{"vo:ATLAS"}', "atlas", "", True),
        ('"VO:atlas"', "atlas", "", True),
        ('{"atlas", "VO:atlas2", "VO:cms", 7}', "atlas", "", False),
        ('{"VO:*"}', "atlas", "", True),
        ('{"VO:*"}', "", "", True),
        ('{"VO:atlas", "VO:", "VOMS:*"}', "", "", False),
        ("{}", "", "", False),
        (None, "", "", True),
        (None, "atlas", "", False),
        ('{"VOMS:/atlas"}', "atlas", "", True),
        ('{"VOMS:/Atlas"}', "atlas", "", False),
        ('{"VOMS:/atlas"}', "atlas", "/atlas/uk", False),
        ('{"VOMS:/atlas"}', "atlas", "/atlas/Role=NULL/Capability=NULL", True),
        ('{"VOMS:/atlas"}', "atlas", "/atlas/Role=production", False),
        ('{"VOMS:/at*/Role=*"}', "atlas", "/atlas/uk/Role=production", True),
        ('{"VOMS:/cms", "VOMS:/*ms"}', "atlas", "/cms", False),
        ('{"VO:atlas", "DENY:/atlas/Role=pilot"}', "atlas", "/atlas/Role=pilot", False),
        ('{"VO:atlas", "DENY:/atlas/Role=pilot"}', "atlas", "", True),
        ('{"VO:*", "DENY:VO:atlas"}', "atlas", "/atlas/uk", False),
        ('{"VO:*", "DENY:atlas"}', "atlas", "", False),
        ('{"VO:*", "DENY:VOMS:/atlas"}', "atlas", "", False),
        ('{"VO:*", "DENY:/atlas"}', "cms", "", True),
    ],
)
def test_access_rules(rules, vo, fqan, admitted):
    broker = matcher(ce=f"{RULES} = {rules}" if rules else "")
    job = f'VirtualOrganisation = "{vo}"; VOMS_FQAN = "{fqan}"'
    assert ids(broker, job) == ["ce"] * admitted


def test_the_callers_vo_replaces_the_jobs_everywhere():
    broker = matcher(a=f'{RULES} = {{"VO:atlas"}}', c=f'{RULES} = {{"VO:cms"}}; Likes = "cms"')
    job = 'VirtualOrganisation = "atlas"; Requirements = Likes == VirtualOrganisation'
    assert ids(broker, job, vo="cms") == ["c"]


@pytest.mark.parametrize(
    ("vo", "fqan", "free"),
    [
        ("atlas", "", 1),
        ("atlas", "/atlas/Role=production", 2),
        ("atlas", "/atlas/Role=pilot", None),
        ("atlas", "/atlas/banned", None),
        ("cms", "", 9),
        ("lhcb", "", None),
    ],
)
def test_a_ce_is_listed_once_with_the_jobs_view(vo, fqan, free):
    viewed = f"""Free = 9; {RULES} = {{"VO:atlas", "VO:cms", "DENY:/atlas/banned"}};
        GlueVOViews = {{
            [Free = 7],
            [Free = 1; {RULES} = {{"VO:atlas", "DENY:/atlas/Role=pilot"}}],
            [Free = 2; {RULES} = {{"VOMS:/atlas/Role=production"}}] }}"""
    plain = f'Free = 0; {RULES} = {{"VO:*"}}'
    broker = matcher(before=plain, one=viewed, two=viewed, after=plain)
    ranked = broker.ranked(parse_ad(f'Rank = Free; VOMS_FQAN = "{fqan}"'), vo)
    assert ranked == [("one", free), ("two", free)] * bool(free) + [("before", 0), ("after", 0)]


def test_placeholders_come_last_and_are_chosen_only_when_alone():
    broker = matcher(
        silent="GlueCEStateWaitingJobs = 444444; GlueCEPolicyMaxCPUTime = 9000",
        limitless="GlueCEPolicyMaxCPUTime = 999999999",
        sound="GlueCEPolicyMaxCPUTime = 60",
    )
    job = "Rank = other.GlueCEPolicyMaxCPUTime / 60"
    assert ids(broker, job) == ["sound", "limitless", "silent"]
    assert shares(broker, job) == {"sound": 1}
    assert shares(broker, job, among={"silent", "unknown"}) == {"silent": 1}
    assert set(shares(broker, "Rank = 1")) == {"sound", "limitless"}
    assert ids(broker, "Requirements = GlueCEPolicyMaxCPUTime > 9000") == ["limitless"]


def test_ties_are_broken_uniformly():
    broker = matcher(a="N = 1", b="N = 1.0", c="N = true", worse="N = 0")
    assert shares(broker, "Rank = N") == pytest.approx(dict.fromkeys("abc", 1 / 3), abs=0.03)


def test_fuzzy_rank_follows_upstreams_weights_without_placeholders():
    time = "GlueCEStateEstimatedResponseTime"
    broker = matcher(a="", b=f"{time} = 1", c=f"{time} = 5", silent=f"{time} = 2146660842")
    expected = {"a": 0.5, "b": 0.44, "c": 0.06}
    assert shares(broker, "FuzzyRank = true") == pytest.approx(expected, abs=0.03)
    even = shares(broker, "FuzzyRank = true; fuzzy_factor = 0")
    assert even == pytest.approx(dict.fromkeys("abc", 1 / 3), abs=0.03)


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ("Rank = 1", ""),
        ('VirtualOrganisation = "cms"', "no CE admits the VO cms"),
        ("Requirements = N > 0 && N > 5", "no CE meets N > 5"),
        ("Requirements = N > 1 && N < 2", "no CE meets N < 2 among the 1 that earlier"),
        ("CpuNumber = 2", "no CE meets other.GlueCEInfoTotalCPUs >= 2 (from CpuNumber)"),
        ("Rank = other.Fre", "the Rank other.Fre is undefined"),
    ],
)
def test_why_not_names_what_leaves_no_ce(job, reason):
    said = matcher(a="N = 1", b="N = 2").why_not(parse_ad(job))
    assert said.startswith(reason)
    assert bool(said) == bool(reason)


def test_each_clause_is_judged_alone():
    broker = matcher(a="N = 1", b='N = 2; GlueCEStateStatus = "Closed"')
    clauses = broker.clauses(parse_ad("Requirements = (N > 1 && N < 9) && true"))
    assert [clause.label for clause in clauses[3:]] == ["N > 1", "N < 9", "true"]
    ces = ["".join(broker.resources.ids(clause.rows)) for clause in clauses]
    assert ces == ["ab", "a", "ab", "b", "ab", "ab"]


def test_no_ces_at_all():
    broker, job = matcher(), parse_ad("Requirements = other.N > 1 + 1")
    assert broker.ranked(job) == []
    assert broker.choose(job, random.Random()) is None
    assert broker.why_not(job) == "there is no CE"


@pytest.mark.parametrize(
    "setting",
    ["VirtualOrganisation = atlas", "CpuNumber = 0", 'CpuNumber = "2"', 'FuzzyRank = "yes"'],
)
def test_a_wrong_setting_is_refused_where_it_stands(setting):
    with pytest.raises(BadInput, match=f"job.jdl:2:1: {setting.split()[0]} must be"):
        matcher(a="").ranked(parse_ad(f"Rank = 1;\n{setting}", "job.jdl"))


def test_ids_that_differ_only_in_case_are_each_found_in_a_large_table():
    broker = matcher(a="", between="", A="", **{f"ce{number}": "" for number in range(500)})
    assert broker.ranked(parse_ad("Rank = 0"), among=["a", "A"]) == [("a", 0), ("A", 0)]


def test_a_lone_rule_counts_however_it_is_written():
    broker = matcher(plain=f'{RULES} = "VO:cms"', joined=f'{RULES} = strcat("VO:", "cms")')
    assert ids(broker, vo="cms") == ["plain", "joined"]
