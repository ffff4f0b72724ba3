"""What every command's parser adds to argparse, and the one parser of whole numbers."""

import argparse
import random

import pytest
from parsers import COMMANDS, parsers

from gridkit.base.units import whole_number
from gridkit.cli.arguments import Parser


@pytest.fixture
def parser():
    parser = Parser("gk-example", "An example.")
    parser.add_argument("--count", type=whole_number(1, 9))
    parser.add_argument("--json", action="store_true")
    parser.add_argument("first")
    parser.add_argument("rest", nargs="*")
    return parser


def test_options_may_stand_anywhere_among_the_operands(parser):
    chance = random.Random(1)
    for _ in range(100):
        groups = [["a"], ["-"], ["c"]]
        for option in (["--json"], chance.choice([["--count", "3"], ["--count=3"]])):
            groups.insert(chance.randint(0, len(groups)), option)
        options = parser.parse_args([word for group in groups for word in group])
        assert vars(options) == {"count": 3, "json": True, "first": "a", "rest": ["-", "c"]}


def test_two_dashes_end_the_options(parser):
    options = parser.parse_args(["--", "--json", "-x"])
    assert (options.json, options.first, options.rest) == (False, "--json", ["-x"])


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["a", "--js"], "unrecognized arguments: --js"),
        (["a", "--count", "10"], "'10' is not a whole number from 1 to 9"),
    ],
)
def test_a_mistake_is_named(parser, capsys, argv, cause):
    with pytest.raises(SystemExit, match="2"):
        parser.parse_args(argv)
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("name", COMMANDS)
def test_no_argument_type_loses_its_message_to_argparse(name):
    """argparse replaces the text of a ValueError with "invalid value"."""
    for parser in parsers(name).values():
        for action in parser._actions:
            if action.type and not isinstance(action.type, type):
                try:
                    action.type("no/such value")
                except argparse.ArgumentTypeError as error:
                    assert str(error)


def test_whole_numbers_are_plain_digits_within_their_bounds():
    parse = whole_number(-5, 5)
    assert [parse(text) for text in ("-5", "0", "+5", "05")] == [-5, 0, 5, 5]
    for text in ("-6", "6", "", "-", "1.0", "0_1", "1\n", "\u0663", "9" * 5000):
        with pytest.raises(ValueError, match="is not a whole number from -5 to 5"):
            parse(text)
