import inspect
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridkit.classad import (
    MAX_AD_SIZE,
    Budget,
    ClassAd,
    LimitExceeded,
    evaluate,
    parse_ad,
    parse_ads,
    parse_expression,
    rewrite,
    unparse,
    walk,
)
from gridkit.classad.limits import MAX_NESTING

LONG = f'long = "{"ab" * 300_000}"; '


def chain(first, step, links):
    """An ad whose `x` is `step` applied again and again, with `@` for the link before."""
    steps = [f"a{n + 1} = {step.replace('@', f'a{n}')};" for n in range(links)]
    return f"a0 = {first}; {' '.join(steps)} x = a{links}"


COSTLY = {
    "doubling string": (chain(f'"{"x" * 10_000}"', "strcat(@, @)", 60), "string grows"),
    "doubling work": (chain("1", "@ + @", 60), "steps"),
    "doubling list": (chain("1", "{@, @}", 60), "steps"),
    "long chain": (chain("1", "@", 1000), "levels"),
    "eval of itself": ('s = "eval(s)"; x = eval(s)', "levels"),
    "deep eval": (f'x = eval("{"(" * 1000}")', "levels"),
    "join": (LONG + "x = join(long, 1, 2, 3)", "string grows"),
    "replaceAll": (LONG + 'x = replaceAll("a", long, long)', "string grows"),
    "member": (LONG + f"x = member(long, {{{'1, ' * 100} 1}})", "steps"),
    "one ad many times": (LONG + f"x = string({{{'my, ' * 100} 1}})", "prints longer"),
    "nested repeats": (f'x = regexp("(a+)+$", "{"a" * 40}!")', "steps"),
    "repeats in a row": (f'x = regexp("^a*a*a*a*a*a*a*b", "{"a" * 200}")', "steps"),
    "overlapping choices": (f'x = regexp("{"(a|a)" * 40}b", "{"a" * 40}")', "steps"),
    "quadratic search": (LONG + 'x = regexp("a.*c", long)', "steps"),
    "counted repeats": ('x = regexp("((a{999}){999}){999}|(a|b)*c", "a")', "steps"),
    "long pattern": (LONG + 'x = regexp(long, "")', "longer than"),
    "deep pattern": (f'x = regexp("{"(" * 1000}", "")', "nests deeper"),
}


@pytest.mark.parametrize("name", COSTLY)
def test_costly_evaluations_are_refused_in_any_thread(name):
    text, limit = COSTLY[name]
    with ThreadPoolExecutor() as pool, pytest.raises(LimitExceeded, match=limit):
        pool.submit(parse_ad(text).evaluate, "x").result()


def test_ordinary_searches_of_long_strings_are_not_refused():
    ad = parse_ad(LONG + 'x = regexp(".*needle.*", long) || regexp("^(ab)+$", long)')
    assert ad.evaluate("x") is True


def test_evaluations_can_share_a_budget():
    budget, expr = Budget(100), parse_expression("1 + 2")
    assert evaluate(expr, budget=budget) == 3
    with pytest.raises(LimitExceeded, match="100 steps"):
        for _ in range(100):
            evaluate(expr, budget=budget)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("{", "}"),
        ("[a = ", "]"),
        ("int(", ")"),
        ("!", ""),
        ("1 - (", ")"),
        ("", " + 1"),
        ("", "[0]"),
    ],
)
def test_nesting_works_up_to_the_limit_and_is_refused_beyond(before, after):
    def nested(levels):
        return parse_expression(before * (levels - 1) + "1" + after * (levels - 1))

    tree = nested(MAX_NESTING)
    assert parse_expression(unparse(tree)) == rewrite(tree, lambda node: node) == tree
    assert unparse(evaluate(tree))
    for levels in (MAX_NESTING + 1, 20_000):
        with pytest.raises(LimitExceeded, match=r"<expression>:1:\d+: nested deeper"):
            nested(levels)


def test_long_chains_and_lists_are_flat():
    clauses = " || ".join(f"n == {n} && true" for n in range(5000))
    tree = parse_expression(f"({clauses}) && size({unparse(['x'] * 12_000)}) == 12000")
    assert evaluate(tree, ClassAd({"n": 4999})) is True
    assert parse_expression(unparse(tree)) == tree
    assert len(list(walk(tree))) > 37_000


def test_a_caller_deep_in_the_stack_gets_no_recursion_error():
    ad = parse_ad(chain("1", "@", 200))
    allowed = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        with pytest.raises(LimitExceeded):
            ad.evaluate("x")
    finally:
        sys.setrecursionlimit(allowed)


def test_the_size_limit_is_for_each_ad():
    padded = f"[a = 1{' ' * (MAX_AD_SIZE // 2)}]"
    assert len(list(parse_ads(padded * 3))) == 3
    with pytest.raises(LimitExceeded, match="longer than the limit"):
        parse_ad(padded * 3)
