"""A Command's words. A value stays one word, also in the script of `sh -c`."""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput, printable
from gridkit.jobs.arguments.command_line import CommandLine
from gridkit.jobs.arguments.shells import WRAPPERS, find_scripts, shell_that_reads
from gridkit.jobs.placeholders import is_plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.jobs.arguments.own_script import OwnScript
    from gridkit.jobs.placeholders import Placeholders


class WordList(CommandLine):
    IS_COMMAND = True

    def __init__(self, words: Sequence[str], placeholders: Placeholders) -> None:
        self._placeholders = placeholders
        self._words = list(words)
        self._varying = [at for at, word in enumerate(words) if at and placeholders.are_in(word)]
        self._script: OwnScript | None = None
        self._shell_at = self._script_at = 0
        # The places of the values that must be plain, each with the program that would read it.
        self._read_by: dict[int, str] = {}
        for shell_at, at in find_scripts(words):
            if placeholders.are_in(words[at]) and not self._script:
                self._read_script(shell_at, at)
        for at, word in enumerate(words):
            if not (places := placeholders.places_in(word)):
                continue
            reader = shell_that_reads(words[: at + 1], placeholders, but=self._script_at)
            if self._script and at == self._script_at:
                reader = reader or self._script.read_again_by
            self._read_by.update(dict.fromkeys(places if reader else (), reader))
        self.refuses_some_values = bool(self._read_by or (self._script and self._script.is_picky))

    def _read_script(self, shell_at: int, at: int) -> None:
        from contextlib import suppress

        from gridkit.jobs.arguments.own_script import OwnScript

        words = self._words
        is_surely_run = not shell_at or os.path.basename(words[0]) in WRAPPERS
        if is_surely_run or re.search(r"\s", words[at]):  # unlike `grep sh -c {}`
            with suppress(ValueError):  # Its values must then be plain.
                self._script = OwnScript(words[at], self._placeholders)
                self._shell_at, self._script_at = shell_at, at

    def command(self, program: str, values: Sequence[str], *, split_values: bool) -> list[str]:
        for place, reader in self._read_by.items():
            if not is_plain(values[place]):
                raise BadInput(
                    f"{printable(reader)} would have a shell read {values[place][:100]!r}; there a "
                    "value may hold only letters, digits and _.,:/+=@%-"
                )
        words = [program, *self._words[1:]]
        for at in self._varying:
            words[at] = self._placeholders.fill(words[at], values)
        if self._script:
            at = self._script_at
            words[at], first_arguments = self._script.written(values)
            # The shell's own arguments start with its $0. A ; ends the command of find -exec.
            if self._words[at + 1 : at + 2] in ([], [";"]):
                words.insert(at + 1, os.path.basename(words[self._shell_at]))
            words[at + 2 : at + 2] = first_arguments
        return words
