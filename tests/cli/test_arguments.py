"""What a command reads without argparse is what argparse would have read."""

import contextlib
import os
import random

import pytest
from parsers import COMMANDS, main_of, options_of, parsers

from gridkit.cli.arguments import Parser

VALUES = ["1", "1", "3", "2h", "12:30", "a b", "", "-", "--", "-5", "--json=1"]


class Declared(Exception):
    pass


def declared(name, monkeypatch):
    """The command's parser, or one for each of its verbs."""

    def hand_over(parser, _):
        raise Declared(parser)

    found, paths = [], list(parsers(name))
    umask = os.umask(0o022)  # some commands set it
    with monkeypatch.context() as patch:
        patch.setattr(Parser, "parse_plainly", hand_over)
        for path in paths:
            with contextlib.suppress(SystemExit):
                try:
                    main_of(name)([*path, "--help"])
                except Declared as handed:
                    found += handed.args
    os.umask(umask)
    return found


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"gk-admin", "gk-shell"}))
def test_the_plain_reading_is_argparses(name, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_800_000_000.0)
    chance, plain = random.Random(name), 0
    for parser in declared(name, monkeypatch):
        full = parser.full()
        options = options_of(full)
        values = VALUES + [str(each) for action in full._actions for each in action.choices or ()]
        for _ in range(800):
            argv = []
            for _ in range(chance.randrange(4)):
                argv += chance.choices(options, k=chance.randrange(2))
                argv += chance.choices(values, k=chance.choice([0, 1, 1, 2, 3]))
            if read := parser.parse_plainly(argv):
                plain += 1
                assert vars(read) == vars(full.parse_args(argv)), argv
    assert plain > 0
