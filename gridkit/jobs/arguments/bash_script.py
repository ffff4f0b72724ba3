"""Arguments with shell syntax, rewritten as a bash script that hides no failure.

One pass over the text does four things, and leaves the rest to bash:

- A placeholder becomes a quoted variable, so that no value is read as syntax.
- A command that writes to a pipe is wrapped, so that a closed pipe does not trip pipefail.
- So are the commands in <( ) and >( ), whose failure bash would drop.
- The variables that must be set are listed for the node, or else checked where they are used.
"""

from __future__ import annotations

import re
import shlex

from gridkit.base.errors import printable
from gridkit.bundle.shell_command import ShellNeeds, shell_command
from gridkit.jobs.arguments.bash_commands import CommandReader
from gridkit.jobs.arguments.bash_words import BARE, IN_NAME, KEY, NUMBER, PROGRAM, WORDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.jobs.arguments.bash_words import Part, WordReader
    from gridkit.jobs.placeholders import Placeholders

_ON_SIGNAL = "trap 'exit 1' USR1; "
# Python and xargs answer a closed pipe with an ordinary status, so theirs is excused only if the
# pipe is closed, which read -t 0 tells, and their last words name it. The note keeps those words
# from excusing a second command. A helper that fails outlives a shell that is too near its end
# for the signal, so that the runner sees the status.
_FOR_PIPES = """set -o pipefail
_gridkit_writer() {
  local status=${1-$?} words note='gridkit: a closed pipe is no failure'
  ((status == 0 || status == 141)) && return 0
  ((status < 128)) && [[ -f /dev/fd/2 ]] && read -t 0 -u 1 && words=$(tail -n 3 /dev/fd/2) &&
    [[ ${words##*"$note"} =~ Broken\\ pipe|SIGPIPE|EPIPE|signal\\ 13 ]] || return $status
  echo "$note" >&2
}
_gridkit_helper() {
  local status=$?
  ((status == 143)) || _gridkit_writer $status && return 0
  echo "gridkit: a command in <( ) or >( ) ended with status $status" >&2
  kill -USR1 $$ 2> /dev/null && sleep 0.1
  return $status
}
"""
# What would run a command if bash evaluated it, as it does in a subscript.
_RUNS_COMMANDS = re.compile(r"(?s)\[.*\$|\$[({[]|`|[<>]\(")


class BashScript:
    IS_COMMAND = refuses_some_values = False  # see CommandLine

    def __init__(self, arguments: str, placeholders: Placeholders) -> None:
        """Raises ValueError for a quote or bracket that is not closed."""
        text = "program " + placeholders.fill(arguments, "\0" * len(placeholders.tokens))
        self._read = read = CommandReader(text, placeholders.places_in(arguments))
        read.read_commands(in_parentheses=False)
        read.parts[read.parts.index("program")] = (0, PROGRAM)
        read.parts.insert(0, _FOR_PIPES * read.has_pipes + _ON_SIGNAL * read.has_checks)

    def command(self, program: str, values: Sequence[str], *, split_values: bool) -> list[str]:
        text, needs, words = write_script(self._read, program, values, split_values=split_values)
        return shell_command(text, needs, words)


def write_script(
    read: WordReader, program: str, values: Sequence[str], *, split_values: bool
) -> tuple[str, ShellNeeds, list[str]]:
    """One workunit's script, its needs, and the words that must be its first arguments."""
    words: dict[str, str] = {}  # each one's variable
    needs = ShellNeeds(bash_for=printable(read.bash_only))

    def variable(word: str) -> str:
        return words.setdefault(word, f"_gridkit_{len(words) + 1}")

    def refuse(value: str) -> None:
        needs.fault = f"bash would evaluate {printable(value[:100])!r}, not a whole number"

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
        if form == KEY and not re.search(r"""[][$`'"\\]""", value):
            return f"${{{variable(value)}}}"
        if form in (NUMBER, KEY):
            refuse(value)
            return "0"
        if form == WORDS:
            several = value.split() if split_values else [value]
            return " ".join(BARE.format(variable(word)) for word in several)
        return form.format(variable(value))

    def joined(parts: list[Part]) -> str:
        return "".join(part if isinstance(part, str) else written(*part) for part in parts)

    needs.variables = [*read.needed, *map(joined, read.computed_names)]
    text = joined(read.parts)
    # A value can get there through any variable, also one of the environment.
    for value in filter(_RUNS_COMMANDS.search, values) if read.evaluates else ():
        refuse(value)
    if words:
        bound = " ".join(f"{name}=${{{at}}}" for at, name in enumerate(words.values(), 1))
        text = f"{bound}; shift {len(words)}; {text}"
    return text, needs, list(words)
