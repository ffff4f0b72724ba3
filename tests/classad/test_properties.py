"""Seeded random tests."""

import random
import re

from gridkit.base.errors import BadInput
from gridkit.classad import Budget, evaluate, parse_ad, parse_ads, parse_expression, unparse
from gridkit.classad.functions import FUNCTION_NAMES, find_function
from gridkit.classad.jsontext import to_json
from gridkit.classad.operators import BINARY, UNARY
from gridkit.classad.regex.backtracking import Backtracker
from gridkit.classad.regex.syntax import Syntax

AD = parse_ad('n = 3; s = "a,B 1"; sub = [x = n; y = sub]; loop = loop + 1')
LEAVES = [
    *("0", "1", "-1", "64", "007", "2K", "-0.0", ".5", "1e308", "9223372036854775807"),
    *("-9223372036854775808", 'real("inf")', 'real("nan")', "true", "undefined", "error"),
    *('""', '"a"', '"1.5"', '"é\\377"', '"(a)|"', '"\\\\1"', '"%Y"', '"<"', '"\'"', '"2020-01"'),
    *("n", "s", "sub", "loop", "other", "'a b'", "{}", '{"a"}', "{1, 2.5}", "{sub}"),
    *("absTime(0)", "absTime(1e18, 1e18)", "relTime(90)", 'relTime(real("inf"))'),
]


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(LEAVES)
    a, b, c = (f"({random_expression(rng, depth - 1)})" for _ in range(3))
    return rng.choice(
        [
            *(f"{a} {rng.choice(list(BINARY))} {b}" for _ in range(5)),
            f"{rng.choice(list(UNARY))}{a}",
            f"{rng.choice(FUNCTION_NAMES)}({a}, {b})",
            *(f"{a} ? {b} : {c}", f"{a}.x", f"{a}[{b}]", f"{{{a}, {b}}}", f"[x = {a}; 'is' = {b}]"),
        ]
    )


def test_printing_then_parsing_gives_the_same_tree():
    rng = random.Random(1)
    for _ in range(2000):
        tree = parse_expression(random_expression(rng, 3))
        assert parse_expression(unparse(tree)) == tree
        assert unparse(evaluate(tree, AD, AD.copy())).isprintable()


def test_every_function_gives_a_value_for_any_arguments():
    rng = random.Random(2)
    for name in FUNCTION_NAMES:
        counts = [count for count in range(5) if find_function(name.lower()).takes(count)]
        for _ in range(150):
            text = f"{name}({', '.join(rng.choices(LEAVES, k=rng.choice(counts)))})"
            value = evaluate(parse_expression(text), AD)
            assert parse_expression(unparse(value)), text
            if "sub" not in text:  # which holds itself
                assert to_json(value, AD, None, Budget())


def test_garbage_is_refused_or_parsed_but_never_crashes():
    rng = random.Random(3)
    pieces = [*"[]{}()=;,.?:\"'\\#/*-!\n \0é\u201c", "a", "a = ", "\na = ", "1", "1e", "is", '"s"']
    accepted = 0
    for _ in range(15_000):
        text = rng.choice(["", "[a = ", "a = 1\nb = "]) + "".join(
            rng.choices(pieces, k=rng.randint(0, 6))
        )
        for parse in (lambda text: [parse_ad(text)], lambda text: list(parse_ads(text))):
            try:
                ads = parse(text)
            except BadInput as error:
                assert re.match(r"<ads?>:\d+:\d+: ", str(error))
            else:
                accepted += len(ads)
                assert all(parse_ad(unparse(ad)) == ad for ad in ads)
    assert accepted > 100


def random_pattern(rng, depth):
    def piece():
        if depth and rng.random() < 0.4:
            atom = f"({random_pattern(rng, depth - 1)}|{random_pattern(rng, depth - 1)})"
        else:
            atom = rng.choice(["a", "b", ".", "[^a]", r"\w"])
        return atom + rng.choice(["", "", "*", "+", "?", "{1,2}", "*?", "+?"])

    return rng.choice(["a", "b", "."]) + "".join(piece() for _ in range(rng.randint(0, 2)))


def test_the_counting_matcher_agrees_with_re():
    rng = random.Random(4)
    for _ in range(400):
        pattern = random_pattern(rng, 2)
        syntax = Syntax(pattern, "")
        program = Backtracker(syntax, syntax.tree, Budget())
        for _ in range(5):
            subject = "".join(rng.choices("aab-", k=6))
            match, marks = re.match(pattern, subject), program.match(subject, 0, 0, Budget())
            assert (marks and marks[:2]) == (match and match.span()), (pattern, subject)
