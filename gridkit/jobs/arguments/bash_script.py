"""Arguments with shell syntax, rewritten as a bash script that hides no failure.

One pass over the text does three things, and leaves the rest to bash:

- A placeholder becomes a quoted variable, so that no value is read as syntax.
- A command that writes to a pipe is wrapped, so that under pipefail SIGPIPE is no failure.
- The variables that must be set are listed for the node, or else checked where they are used.
"""

from __future__ import annotations

import re
import shlex

from gridkit.base.errors import printable
from gridkit.bundle.shell_command import ShellNeeds, shell_command
from gridkit.jobs.arguments.bash_commands import CommandReader
from gridkit.jobs.arguments.bash_words import BARE, IN_NAME, NUMBER, PROGRAM, WORDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.jobs.arguments.bash_words import Part
    from gridkit.jobs.placeholders import Placeholders

_ON_SIGNAL = "trap 'exit 1' USR1; "


class BashScript:
    def __init__(self, arguments: str, placeholders: Placeholders) -> None:
        """Raises ValueError for a quote or bracket that is not closed."""
        text = "program " + placeholders.fill(arguments, "\0" * len(placeholders.tokens))
        self._read = read = CommandReader(text, placeholders.places_in(arguments))
        read.read_commands(in_parentheses=False)
        read.parts[read.parts.index("program")] = (0, PROGRAM)
        read.parts.insert(0, "set -o pipefail; " * read.has_pipes + _ON_SIGNAL * read.has_checks)

    def command(self, program: str, values: Sequence[str], *, split_values: bool) -> list[str]:
        words: dict[str, str] = {}  # each one's variable
        needs = ShellNeeds(bash_for=printable(self._read.bash_only))

        def variable(word: str) -> str:
            return words.setdefault(word, f"_gridkit_{len(words) + 1}")

        def written(place: int, form: str) -> str:
            if form == PROGRAM:
                return shlex.quote(program)
            value = values[place]
            if form == NUMBER and re.fullmatch(r"[-+]?[0-9]+", value):
                return value
            if form == IN_NAME:
                if re.fullmatch(r"\w*", value, re.ASCII):
                    return value
                needs.fault = f"{printable(value[:100])!r} cannot be part of a variable's name"
                return "_"
            # Arithmetic runs the commands in a subscript, by whatever way the text gets there.
            if form == NUMBER or (self._read.has_arithmetic and re.search(r"(?s)\[.*[$`]", value)):
                needs.fault = f"bash would evaluate {printable(value[:100])!r}, not a whole number"
                return "0"
            if form == WORDS:
                several = value.split() if split_values else [value]
                return " ".join(BARE.format(variable(word)) for word in several)
            return form.format(variable(value))

        def joined(parts: list[Part]) -> str:
            return "".join(part if isinstance(part, str) else written(*part) for part in parts)

        needs.variables = [*self._read.needed, *map(joined, self._read.computed_names)]
        text = joined(self._read.parts)
        if words:
            bound = " ".join(f"{name}=${{{at}}}" for at, name in enumerate(words.values(), 1))
            text = f"{bound}; set --; {text}"
        return shell_command(text, needs, list(words))
