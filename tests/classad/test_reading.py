import csv
import re

import pytest
from support import REFERENCE

from gridkit.base.errors import SourceError
from gridkit.base.text import read_text
from gridkit.classad import MAX_AD_SIZE, find_ad_end, parse_ad, parse_ads, unparse


@pytest.mark.parametrize(
    "text",
    [
        '[ A = 1; B = {"x", "y"} ]',
        '// one\n[;A = 1;; /* two ] */ B = {"x",\n# three "\n"y"};];\n# four',
        'A = 1; # one\nB = {"x",\n     "y"}',
        'A = 1\nB = {"x", "y"}\n',
        '# one\n  A = 0\n\n// two\nB = {"x", "y"} # three\nA = 1',
    ],
)
def test_dialects(text):
    assert unparse(parse_ad(text)) == '[A = 1; B = {"x", "y"}]'


@pytest.mark.parametrize("separator", [";", "\n"])
def test_strings_stay_whole(separator):
    ad = parse_ad(f"""A = "a;b [c] 'd' #e //f /*g" {separator} B = {{"}},;", "#"}}""")
    assert ad.evaluate("A") == "a;b [c] 'd' #e //f /*g"
    assert ad.evaluate("B") == ["},;", "#"]


def test_the_line_form_has_htcondors_plain_backslashes():
    ad = parse_ad('A = "C:\\temp\\"\nB = "say \\"hi\\" \\d"\nC = [x = 1; y = 2]')
    assert (ad.evaluate("A"), ad.evaluate("B")) == ("C:\\temp\\", 'say "hi" \\d')
    assert ad.evaluate("C").evaluate("y") == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\nA = "x"\n\nB = 2;\n]', "2:8: expected ';' before 'B'"),
        ("A = 1\nB = 2;", "1:6: expected ';' before 'B'"),
        ("A = 1;\nB = 2\nC = 3", "2:6: expected ';' before 'C'"),
        ("[\nA = 1\nB = 2\n]", "2:6: expected ';' before 'B'"),
        ("A = 1 B = 2", "1:7: expected ';' before 'B'"),
        ('A = "x"\n"y"\nB = 2', "2:1: expected an attribute name"),
        ("A = 1\nB = 2\nC 3", "3:3: expected '=' before '3'; in a file without ';'"),
        ('A = {"x"\n     "y"};', "1:9: expected ',' before \"y\""),
        ("A = {1, 2,};", "1:11: expected a value before '}'"),
        ("[A = (1 + 2]", "1:12: expected ')' before ']'"),
        ("[A = 1", "1:7: expected ']' before the end"),
        ("[A = 1] B = 2", "1:9: expected nothing after"),
        ('A = "x;\nB = "y";', "1:5: this string runs past its line"),
        ('A = 1; B = "x\\";', "1:12: this quote is never closed"),
        ("A = 1; /* B", "1:8: this comment is never closed"),
        ("A = \u201cx\u201d;", "1:5: this is a typographic quote"),
        ("A =\u00a01;", "1:4: expected a value before the character U+00A0"),
        ("A = other.B = 1;", "1:13: unexpected '='; to compare, write '=='"),
        ("A = 1.2.3;", "1:5: this is not a number"),
        ("A = -9223372036854775809;", "1:6: this integer does not fit"),
        ('A = "\\0";', "1:5: a string cannot hold a NUL"),
        ("true = 1;", "1:1: expected an attribute name"),
        ("# nothing\n", "1:1: there is no ad here"),
    ],
)
def test_mistakes_are_pointed_at(text, message):
    with pytest.raises(SourceError, match=re.escape(f"job.jdl:{message}")):
        parse_ad(text, "job.jdl")


@pytest.mark.parametrize(
    "text",
    [
        '[A = 1; S = "]["][A = 2; N = [x = {1}[0]]] # ]\n/* [ */ [A = 3 // ]\n];',
        "A = 1\nB = 0\n\n\nA = 2\n# same ad\nB = 0\n \nA = 3\n",
    ],
)
def test_ads_that_follow_one_another(text):
    assert [ad.evaluate("A") for ad in parse_ads(text)] == [1, 2, 3]


def test_a_stream_may_be_empty_or_one_bare_ad():
    assert list(parse_ads(" # nothing\n")) == []
    assert list(parse_ads("A = 1;\n\nB = 2;")) == [parse_ad("[A = 1; B = 2]")]


@pytest.mark.parametrize(("rest", "place"), [("[A = ]", "12:6"), ("[A = 1", "12:7"), ("A", "12:1")])
def test_a_stream_is_lazy_and_keeps_count_of_lines(rest, place):
    ads = parse_ads("[A = 1]\n\n" + rest, "ces", first_line=10)
    assert next(ads).evaluate("A") == 1
    with pytest.raises(SourceError, match=f"ces:{place}: "):
        next(ads)


def test_the_end_of_an_ad_is_found_only_once_it_has_arrived():
    text = '[A = "]\\""; /* ] */ B = [c = {' + '"x", ' * 1500 + "1}]] [more"
    end = text.index(" [more")
    assert find_ad_end(text) == end
    assert not any(find_ad_end(text[:cut]) for cut in (*range(40), end - 1))


@pytest.mark.skipif(not REFERENCE.exists(), reason="no reference folder")
def test_the_corpus_of_real_jdl():
    folder = REFERENCE / "corpus" / "jdl"
    rows = list(csv.DictReader((folder / "SOURCES.tsv").read_text().splitlines(), delimiter="\t"))
    refused = []
    for row in rows:
        try:
            ad = parse_ad(read_text(str(folder / row["file"]), MAX_AD_SIZE), row["file"])
        except SourceError as error:
            assert re.fullmatch(r".+\.jdl:\d+:\d+: .+\n.+\n *\^", str(error))
            refused.append(row["file"])
        else:
            assert parse_ad(unparse(ad)) == ad
    assert refused == [row["file"] for row in rows if row["classad2_parses"] == "no"]
    assert len(refused) == 8
