"""The script of a Command's own `sh -c`. Its placeholders become quoted variables.

Nothing else changes: its own shell runs it, with no pipefail and no check of its variables.
"""

from __future__ import annotations

import re

from gridkit.base.errors import BadInput
from gridkit.jobs.arguments.bash_commands import CommandReader
from gridkit.jobs.arguments.bash_script import write_script
from gridkit.jobs.arguments.bash_words import BARE, IN_DOUBLE, IN_NAME, NUMBER
from gridkit.jobs.arguments.shells import SHELL, shell_that_reads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.jobs.placeholders import Placeholders

_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#.*)?")
_BLANK_LINES = re.compile(r"(?:[ \t\n]|\\\n|#.*)*")
_MAY_HOLD_A_VALUE = re.compile(r"\0|\$[\w{@*]").search
_FEEDS_A_SHELL = re.compile(
    rf"(?<!\|)\|\s*(?:\S*/)?({SHELL})(?: +-\w+)* *(?:$|[\n;&|)<>])|\b({SHELL})(?: +-\w+)* *<<"
).search


class OwnScript:
    def __init__(self, script: str, placeholders: Placeholders) -> None:
        """Raises ValueError for a script that cannot be read."""
        text = placeholders.fill(script, "\0" * len(placeholders.tokens))
        self._read = read = _Reader(text, placeholders.places_in(script))
        read.read_commands(in_parentheses=False)
        fed = _FEEDS_A_SHELL(text)
        # The command in the script that would have a shell read a value after all.
        self.read_again_by = read.read_again_by or (fed[1] or fed[2] if fed else "")
        forms = {part[1] for part in read.parts if not isinstance(part, str)}
        self.is_picky = read.evaluates or IN_NAME in forms or NUMBER in forms

    def written(self, values: Sequence[str]) -> tuple[str, list[str]]:
        """One workunit's script, and the words that must come first after its $0."""
        text, needs, words = write_script(self._read, "", values, split_values=False)
        if needs.fault:
            raise BadInput(needs.fault)
        return text, words


class _Reader(CommandReader):
    """It also knows what Arguments cannot have: several lines, and here-documents."""

    def __init__(self, text: str, places: Sequence[int]) -> None:
        super().__init__(text, places)
        self.read_again_by = ""
        self._command: list[str] = []
        self._documents: list[tuple[str, bool]] = []  # each one's last line, and if it expands
        self._in_array = False

    def _blank(self) -> None:
        while self._documents and self._text.endswith("\n", 0, self._at) and not self._is_wrapped():
            self._here_document(*self._documents.pop(0))
        blank = self._take(_BLANK_LINES if self._in_array else _BLANK)
        for _ in range(blank.count("\0")):  # in a comment
            next(self._places)
        self.parts.append(blank.replace("\0", ""))

    def _is_wrapped(self) -> bool:
        return self._text.endswith("\\\n", 0, self._at)

    def _elements(self, array: str) -> None:
        self._in_array = True
        super()._elements(array)
        self._in_array = False

    def _redirection(self, operator: str) -> None:
        self.parts.append(operator)
        is_document = operator.lstrip("0123456789") == "<<"
        indent = r"\t*" if is_document and self._sees("-") else ""
        self._copy(bool(indent))
        self._blank()
        word = self._word(BARE)
        if is_document:
            last_line = re.sub(r"""['"\\]""", "", word)
            self._documents.append((indent + re.escape(last_line), last_line == word))
        if "\0" in word and (is_document or operator.endswith(">&")):  # bash expands that twice
            raise ValueError

    def _here_document(self, last_line: str, expands: bool) -> None:
        found = re.compile(rf"^{last_line}(\n|\Z)", re.MULTILINE).search(self._text, self._at)
        end = found.end() if found else len(self._text)
        if not expands and "\0" in self._text[self._at : end]:
            raise ValueError
        later, self._documents = self._documents, []
        while self._at < end:
            if expands and not self._sees('"'):
                self._piece(IN_DOUBLE, "", quoted=True)
            else:
                self._copy(1)
        self._documents = later

    def _note_command(self, word: str) -> None:
        super()._note_command(word)
        self._command = [word]

    def _note_argument(self, verb: str, word: str, *, is_first: bool = False) -> None:
        super()._note_argument(verb, word, is_first=is_first)
        if self._command[:1] != [verb]:  # it was interrupted by the commands in backquotes
            self._command = [verb]
        self._command.append(word)
        if _MAY_HOLD_A_VALUE(word):
            words = [each.strip("'\"") for each in self._command]
            self.read_again_by = self.read_again_by or shell_that_reads(words)

    def _parentheses(self) -> None:
        command = self._command
        super()._parentheses()
        self._command = command

    def _need(self, name: str) -> bool:
        return True

    def _watch(self, start: int, judge: str) -> None:
        pass

    def _allow_answer(self, start: int, verb: str) -> None:
        pass
