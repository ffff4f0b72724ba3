"""Functions that take a regular expression."""

from __future__ import annotations

import re

from gridkit.classad.functions import builtin
from gridkit.classad.functions.stringlists import SEPARATORS, items_of
from gridkit.classad.limits import check_string_size
from gridkit.classad.regex import as_subject, compile_pattern, from_subject
from gridkit.classad.values import ERROR, UNDEFINED, refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.limits import Budget
    from gridkit.classad.regex import Pattern
    from gridkit.classad.values import Value


def _found(pattern: Pattern, text: str, budget: Budget) -> bool:
    return pattern.search(as_subject(text), 0, budget) is not None


@builtin("regexp", metered=True)
def regexp(budget: Budget, pattern: Value, text: Value, options: Value = "") -> Value:
    if not (type(pattern) is type(text) is type(options) is str):
        return refusal(pattern, text, options)
    compiled = compile_pattern(pattern, options, budget)
    return _found(compiled, text, budget) if compiled else ERROR


@builtin("regexpMember", metered=True)
def regexp_member(budget: Budget, pattern: Value, items: Value, options: Value = "") -> Value:
    if not (type(pattern) is type(options) is str and type(items) is list):
        return refusal(pattern, items, options)
    compiled = compile_pattern(pattern, options, budget)
    for item in items:
        if type(item) is str:
            if compiled and _found(compiled, item, budget):
                return True
        elif item is not UNDEFINED:
            return ERROR
    return UNDEFINED if UNDEFINED in items else False


@builtin("stringList_regexpMember", metered=True)
def string_list_regexp_member(
    budget: Budget, pattern: Value, text: Value, separators: Value = SEPARATORS, options: Value = ""
) -> Value:
    if not (type(pattern) is type(text) is type(separators) is type(options) is str):
        return ERROR
    compiled = compile_pattern(pattern, options.lower(), budget)
    if compiled is None:
        return ERROR
    items = items_of(budget, text, separators)
    return any(_found(compiled, item, budget) for item in items) if items else UNDEFINED


def _add_substitution(name: str, implied: str) -> None:
    @builtin(name, metered=True)
    def substitute(
        budget: Budget, pattern: Value, text: Value, template: Value, options: Value = ""
    ) -> Value:
        if not (type(pattern) is type(text) is type(template) is type(options) is str):
            return refusal(pattern, text, template, options)
        compiled = compile_pattern(pattern, options, budget, places=True)
        if compiled is None:
            return ERROR
        pieces = re.split(r"\\([0-9])", as_subject(template))
        return _substituted(compiled, as_subject(text), pieces, options + implied, budget)


_add_substitution("regexps", "")
_add_substitution("replace", "f")
_add_substitution("replaceAll", "fg")


def _substituted(
    pattern: Pattern, subject: str, template: list[str], options: str, budget: Budget
) -> Value:
    """`template` is text and group numbers in turn. Option f keeps the rest; g repeats."""
    keep_rest, repeat = "f" in options, "g" in options
    output = []
    size = at = 0
    after_empty = False
    while True:
        marks = (pattern.match_something if after_empty else pattern.search)(subject, at, budget)
        if marks is None and after_empty:
            if at == len(subject):
                return ERROR  # HTCondor steps past the end here
            output.append(subject[at])
            at, after_empty = at + 1, False
            continue
        if marks is None:
            break
        if keep_rest:
            output.append(subject[at : marks[0]])
        budget.spend(len(template))
        for index, piece in enumerate(template):
            if index % 2:
                places = marks[2 * int(piece) :]
                if max(places, default=-1) < 0:
                    return ERROR
                piece = subject[places[0] : places[1]]
            size += len(piece)
            check_string_size(size)
            output.append(piece)
        at, after_empty = marks[1], after_empty or marks[0] == marks[1]
        if not repeat:
            break
    if keep_rest:
        output.append(subject[at:])
    check_string_size(sum(map(len, output)))
    return from_subject("".join(output))
