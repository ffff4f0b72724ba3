"""The expansion of variables in a task's environment and outputs.

$$  ${}}                   a dollar sign, and a closing brace
${NAME?}                   its value; it must be set
$NAME  ${NAME}             its value, or nothing
${NAME:-text}  :+  -  +    as in a shell
"""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

MAX_VARIABLE = (128 << 10) - 1  # bytes of NAME=value; Linux starts no program with more
MAX_ENVIRONMENT = 2 << 20
LITERAL_BRACE = "${}}"

_TOKEN = r"(?a)\$\$|\$\{\}\}|\}|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(\??\}|:?[-+])"


class BadVariable(Exception):
    """A variable cannot be expanded. The workunit fails, with this message as its cause."""


def unset(name: str) -> BadVariable:
    if name.isdigit():
        return BadVariable(f"${name} is not set; put it in single quotes if it is for the program")
    return BadVariable(
        f"${name} is not set where the workunit runs; pass it on with GetEnv or --env, "
        f"or allow that with ${{{name}:-}}"
    )


def assign(assignments: Iterable[str], variables: dict[str, str]) -> None:
    """Set each NAME=value in `variables`, in order."""
    total = 0
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        variables[name] = expand(value, variables, name)
        size = len(os.fsencode(f"{name}={variables[name]}"))
        total += size
        if size > MAX_VARIABLE:
            raise _too_long(name)
        if total > MAX_ENVIRONMENT:
            raise BadVariable(
                f"the values add up to more than the limit of {MAX_ENVIRONMENT:,} bytes"
            )


def expand(text: str, variables: Mapping[str, str], what: str = "an output's name") -> str:
    if "$" not in text:
        return text
    parts: list[str] = []
    kept = [True]  # for the whole text, and for the text of each ${NAME:- that is open
    size = at = 0
    for found in re.finditer(_TOKEN, text):
        token, name, operator = found[0], found[1] or found[2], found[3] or "}"
        is_kept, value = kept[-1], variables.get(name) if name else None
        if token == "}" and len(kept) > 1:
            kept.pop()
        elif not name:
            value = token[-1]
        elif operator == "?}" and value is None and is_kept:
            raise unset(name)
        elif not operator.endswith("}"):
            is_set = bool(value) if operator[0] == ":" else value is not None
            kept.append(is_kept and is_set == operator.endswith("+"))
            value = value if operator.endswith("-") else ""
        if is_kept:
            parts += text[at : found.start()], value or ""
            size += len(value or "")
            if size > MAX_VARIABLE:
                raise _too_long(what)
        at = found.end()
    return "".join(parts) + text[at:]


def insisting(text: str) -> str:
    """The text, with each $NAME and ${NAME} written as one that must be set."""

    def required(found: re.Match[str]) -> str:
        name = found[1] or (found[3] == "}" and found[2])
        return f"${{{name}?}}" if name else found[0]

    return re.sub(_TOKEN, required, text) if "$" in text else text


def names_in(text: str) -> list[str]:
    """The variables that a text uses. Raises ValueError if it has any other ${."""
    names: list[str] = []
    depth = 0
    for found in re.finditer(_TOKEN, text):
        names += filter(None, found.group(1, 2))
        depth = max(0, depth + found[0].endswith(("-", "+")) - (found[0] == "}"))
    if depth or "${" in re.sub(_TOKEN, " ", text):
        raise ValueError
    return names


def _too_long(what: str) -> BadVariable:
    return BadVariable(f"{what} grows past the limit of {MAX_VARIABLE:,} bytes")
