"""The argument parser of every command and subcommand, as --help would show it."""

import argparse
import contextlib
import functools
import io
import os
import runpy
import sys
from unittest import mock

from support import ROOT

from gridkit.cli import arguments, entry

COMMANDS = sorted(path.name for path in (ROOT / "bin").iterdir() if path.is_file())


class _HelpAsked(BaseException):
    pass


def _hand_over(parser):
    raise _HelpAsked(parser)


def main_of(name):
    mains = []
    with (
        mock.patch.object(entry, "run", mains.append),
        mock.patch.object(sys, "path", list(sys.path)),
    ):
        runpy.run_path(str(ROOT / "bin" / name))
    return mains[0]


@functools.cache
def parsers(name):
    """By the verbs that lead to each. gk-shell has none."""
    main, found, pending = main_of(name), {}, [()]
    umask = os.umask(0o022)  # some commands set it
    with (
        mock.patch.object(arguments.Parser, "print_help", _hand_over),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for path in pending:
            try:
                main([*path, "--help"])
            except _HelpAsked as asked:
                (found[path],) = asked.args
                pending += [(*path, verb) for verb in verbs_of(found[path])]
    os.umask(umask)
    return found


def verbs_of(parser):
    choices = (each for each in parser._actions if isinstance(each, argparse._SubParsersAction))
    return [verb for each in choices for verb in each.choices]


def options_of(parser):
    return [option for action in parser._actions for option in action.option_strings]
