"""gk-classad: evaluate ClassAd expressions."""

from __future__ import annotations

import sys

from gridkit.base.errors import EXIT_OK, BadInput, SourceError
from gridkit.base.text import STDIN_NAME, decode, display_name, read_text
from gridkit.classad import (
    MAX_AD_SIZE,
    Budget,
    ClassAd,
    LimitExceeded,
    evaluate,
    parse_ad,
    parse_expression,
    unparse,
)
from gridkit.cli.arguments import Parser

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def main(argv: list[str]) -> int:
    parser = Parser("gk-classad", "Evaluate ClassAd expressions, and print one value a line.")
    parser.add_argument("--ad", metavar="FILE", help="the ad or JDL file to evaluate them in")
    parser.add_argument("--other", metavar="FILE", help="the ad that `other` and `target` mean")
    parser.add_argument("--json", action="store_true", help="print each value as JSON")
    parser.add_argument(
        "expressions", metavar="EXPR", nargs="+", help="an expression, or - to read one a line"
    )
    options = parser.parse_args(_expressions_last(argv))
    if [options.ad, options.other, *options.expressions].count("-") > 1:
        raise BadInput("standard input (-) can be read only once")

    my, other = _read_ad(options.ad), _read_ad(options.other)
    for text, filename, line in _sources(options.expressions):
        expr = parse_expression(text, filename, line)
        budget = Budget()
        try:
            value = evaluate(expr, my, other, budget)
            if options.json:
                from gridkit.classad.jsontext import to_json

                print(to_json(value, my, other, budget))
            else:
                print(unparse(value))
        except LimitExceeded as error:
            raise LimitExceeded(f"{filename}:{line}:1: {error}") from None
    return EXIT_OK


def _expressions_last(argv: list[str]) -> list[str]:
    """Puts the expressions after `--`, or argparse would take `-other.Load` for an option."""
    options: list[str] = []
    expressions: list[str] = []
    words = iter(argv)
    for word in words:
        if word == "--":
            expressions += words
        elif word in ("--ad", "--other"):
            value = next(words, None)
            options.append(word if value is None else f"{word}={value}")
        elif word == "-h" or (word.startswith("--") and word[2].isalpha()):
            options.append(word)
        else:
            expressions.append(word)
    return [*options, "--", *expressions]


def _read_ad(path: str | None) -> ClassAd | None:
    return None if path is None else parse_ad(read_text(path, MAX_AD_SIZE), display_name(path))


def _sources(arguments: list[str]) -> Iterator[tuple[str, str, int]]:
    """Each expression's text, with the file name and line that messages give for it."""
    for number, argument in enumerate(arguments, 1):
        if argument != "-":
            yield argument, f"<argument {number}>", 1
            continue
        lines = iter(lambda: sys.stdin.buffer.readline(MAX_AD_SIZE + 1), b"")
        for line, data in enumerate(lines, 1):
            if len(data) > MAX_AD_SIZE:
                raise LimitExceeded(
                    f"{STDIN_NAME}:{line}:1: longer than the limit of {MAX_AD_SIZE:,} bytes"
                )
            try:
                text = decode(data, STDIN_NAME)
            except SourceError as error:
                raise BadInput(f"{STDIN_NAME}:{line}:{error.column}: {error.cause}") from None
            if text.strip():
                yield text, STDIN_NAME, line
                sys.stdout.flush()  # the writer may be waiting for this answer
