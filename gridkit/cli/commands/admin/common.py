"""What gk-admin's subjects share."""

from __future__ import annotations

import argparse
import json
import os
import re

from gridkit.base.errors import printable
from gridkit.cli.arguments import Parser
from gridkit.render.text import table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any, TypeVar

    T = TypeVar("T")


def verb_parsers(subject: str) -> tuple[Parser, dict[str, Parser]]:
    """A parser for `gk-admin SUBJECT add|set|remove|list`. An option not given is absent."""
    parser = Parser(f"gk-admin {subject}")
    verbs = parser.add_subparsers(dest="verb", required=True, prog=parser.prog)
    parsers = {
        verb: verbs.add_parser(verb, argument_default=argparse.SUPPRESS)
        for verb in ("add", "set", "remove", "list")
    }
    parsers["list"].add_argument(
        "--json", action="store_true", default=False, help="one object a line"
    )
    return parser, parsers


def given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if name in options}


def name(text: str) -> str:
    """An argument type for the names that go into paths, and into authorized_keys."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", text, re.ASCII):
        raise ValueError(
            f"{printable(text)!r} cannot be a name; use up to 64 letters, digits, '.', '_' and '-'"
        )
    return text


def program(text: str) -> str:
    """An argument type for an executable file. Gives its absolute path."""
    if not text.isprintable() or not os.path.isfile(text) or not os.access(text, os.X_OK):
        raise ValueError(f"{printable(text)} is not an executable file")
    return os.path.abspath(text)


def or_none(convert: Callable[[str], T]) -> Callable[[str], T | None]:
    """An argument type that also takes the word none."""
    return lambda text: None if text.lower() == "none" else convert(text)


def show(records: Sequence[Mapping[str, object]], *, as_json: bool) -> None:
    if as_json:
        print("".join(f"{json.dumps(record)}\n" for record in records), end="")
    elif records:
        headings = [field.upper().replace("_", "-") for field in records[0]]
        rows = (
            [",".join(v) if isinstance(v, list) else v for v in each.values()] for each in records
        )
        print("\n".join(table(headings, rows)))
