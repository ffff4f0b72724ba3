"""InputData against a replica catalogue, OutputSE, and gang matching on close storage."""

import itertools
import math
import random
from pathlib import Path

import pytest
from grids import GLUE1, GLUE2, NORTH, WEST, parse_resources

from gridkit.base.errors import BadInput
from gridkit.broker.data.catalogue import read_catalogue
from gridkit.broker.engine.search import Search
from gridkit.broker.match import Matcher
from gridkit.broker.request import MatchRequest
from gridkit.broker.table.resources import Resources
from gridkit.classad import evaluate, parse_ad, parse_expression

CATALOGUE = """# name, then replicas
lfn:/both srm://SE.north.example:8446/srm/managerv2?SFN=/both gsiftp://se.west.example/both
lfn:/north srm://se.north.example/north
lfn:/west 1.dat srm://se.west.example/west1
guid:0F-AB srm://se.west.example/west2
lfn:/far srm://far.example/far
"""


@pytest.fixture
def broker(tmp_path):
    (tmp_path / "replicas").write_text(CATALOGUE)
    catalogue = read_catalogue(str(tmp_path / "replicas"))
    return Matcher(parse_resources(GLUE1 + GLUE2, "grid.ldif"), lambda: catalogue)


def data_job(names, protocol="gsiftp", more=""):
    listed = ", ".join(f'"{name}"' for name in names.split("|"))
    return parse_ad(f'InputData = {{{listed}}}; DataAccessProtocol = "{protocol}"; {more}')


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (data_job("lfn:/both"), [WEST, NORTH]),
        (data_job("lfn:/both|LFN:/north|lfn:/far|lfn:/unknown"), [NORTH]),
        (data_job("lfn:/north|si-lfn:/north|lfn:/west 1.dat|guid:0f-ab"), [WEST]),
        (data_job("lfn:/both|lfn:/north", more="Requirements = GlueCEStateFreeCPUs < 9"), [WEST]),
        (
            data_job("lfn:/both|lfn:/north", more="Rank = other.GlueCEPolicyMaxWallClockTime"),
            [WEST],
        ),
        (data_job("lfn:/both", "FILE"), [NORTH]),
        (data_job("lfn:/both", "rfio"), []),
        (data_job("lfn:/far"), []),
        (parse_ad('OutputSE = "SE.north.example"'), [NORTH]),
        (
            parse_ad("""DataAccessProtocol = {"gsiftp"}; DataRequirements = {
                [InputData = {"lfn:/both"}; DataCatalogType = "DLI"], [InputData = "lfn:/north"]}"""),
            [NORTH],
        ),
    ],
)
def test_only_the_matches_close_to_the_most_inputs_are_ranked(broker, job, expected):
    assert [ce for ce, _ in broker.ranked(job, "atlas")] == expected
    chosen = broker.choose(job, random.Random(0), "atlas")
    assert (chosen and chosen[0]) == next(iter(expected), None)
    assert broker.explain(job, "atlas").of_all()["matches"] == len(expected)


@pytest.mark.parametrize(
    ("job", "advice"),
    [
        (data_job("lfn:/nort"), "the catalogue has no lfn:/nort; did you mean lfn:/north?"),
        (data_job("lfn:/far"), "far.example has a replica, but no CE is close to it"),
        (data_job("lfn:/north", "rfio"), "se.north.example has a replica, but offers gsiftp, file"),
    ],
)
def test_data_that_is_out_of_reach_is_explained(broker, job, advice):
    assert broker.why_not(job, "atlas").endswith(advice)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ('InputData = "lfn:/a"', "InputData needs a DataAccessProtocol"),
        ('InputData = "/a"; DataAccessProtocol = "file"', "must start with lfn: or guid:"),
        ("InputData = {3}", "InputData must be one or more strings"),
        ("DataAccessProtocol = gsiftp", "DataAccessProtocol must be one or more strings"),
        ("InputData = {}; DataRequirements = {}", "cannot be combined"),
        ('DataRequirements = {"lfn:/a"}', "must be a list of ads"),
        ('DataRequirements = {[InputDat = "lfn:/a"]}', "did you mean InputData"),
        ('DataRequirements = {[InputData = "lfn:/a"; DataCatalogType = "X"]}', 'must be "DLI"'),
        ('OutputSE = {"se"}', "OutputSE must be the name of an SE"),
    ],
)
def test_wrong_data_attributes_are_refused_where_they_stand(job, cause):
    with pytest.raises(BadInput, match=f"job.jdl:2:1: .*{cause}"):
        MatchRequest(parse_ad(f"Rank = 1;\n{job}", "job.jdl"), None)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufefflfn:/a b\tsrm://one/a\r\n\r\n  /a b   srm://two/a  # a second copy\r\n",
        '"LFN:/a b","srm://one/a","srm://two/a",,\nlfn:/a b;srm://one/a',
    ],
)
def test_a_catalogue_is_read_as_people_save_it(tmp_path, saved):
    (tmp_path / "replicas").write_bytes(saved.encode())
    catalogue = read_catalogue(str(tmp_path / "replicas"))
    assert catalogue.urls("lfn:/a b") == ["srm://one/a", "srm://two/a"]


def test_a_name_in_the_catalogue_may_hold_a_comma(tmp_path):
    (tmp_path / "replicas").write_text('"/a,b",srm://one/a\n/a,b srm://two/a')
    assert len(read_catalogue(str(tmp_path / "replicas")).urls("lfn:/a,b")) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a srm://se/a", "2:1: expected a name"),
        ("lfn:/a se.example.org", "2:1: expected the name to be followed by a URL"),
        ("lfn:/a,2048,srm://se/a", "2:1: expected only URLs after the name"),
        ('"lfn:/a";"2048";"srm://se/a"', "2:2: expected only URLs after the name"),
        ("lfn:/a guid:0f srm://se/a", "2:1: expected only URLs after the name"),
        ("lfn:/a file:///a", "2:8: expected a replica's URL"),
    ],
)
def test_a_wrong_line_in_the_catalogue_is_pointed_at(tmp_path, line, message):
    (tmp_path / "replicas").write_text(f"# first\n{line}\n")
    with pytest.raises(BadInput, match=f"replicas:{message}"):
        read_catalogue(str(tmp_path / "replicas"))


def test_gk_match_takes_the_catalogue_from_its_option_or_the_site(gk, home):
    Path("grid.ldif").write_text(GLUE1)
    job = 'InputData = "lfn:/north"; DataAccessProtocol = "file"; VirtualOrganisation = "cms"'
    match = ["gk-match", "--resources", "grid.ldif", "-"]
    assert "the site has no replica catalogue" in gk(*match, stdin=job, status=1).stderr
    (home / "replicas").write_text(CATALOGUE)
    assert gk(*match, "--catalogue", home / "replicas", stdin=job).stdout == f"{NORTH}\n"
    (home / "gridkit.conf").write_text("[data]\ncatalogue = replicas\n")
    assert gk(*match, stdin=job).stdout == f"{NORTH}\n"


def test_gang_matching_sees_the_area_of_the_jobs_vo_without_the_plain_evaluator(broker):
    wants = "anyMatch(other.storage.CloseSEs, target.GlueSAStateAvailableSpace > Least)"
    job = parse_ad(f"Least = 1000; Requirements = {wants}")
    assert [ce for ce, _ in broker.ranked(job, "atlas")] == [WEST, NORTH]
    assert broker.search.plan(parse_expression(wants)).hard == 0
    assert broker.ranked(job, "cms") == []
    job["Requirements"] = parse_expression(f'{wants.replace("any", "which")}[0].mount == "/data"')
    assert [ce for ce, _ in broker.ranked(job, "atlas")] == [NORTH]
    assert broker.search.plan(job["Requirements"]).hard == 0


WHICH_MATCH_USES = ["size(@)", "@ isnt undefined", "isError(@)", "@[1].Y", "max(@.X)", "@.Y[0]"]
WHICH_MATCH_USES += ["@[0].N", '@[0]["X"]', "@[other.N - 3].X", "(@ ?: {}).X"]


@pytest.mark.parametrize("seed", range(4))
def test_gang_matching_equals_the_plain_evaluators(seed):
    rng = random.Random(seed)
    cells = ["1", "5", "9", "true", '"a"'] + ["N", "other.Mine"] * (seed == 3)

    def ses():
        fields = (
            [f"{name} = {rng.choice(cells)}" for name in "XYN" if rng.random() < 0.9] for _ in "ab"
        )
        return (
            "{" + ", ".join(f"[{'; '.join(each)}]" for each in fields if rng.random() < 0.7) + "}"
        )

    def storage():
        by_vo = f"[L = By[other.VirtualOrganisation] ?: {ses()}; By = [cms = {ses()}]]"
        return rng.choice(
            [f"S = [L = {ses()}]", f"S = {by_vo}", ""] + ["S = [L = 3]"] * (seed == 2)
        )

    ces = [parse_ad(f'GlueCEUniqueID = "{n}"; N = {n}; {storage()}') for n in range(25)]
    search = Search(Resources.from_ads(ces))
    tests = ["target.X > Mine", "target.X < target.Y", "target.Y", "target.N > 3", "Linked"]
    tests += ['regexp("a", target.X)', "target.X > other.N", "target.X =?= 5 || target.Z", "true"]
    quick = quick_lists = 0
    for test in tests:
        for function, vo in (("anyMatch", "cms"), ("allMatch", "cms"), ("anyMatch", "lhcb")):
            job = parse_ad(f'Mine = 3; Linked = target.X > 4; VirtualOrganisation = "{vo}"')
            expr = parse_expression(f"{function}(other.S.L, {test})")
            search.start_job(job)
            quick += not search.plan(expr).hard
            found = [search.values(expr, 1 << row)[0] for row in range(len(ces))]
            assert found == [evaluate(expr, job, ce) for ce in ces], (function, test)
        for use in WHICH_MATCH_USES:
            expr = parse_expression(use.replace("@", f"whichMatch(other.S.L, {test})"))
            search.start_job(job)
            quick_lists += not search.plan(expr).hard
            found = [search.values(expr, 1 << row)[0] for row in range(len(ces))]
            assert repr(found) == repr([evaluate(expr, job, ce) for ce in ces]), (use, test)
    assert (quick >= 18 and quick_lists >= 36) or seed >= 2


@pytest.mark.parametrize(
    "unusual", ["0", "true", '"a"', "2.5", "-0.5", "{70, 80}", "4611686018427387904", 'real("NaN")']
)
def test_the_best_rank_of_listed_ads_equals_the_plain_evaluators(unusual):
    rng = random.Random(unusual)

    def se():
        value = rng.choice([rng.randint(-30, 30)] * 6 + [unusual, "undefined"])
        return f"[X = {value}; K = {rng.randrange(20)}]"

    lists = (", ".join(se() for _ in range(rng.randrange(4))) for _ in range(60))
    ces = [parse_ad(f'GlueCEUniqueID = "{n}"; N = {n}; L = {{{x}}}') for n, x in enumerate(lists)]
    search = Search(Resources.from_ads(ces))
    uses = ["max(@.X)", "min(@.X)", "sum(@.X)", "avg(@.X)", "@[0].X", "max(@[0].X)"]
    tests = ["true", "false", "target.X < 0", "target.X > 20", "target.K < 2", "target.K > 9"]
    tests += ["isUndefined(target.X)"]
    for use, test, size in itertools.product(uses, tests, (3, 20, 60)):
        rank = parse_expression(use.replace("@", f"whichMatch(other.L, {test})"))
        clause = parse_expression(f"other.N * other.N % 7 != {rng.randrange(4)}")
        job, rows = parse_ad("[]"), sorted(rng.sample(range(60), size))
        values = {row: evaluate(rank, job, ces[row]) for row in rows}
        ranks = {
            row: float(value)
            for row, value in values.items()
            if type(value) in (bool, int, float) and math.isfinite(value)
            if evaluate(clause, job, ces[row])
        }
        top = max(ranks.values(), default=None)
        expected = (top, [row for row in ranks if ranks[row] == top]) if ranks else None
        search.start_job(job)
        pending, left = search.narrow([clause], sum(1 << row for row in rows))
        term = search.plan(rank)
        assert search.best(rank, term, left, pending) == expected, (use, test)
        if unusual in ("0", "true", '"a"', "2.5", "-0.5"):
            assert term.ceiling()
