"""An ad that is put together from cached pieces must equal the one that is parsed whole."""

import random

import pytest

from gridkit.base.errors import SourceError
from gridkit.classad import parse_ad, parse_ads
from gridkit.classad.phrases import known_entries

VALUES = [
    *("a", "7", "0", "007", "- 5", "a > 12", "a > - 3", "a + b * 4", "!a", "a ?: 3", "a || b"),
    *(
        '"x"',
        '"x; y = 1"',
        '"a && b"',
        '"x" "y"',
        '{"p;", "q"}',
        "(a && b)",
        "a ? b : 2",
        "f(a; 1)",
    ),
    *(
        "[b = 1; c = 2]",
        "a[0]",
        '"\\n"',
        '"a\\"',
        "٣",
        "²",
        "a is 1",
        "a < 99999999999999999999",
        "(" * 80 + "1" + ")" * 80,
    ),
]
SLIPS = [*";&=?!\"'\n[]() 1", "&&", "//", "# a = 1;", "/*", "*/", "/* ; && = */", "// c\n", "\\"]


def random_body(rng):
    names = rng.choices(["A", "a", "b", "'c=d'", "'e;'"], [9, 9, 9, 1, 1], k=rng.randint(0, 3))
    values = (" && ".join(rng.choices(VALUES, k=rng.choice([1, 1, 2, 3]))) for _ in names)
    body = "; ".join(map("{} = {}".format, names, values))
    for _ in range(rng.choice([0, 0, 1, 2])):
        at = rng.randint(0, len(body))
        body = body[:at] + rng.choice(SLIPS) + body[at:]
    return body


@pytest.mark.parametrize("seed", range(2))
def test_pieces_give_what_the_whole_gives(seed):
    rng, pieced = random.Random(seed), 0
    for _ in range(2000):
        body = random_body(rng)
        if "]" not in body and (entries := known_entries(body)) is not None:
            assert list(entries.items()) == list(parse_ad(f"[{body}]").entries.items()), body
            pieced += 1
    assert pieced > 400


def test_ads_that_share_their_text_do_not_share_changes():
    first, second = parse_ads("[a = 1][a = 1]")
    first["a"] = 2
    assert second.evaluate("a") == 1


def test_a_mistake_after_cached_pieces_has_its_place():
    with pytest.raises(SourceError) as raised:
        list(parse_ads("[a = 1; b = 2]\n[a = 1; b = 2 && ]"))
    assert (raised.value.line, raised.value.column) == (2, 18)
