"""HTCondor's notations for a command's arguments and environment."""

from __future__ import annotations

import re

from gridkit.classad.functions import builtin
from gridkit.classad.functions.strings import concatenate
from gridkit.classad.values import ERROR, UNDEFINED, refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.limits import Budget
    from gridkit.classad.values import Value

_SPACES = " \t\n\r"
# A version 1 environment may begin with one of these, to be used in place of the semicolon.
_SEPARATORS = "!#$%&*+,-/:;<>?@^`|~"


def _words(budget: Budget, text: str) -> list[str] | None:
    """Version 2: spaces part words, except in single quotes, within which '' is a quote."""
    budget.spend(len(text) // 2)
    if text.count("'") % 2:
        return None
    return [
        re.sub(r"'((?:[^']|'')*)'", lambda quoted: quoted[1].replace("''", "'"), word)
        for word in re.findall(rf"(?:[^{_SPACES}']|'[^']*')+", text)
    ]


def _quoted(budget: Budget, words: list[str]) -> str:
    budget.spend(sum(map(len, words)) // 2)
    special = rf"[{_SPACES}']+"
    quoted = [re.sub(special, lambda run: _in_quotes(run[0]), word) or "''" for word in words]
    return concatenate(quoted, " ")


def _in_quotes(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@builtin("argsToList", metered=True)
def arguments_to_list(budget: Budget, text: Value, version: Value = 2) -> Value:
    if type(text) is not str or type(version) is not int or version not in (1, 2):
        return ERROR
    if version == 1:
        budget.spend(len(text) // 8)
        return re.findall(rf"[^{_SPACES}]+", text)
    words = _words(budget, text)
    return ERROR if words is None else words


@builtin("listToArgs", metered=True)
def list_to_arguments(budget: Budget, words: Value, version: Value = 2) -> Value:
    if type(words) is not list or type(version) is not int or version not in (1, 2):
        return ERROR
    if any(type(word) is not str for word in words):
        return ERROR
    if version == 2:
        return _quoted(budget, words)
    if re.search(f"[{_SPACES}]", concatenate(words)):
        return ERROR
    return concatenate(words, " ").lstrip(" ")


def _environment(budget: Budget, settings: list[str]) -> Value:
    by_name = {}
    for setting in settings:
        name, equals, _ = setting.partition("=")
        if not (name and equals):
            return ERROR
        by_name[name] = setting
    return _quoted(budget, [by_name[name] for name in sorted(by_name)])


@builtin("envV1ToV2", metered=True)
def environment_to_version_2(budget: Budget, text: Value) -> Value:
    if type(text) is not str:
        return refusal(text)
    budget.spend(len(text) // 2)
    separator = text[0] if text and text[0] in _SEPARATORS else ";"
    settings = [
        setting.lstrip(_SPACES) for setting in text.replace("\n", separator).split(separator)
    ]
    return _environment(budget, [setting for setting in settings if setting])


@builtin("mergeEnvironment", metered=True)
def merge_environments(budget: Budget, *texts: Value) -> Value:
    settings = []
    for text in texts:
        if text is not UNDEFINED:
            words = _words(budget, text) if type(text) is str else None
            if words is None:
                return ERROR
            settings += words
    return _environment(budget, settings)
