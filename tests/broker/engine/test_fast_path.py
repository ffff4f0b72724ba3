"""The column-wise matcher must agree with the plain evaluator, whatever it has cached."""

import math
import random
from types import SimpleNamespace

import pytest

from gridkit.broker.engine import planner, terms
from gridkit.broker.engine.search import Search
from gridkit.broker.match import Matcher
from gridkit.broker.table.column import OUTCOMES
from gridkit.broker.table.planes import Planes
from gridkit.broker.table.resources import Resources
from gridkit.broker.table.rowsets import from_rows, to_rows
from gridkit.broker.table.snapshot import load_resources
from gridkit.classad import LimitExceeded, evaluate, parse_ad, parse_ads, parse_expression
from gridkit.classad.operators import BINARY, truth

INTEGERS = ["0", "1", "2", "3", "-1", "-7", "40", "2146660842"]
REALS = ["0.0", "-0.0", "1.0", "2.5", "-0.5", "1e-320"]
STRINGS = ['"a"', '"A"', '"b"', '"ab"', '""', '"é"', '"É"']
LISTS = ['{"a", "B"}', '{"A"}', "{}", '{1, "b", undefined}', "{2, 3}"]
ODDITIES = [
    *("undefined", "error", "true", "false", "9223372036854775807", "9007199254740993"),
    *("1e308", 'real("NaN")', "relTime(5)", "2 * 3", "[Inner = 4]", "splitTime(relTime(9))"),
]
FORMULAS = ["other.Mine + 1", "Mine", "Count * 2", "my.Real", "other.Linked", "Formula", "Sparse"]
NESTED = ["[Inner = 1]", '[Inner = [Deep = "a"]]', "[Inner = Count]", "[Other = 2]", "5"]
ANYTHING = INTEGERS + REALS + STRINGS + LISTS + ODDITIES
COLUMNS = {
    "Count": INTEGERS,
    "Wide": [str(number) for number in range(-300, 300)],
    "Real": REALS,
    "Number": INTEGERS + REALS + ["true"],
    "Flag": ["true", "false"],
    "Word": STRINGS,
    "Tags": LISTS,
    "Mixed": ANYTHING,
    "Formula": FORMULAS + INTEGERS,
    "Nested": NESTED,
    "Sparse": INTEGERS + [None] * 8,
}
NUMERIC_NAMES = ["other.Count", "other.Wide", "other.Real", "Number", "other.Flag", "Mine"]
NAMES = [
    *(f"other.{name}" for name in COLUMNS),
    *COLUMNS,
    *("Mine", "my.Mine", "Linked", "self.Linked", "other.Absent", "my.Count", "target.Word"),
    *("other.Nested.Inner", "Nested.Inner.Deep", "other.Nested.Count", "Own.Inner", "Rank"),
]
FORMS = [
    *(f"({{}} {op} {{}})" for op in BINARY),
    *("({} && {} && {})", "({} || {} || {})", "({} ? {} : {})", "ifThenElse({}, {}, {})"),
    *("(!{})", "(-({}))", "(~{})", "member({}, {})", "regexp({}, {})", "size({})", "{}[{}]"),
    *("strcat({}, {})", "isUndefined({})", "max({{{}, {}}})", "nothing({})", 'eval("Count")'),
    *('member("a", {})', 'member({}, "b")', '({} == "a")', '("ab" < {})', "({} >= 1)", "(1 < {})"),
    *('{}["Seconds"]', "member(other.Word, {})", 'member({{"A", 1, "é"}}, {})'),
]
NUMERIC_FORMS = [
    *(f"({{}} {op} {{}})" for op in ("+", "-", "*", "/", "<", "==", ">=", "&&", "||", "?:")),
    *("({} ? {} : {})", "(-({}))", "({} != 1)", "({} <= 2.5)"),
]


def random_expression(rng, depth, numeric):
    if not depth or rng.random() < 0.15:
        names, constants = (NUMERIC_NAMES, INTEGERS + REALS) if numeric else (NAMES, ANYTHING)
        return f"({rng.choice(names if rng.random() < 0.7 else constants)})"
    form = rng.choice(NUMERIC_FORMS if numeric else FORMS)
    return form.format(*(random_expression(rng, depth - 1, numeric) for _ in range(3)))


def ragged_ces(rng, count):
    text = ""
    for number in range(count):
        cells = {name: rng.choice(pool) for name, pool in COLUMNS.items() if rng.random() < 0.9}
        body = "".join(f"{name} = {cell}; " for name, cell in cells.items() if cell)
        text += f'[GlueCEUniqueID = "ce{number}"; GlueCEStateStatus = "Production"; {body}]\n'
    return text


def random_job(rng, expressions):
    own = {"Mine": INTEGERS + REALS, "Linked": NAMES, "Own": NESTED, "Sparse": STRINGS}
    body = "".join(f"{key} = {rng.choice(own[key])}; " for key in own if rng.random() < 0.7)
    if rng.random() < 0.02:
        body += "other = [Count = 2]; "
    requirements, rank = rng.choice(expressions), rng.choice(expressions)
    # Turned about in these ways, false, undefined and error all show in what matches.
    twist = rng.choice(["{}", "{}", "!{}", "isError({})", "{} is undefined", "true"])
    return parse_ad(f"{body} Requirements = {twist.format(requirements)}; Rank = {rank}")


def shrink_caches(monkeypatch):
    for module in (planner, terms):
        monkeypatch.setattr(module, "CACHE_BYTES", 200_000)


def plainly_ranked(job, ces):
    found = []
    for ce in ces:
        if truth(job.evaluate("Requirements", ce)) is True:
            rank = job.evaluate("Rank", ce)
            if type(rank) in (bool, int, float) and math.isfinite(rank):
                found.append((ce.evaluate("GlueCEUniqueID"), float(rank)))
    return sorted(found, key=lambda pair: -pair[1])


@pytest.mark.parametrize("seed", range(8))
def test_matches_and_ranks_equal_the_plain_evaluators(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    if seed % 4 == 3:
        shrink_caches(monkeypatch)
    path = tmp_path / "ces"
    path.write_text(ragged_ces(rng, 40), encoding="utf-8")
    ces = list(parse_ads(path.read_text(encoding="utf-8")))
    load_resources(str(path))
    matcher = Matcher(load_resources(str(path)) if seed % 2 else Resources.from_ads(ces))
    matched = 0
    for _ in range(8):
        # A few expressions, each used many times, so that their terms become columns on the way.
        pool = [random_expression(rng, rng.randint(1, 3), rng.random() < 0.5) for _ in range(8)]
        for _ in range(40):
            job = random_job(rng, pool)
            expected = plainly_ranked(job, ces)
            assert matcher.ranked(job) == expected, job
            best = [pair for pair in expected if pair[1] == expected[0][1]]
            assert matcher.choose(job, rng) in (best or [None]), job
            matched += bool(expected)
    assert matched > 50


def integer_expression(rng, depth):
    if not depth:
        return rng.choice(["Mine", "other.Count", "other.Wide", "other.Wide", "other.Sparse"])
    forms = ["({} + {})", "({} - {})", "({} * Mine)", "(4100 * {})", "(-{})"] * 3
    form = rng.choice([*forms, "({} * {})", "(90 / ({} - 1))", "(other.Flag + {})"])
    return form.format(*(integer_expression(rng, rng.randrange(depth)) for _ in range(2)))


@pytest.mark.parametrize("seed", range(3))
def test_integers_on_planes_and_trying_the_best_first_equal_the_plain_evaluator(seed, monkeypatch):
    rng, products, times = random.Random(seed), [], Planes.times
    monkeypatch.setattr(Planes, "times", lambda *args: products.append(1) or times(*args))
    ces = list(parse_ads(ragged_ces(rng, 70)))
    matcher = Matcher(Resources.from_ads(ces))
    pool = [integer_expression(rng, rng.randint(1, 3)) for _ in range(12)]
    for _ in range(120):
        left, right, rank = rng.choices(pool, k=3)
        condition = f"{left} {rng.choice(list(OUTCOMES))} {right}"
        twist = rng.choice(["{}", "!({})", "({}) is undefined"])
        mine = rng.choice([0, 1, -1, 64, rng.randint(-5000, 5000)])
        job = parse_ad(f"Mine = {mine}; Requirements = {twist.format(condition)}; Rank = {rank}")
        expected = plainly_ranked(job, ces)
        assert matcher.ranked(job) == expected, job
        ties = []
        chosen = matcher.choose(job, SimpleNamespace(choice=lambda rows: ties.extend(rows) or 0))  # noqa: B023
        best = [pair for pair in expected if pair[1] == expected[0][1]]
        found = [(f"ce{row}", chosen[1]) for row in ties] or ([chosen] if chosen else [])
        assert found == best, job
    assert len(products) > 20


@pytest.mark.parametrize("op", ["<", "<=", "==", "!=", ">=", ">"])
def test_the_index_is_right_when_codes_need_several_bytes(op):
    rng = random.Random(op)
    numbers = [rng.randrange(2000) for _ in range(900)]
    ces = parse_ads("".join(f'[GlueCEUniqueID = "{at}"; N = {n}]' for at, n in enumerate(numbers)))
    column = Resources.from_ads(list(ces)).attribute("n")
    for bound in (-1, min(numbers), numbers[0], 999.5, max(numbers), 2000):
        expected = [row for row, number in enumerate(numbers) if BINARY[op](number, bound)]
        assert to_rows(column.compare(op, bound)[0]) == expected


@pytest.mark.parametrize("count", [0, 1, 6, 7, 500])
def test_row_sets_convert_both_ways(count):
    rows = sorted(random.Random(count).sample(range(700), count))
    assert from_rows(rows, 700) == sum(1 << row for row in rows)
    assert to_rows(from_rows(rows, 700)) == rows


def numbered_ces(count, body=""):
    form = '[GlueCEUniqueID = "ce{0}"; GlueCEStateStatus = "Production"; N = {0}; {1}]'
    text = "".join(form.format(number, body) for number in range(count))
    return Resources.from_ads(list(parse_ads(text)))


@pytest.mark.parametrize(
    "text",
    [
        "other.N * Mine > N + 1 || !(N > 3 ? Mine : 0)",
        "other.Fits",
        "other.Share.Free > my.Own.Least",
        'regexp("1$", other.GlueCEUniqueID) && random(2) < 5',
    ],
)
def test_common_shapes_never_reach_the_plain_evaluator(text):
    search = Search(numbered_ces(5, "Fits = other.Mine < N && Mine > 0; Share = [Free = 3]"))
    search.start_job(parse_ad("Mine = 2; Own = [Least = 1]"))
    assert search.plan(parse_expression(text)).hard == 0


def test_a_job_inside_a_collection_sees_the_ads_around_it():
    node = evaluate(parse_expression("[Least = 2; Node = [Requirements = other.N >= Least]].Node"))
    node["Rank"] = 0
    assert [ce for ce, _ in Matcher(numbered_ces(4)).ranked(node)] == ["ce2", "ce3"]


@pytest.mark.parametrize(
    "rank",
    ["N * Big * Big * Big", "(N * Big * Big + 1) / 3 - Big * Big", "N < 2 ? 1 : 1.0", "7 / N"],
)
def test_edges_of_the_quick_arithmetic(rank):
    resources = numbered_ces(4, "Big = 2146660842")
    matcher, job = Matcher(resources), parse_ad(f"Requirements = true; Rank = {rank}")
    expected = plainly_ranked(job, map(resources.ad, range(4)))
    rng = random.Random(0)
    for _ in range(2):  # before the Rank has become a column, and after
        assert matcher.ranked(job) == expected
        chosen = {matcher.choose(job, rng) for _ in range(50)}
        assert chosen == {pair for pair in expected if pair[1] == expected[0][1]}


def test_chance_is_never_cached():
    matcher, job = Matcher(numbered_ces(20)), parse_ad("Rank = random(1000000) + N")
    assert len({matcher.choose(job, random.Random(0)) for _ in range(30)}) > 20


def chain(first, step, length):
    steps = "".join(f"a{n + 1} = {step.replace('@', f'a{n}')}; " for n in range(length))
    return f"a0 = {first}; {steps} Last = a{length}; "


@pytest.mark.parametrize(
    "body",
    [
        chain('"xx"', "strcat(@, @)", 40),
        chain("other.GlueCEUniqueID", "strcat(@, @)", 40),
        chain("other.N", "@ + @", 60),
        chain("other.N > 0", "@ && @", 60),
        chain("other.N", "@", 400),
    ],
    ids=["constant string", "string", "sum", "logic", "depth"],
)
def test_limits_hold_but_only_where_evaluation_goes(body):
    matcher = Matcher(numbered_ces(3))
    with pytest.raises(LimitExceeded):
        matcher.ranked(parse_ad(body + "Requirements = Last isnt 0; Rank = 1"))
    guarded = parse_ad(body + "Requirements = other.N >= 0 || Last isnt 0; Rank = 1")
    assert len(matcher.ranked(guarded)) == 3


def test_work_that_is_allowed_for_one_ce_is_not_allowed_for_each():
    job = parse_ad(chain("other.N + random(1)", "@ + @", 16) + "Rank = Last")
    with pytest.raises(LimitExceeded):
        Matcher(numbered_ces(300)).ranked(job)


def test_caches_stay_bounded_and_keep_what_was_dear(monkeypatch):
    shrink_caches(monkeypatch)
    search = Search(numbered_ces(50))
    dear = parse_expression('regexp("7", other.GlueCEUniqueID)')
    first = search.plan(dear)
    for number in range(1000):
        search.start_job(parse_ad("[]"))
        rows = search.passing([dear, parse_expression(f"other.N < {number}")], 2**50 - 1)
        assert to_rows(rows) == [row for row in (7, 17, 27, 37, 47) if row < number]
        assert len(search._planner._made) < 200
    assert search.plan(dear) is first


def test_names_that_no_listed_ad_has_take_no_room():
    ces = parse_ads('[GlueCEUniqueID = "ce"; Disks = {[Size = 1], [Size = 2]}]')
    search = Search(Resources.from_ads(ces))
    for name, expected in [("Size", 1), ("Invented", 0)]:
        clause = parse_expression(f"whichMatch(other.Disks, target.Size > 1)[0].{name} == 2")
        assert search.passing([clause], 1) == expected
    (table,) = search._planner._gangs._tables.values()
    assert [*table._fields] == ["size"]
