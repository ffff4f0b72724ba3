import copy
import math

import pytest

from gridkit.classad import (
    ERROR,
    UNDEFINED,
    AbsTime,
    ClassAd,
    RelTime,
    evaluate,
    parse_ad,
    parse_expression,
    rewrite,
    unparse,
    walk,
)
from gridkit.classad.tree import Literal, Reference


def test_names_ignore_case_and_keep_spelling_and_order():
    ad = ClassAd({"Zed": 1, "Alpha": 2})
    twin = ad.copy()
    ad["ZED"] = parse_expression("alpha + other.N")
    assert list(ad) == ["ZED", "Alpha"]
    assert ad.evaluate("zed", ClassAd({"n": 5})) == 7
    del ad["alpha"]
    assert "Alpha" not in ad
    assert ad.evaluate("Alpha") is UNDEFINED
    assert twin == parse_ad("alpha = 2; zed = 1") != ad


@pytest.mark.parametrize(
    "value",
    [
        *(True, -(2**63), 0.1, -0.0, 1e100, math.inf, -math.inf, math.nan, UNDEFINED, ERROR),
        *('a"b\\c\n\x1b\u2028é\udcff', [], ["a"], [1, [2.0, "x"]], ClassAd({"a b": 1, "is": 2})),
        *(AbsTime(0, 3600), AbsTime(5, 1), AbsTime(2**62), RelTime(-0.25)),
    ],
    ids=ascii,
)
def test_python_values_come_back_from_an_ad_and_from_its_text(value):
    ad = ClassAd({"x": value})
    assert unparse(ad).isprintable()
    assert repr(ad.evaluate("x")) == repr(parse_ad(unparse(ad)).evaluate("x")) == repr(value)
    assert repr(evaluate(parse_expression(unparse(value)))) == repr(value)


def test_what_the_language_cannot_hold_is_refused():
    with pytest.raises(TypeError):
        ClassAd({"x": None})
    with pytest.raises(OverflowError):
        ClassAd({"x": 2**63})


@pytest.mark.parametrize("text", ["[ In = [b = 1];\n  B = 2 ]", "In = [b = 1]\n  B = 2\n"])
def test_an_attribute_can_be_pointed_at(text):
    ad = parse_ad(text, "job.jdl").copy()
    assert ad.offset("b") == text.index("B")
    assert str(ad.error_at("b", "too small")).startswith("job.jdl:2:3: too small\n")
    assert str(ad.error_at("absent", "needed")) == "needed"


def test_trees_can_key_a_cache():
    texts = ["x == 1", "x == 1.0", "x == true", 'x == "1"', 'x == "x"', "x == x", "x == {}"]
    assert len({parse_expression(text) for text in texts * 2}) == len(texts)
    tree = parse_expression("f(undefined, {1}, [a = b.c])")
    assert copy.deepcopy(tree) == tree


def test_numbers_keep_their_spelling():
    items = parse_expression("{001, -2K, 1.50}").items
    assert [item.spelling for item in items] == ["001", "-2K", "1.50"]


def test_walking_and_rewriting_reach_every_leaf():
    def shout(node):
        is_string = type(node) is Literal and type(node.value) is str
        return Literal(node.value.upper()) if is_string else node

    text = 'a ? f({"x", "y"}, !b) : [k = c.d["z"] + 1 || e]'
    tree = parse_expression(text)
    assert [node.name for node in walk(tree) if type(node) is Reference] == list("abce")
    assert unparse(rewrite(tree, shout)) == text.translate(str.maketrans("xyz", "XYZ"))
