"""What a workunit script prints: one line for each workunit."""

from __future__ import annotations

import json
import os
import re

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.base.record import Record
from gridkit.base.text import decode
from gridkit.jobs.arguments.command_line import split_words
from gridkit.jobs.template import leaves_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

MAX_LINE = 100_000

_FIELDS = ["app", "args", "inputs", "name"]
_CONTROL = bytes(byte for byte in range(32) if byte not in b"\t\n\r")
_WORDS = r"""[^'"\\]*(?:(?:'[^']*'|"[^"\\]*(?:\\.[^"\\]*)*"|\\.)[^'"\\]*)*"""


class ScriptLine(Record):
    app: str = ""
    args: Sequence[str] = ()
    inputs: Sequence[str] | None = None
    name: str = ""


def check_output(
    output: bytes, count: int, apps: Collection[str], folder: str
) -> tuple[list[str], set[str]]:
    """The lines, if all are sound, and the inputs that they name.

    Words are checked by one pattern here, and split only when their workunit is sent.
    """
    if len(output.translate(None, _CONTROL)) != len(output):
        raise BadInput("it printed control characters")
    text = decode(output, "its output")
    lines = text.removesuffix("\n").split("\n") if text else []
    if len(lines) != count:
        raise BadInput(f"it printed {len(lines):,} lines where {count:,} were asked for")
    if len(text) > MAX_LINE and max(map(len, lines)) > MAX_LINE:
        raise BadInput(f"it printed a line longer than the limit of {MAX_LINE:,} characters")
    named: set[str] = set()
    if any(char in text for char in "'\"\\{"):
        are_words = re.compile(_WORDS).fullmatch
        for number, line in enumerate(lines, 1):
            try:
                if line.lstrip().startswith("{"):
                    named.update(_checked_inputs(read_line(line), apps, folder, named))
                elif not are_words(line):
                    raise BadInput("a quote is not closed")
            except BadInput as error:
                raise BadInput(f"line {number}: {error}: {printable(line[:200])}") from None
    return lines, named


def read_line(line: str) -> ScriptLine:
    if not line.lstrip().startswith("{"):
        return ScriptLine(args=split_words(line))
    try:
        fields = json.loads(line, parse_int=str, parse_float=str)
        for field in fields.keys() - _FIELDS:
            raise BadInput(f"unknown field {field!r}{did_you_mean(field, _FIELDS)}")
        said = ScriptLine(**fields)
        if isinstance(said.args, str):
            said.args = split_words(said.args)
        if not all(type(each) in (list, tuple) for each in (said.args, said.inputs or ())):
            raise TypeError
        if b"\0" in "".join((said.app, said.name, *said.args, *(said.inputs or ()))).encode():
            raise TypeError
    except TypeError:
        raise BadInput("app and name must be strings, and args and inputs lists of them") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not sound JSON ({error})") from None
    if said.inputs:
        said.inputs = list(map(os.path.normpath, said.inputs))
    return said


def _checked_inputs(
    said: ScriptLine, apps: Collection[str], folder: str, known: set[str]
) -> Sequence[str]:
    if said.app and said.app not in apps:
        raise BadInput(f"there is no app {said.app!r}{did_you_mean(said.app, list(apps))}")
    paths = said.inputs or ()
    for path in paths:
        if path not in known and (leaves_folder(path) or not os.path.exists(f"{folder}/{path}")):
            raise BadInput(f"the job's folder has no input {path!r}")
    if len(set(map(os.path.basename, paths))) != len(set(paths)):
        raise BadInput("two inputs have the same base name")
    return paths
