"""Reading the commands of a bash script: operators, pipelines and compound commands."""

from __future__ import annotations

import re

from gridkit.bundle.shell_command import ANSWER_WITH_1
from gridkit.jobs.arguments.bash_words import (
    BARE,
    BASH_OWN,
    NAME,
    NUMBER,
    WORD_END,
    WORDS,
    WordReader,
)

_OPERATOR = re.compile(r"\n|\|[|&]?|&&|&>>?|&|;;&?|;&?|\(\(?|\)|\d*(?:<<<|<[<>&]?|>[>&|]?)(?!\()")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^]]{0,200}\])?\+?=", re.ASCII)
_ELEMENT = re.compile(r"\[[^]]{0,200}\]\+?=")
_DESCRIPTOR = re.compile(r"\{(\w+)\}(?=[<>])")
_COMPARISON = r"[ \t\n]+-(?:eq|ne|lt|le|gt|ge)[ \t\n]+"

_OPENING = ("if", "while", "until", "{", "for", "select", "case")
_CLOSING = ("fi", "done", "}", "esac")
_LEADING = ("then", "elif", "else", "do", "!", "time")
_DECLARING = ("export", "readonly", "declare", "typeset", "local")
# Their arguments may be the names of variables.
_NAMING = (*_DECLARING, "for", "select", "read", "mapfile", "readarray", "getopts", "printf", "let",
           "unset", "wait", "coproc", "test", "[", "[[")  # fmt: skip
_EVALUATING = ("let", "declare", "typeset", "local", "builtin", "command")
_OF_THIS_SHELL = ("jobs", "trap")  # in a subshell they would list nothing
_SETTING_ANY = ("source", ".", "eval", "set", "function")
# sh lacks these, or gives them other options.
_BASH_COMMANDS = frozenset(
    """[ [[ declare echo function let local mapfile popd printf pushd read readarray select set
    shopt source test time type typeset""".split()  # noqa: SIM905
)


class CommandReader(WordReader):
    _helper_depth = -1  # that of the commands in the <( ) or >( ) being read

    def read_commands(self, *, in_parentheses: bool) -> None:
        start: int | None = None  # the part at which the current command began
        outer: list[int | None] = []  # the same, for each compound command around it
        verb = ""  # the command's first word, once it has been read
        word = ""
        in_pattern = declares_keys = False
        while True:
            self._blank()
            if self._sees("#") or self._at == len(self._text):
                if in_parentheses:
                    raise ValueError("No closing parenthesis")
                return
            here = len(self.parts)
            if start is None:
                start = here
            operator = self._take(_OPERATOR)
            if in_pattern and operator:
                self.parts.append(operator)
                if operator == ")":
                    in_pattern, start, verb = False, None, ""
            elif operator == ")":
                if not in_parentheses:
                    raise ValueError("No opening parenthesis")
                self._allow_answer(start, verb)
                self.parts.append(operator)
                return
            elif operator.startswith("("):
                self._at -= len(operator)
                self._any_may_be_set |= self._sees("()")  # a function, with arguments of its own
                self._parentheses()
                verb = ""
            elif "<" in operator or ">" in operator:
                self._redirection(operator)
            elif operator:
                if operator in ("|", "|&"):
                    self.parts.append(" 2>&1" * (operator == "|&"))
                    self._allow_answer(start, verb)
                    if verb not in _OF_THIS_SHELL:
                        self._watch(start, "_gridkit_writer")
                    self.parts.append(" |")
                    self.has_pipes = True
                    self._needs_bash("a pipeline")
                else:
                    if re.match(r"\s*\)", self._ahead(9)) and operator == ";":
                        self._allow_answer(start, verb)
                    self.parts.append(operator)
                in_pattern, start, verb = operator in (";;", ";&", ";;&"), None, ""
            elif descriptor := self._take(_DESCRIPTOR):
                self.parts.append(descriptor)
                self._maybe_set.add(descriptor[1:-1])
                self._needs_bash(descriptor)
            else:
                if verb in _DECLARING:
                    declares_keys |= bool(re.match(r"-\w*A", self._ahead(9)))
                    if declares_keys and (name := NAME.match(self._text, self._at)):
                        self._associative.add(name[0])
                else:
                    declares_keys = False
                if (not verb or verb in _DECLARING) and self._assignment():
                    continue
                is_first = word == verb
                word = self._word(BARE if in_pattern or verb == "case" else WORDS)
                if word in _CLOSING and outer and (word == "esac" if in_pattern else not verb):
                    start, in_pattern, verb = outer.pop(), False, ""
                elif verb == "case":
                    in_pattern |= word == "in"
                elif verb == "function":
                    verb = ""
                elif verb or in_pattern:
                    self._note_argument(verb, word, is_first=is_first)
                else:
                    self._note_command(word)
                    if word in _OPENING:
                        outer.append(start)
                    if word in (*_OPENING[:4], *_LEADING) or (word == "-p" and start == here):
                        start = None
                    else:
                        verb = word

    def _watch(self, start: int, judge: str) -> None:
        """Run the parts from `start` in a subshell, whose status goes to a function."""
        self.parts.insert(start, "{ ( ")
        # Under set -e, `;` would not reach the function, and `||` would turn set -e off inside.
        then = " ) <&0 & wait $! || " if self._any_may_be_set else " ); "
        self.parts.append(f"{then}{judge}; }}")

    def _process_substitution(self) -> None:
        is_watched = not re.match(rf"\(\s*(\)|({'|'.join(_OF_THIS_SHELL)})\b)", self._ahead(20))
        self._enter()
        self._copy(1)
        self.parts.append(" ")
        start, around, self._helper_depth = len(self.parts), self._helper_depth, self._depth
        self.read_commands(in_parentheses=True)
        self._helper_depth = around
        self._depth -= 1
        if is_watched:
            self.parts.pop()
            self._watch(start, "_gridkit_helper")
            self.parts.append(" )")
            self.has_pipes = self.has_checks = True

    def _allow_answer(self, start: int, verb: str) -> None:
        """In a process substitution, a grep that finds nothing has not failed."""
        if self._depth == self._helper_depth and verb.rpartition("/")[2] in ANSWER_WITH_1:
            self.parts.insert(start, "{ ")
            self.parts.append(" || (exit $(($? == 1 ? 0 : $?))); }")

    def _redirection(self, operator: str) -> None:
        at = len(self.parts)
        self.parts.append(operator)
        self._blank()
        word = self._word(BARE)
        is_descriptor = re.fullmatch(r"\d+-?|-", word)
        if (operator[-1] == "&" and not is_descriptor) or operator[0] == "&" or "<<<" in operator:
            self._needs_bash(operator)
        # If the word after >& turns out to name a file, bash expands it a second time.
        if operator in (">&", "1>&") and word and not is_descriptor:
            if "\0" not in word and re.search(r"[$`]", word):  # it may be a descriptor's number
                self.parts[at] = f'{operator}"$(printf -v _gridkit_to %s\\  '
                self.parts.append('; printf %q "${_gridkit_to% }")"')
            else:
                self.parts[at] = ">"
                self.parts.append(" 2>&1 ")

    def _note_command(self, word: str) -> None:
        if word in _BASH_COMMANDS:
            self._needs_bash(word)
        self._any_may_be_set |= word in _SETTING_ANY
        self.evaluates |= word in _EVALUATING
        if word == "[[":
            self._condition()

    def _note_argument(self, verb: str, word: str, *, is_first: bool = False) -> None:
        if verb not in _NAMING:
            return
        if name := NAME.match(word.lstrip("'\"")):
            self._maybe_set.add(name[0])
            self.evaluates |= bool(BASH_OWN.fullmatch(name[0]))  # some of those are integers
        if is_first or verb not in ("for", "select", "printf", "[["):
            self.evaluates |= bool(re.search(r"[\0$`]", word))
        self.evaluates |= word.startswith("-v")

    def _assignment(self) -> bool:
        found = _ASSIGNMENT.match(self._text, self._at)
        if not found:
            return False
        self._copy(len(found[1]))
        if found[2]:
            self._subscript(found[1])
        self._word(BARE)
        if found[2] or found[0].endswith("+=") or self._sees("("):
            self._needs_bash("an array or +=")
        self._maybe_set.add(found[1])
        self.evaluates |= bool(BASH_OWN.fullmatch(found[1])) or found[1] == "PS4"
        if self._sees("("):
            self._elements(found[1])
        return True

    def _elements(self, array: str) -> None:
        self._copy(1)
        self._blank()
        while not self._sees(")"):
            if WORD_END.match(self._text, self._at):
                raise ValueError("No closing parenthesis")
            if is_keyed := bool(_ELEMENT.match(self._text, self._at)):
                self._subscript(array)
            self._word(BARE if is_keyed else WORDS)
            self._blank()
        self._copy(1)

    def _condition(self) -> None:
        """Read the inside of [[ ]], where | and parentheses are not shell operators."""
        operand = r"[^ \t\n]+"
        compared = re.compile(rf"{operand}{_COMPARISON}{operand}")
        numbers_end = 0
        while self._at < len(self._text):
            self._blank()
            if found := compared.match(self._text, self._at):
                numbers_end, self.evaluates = found.end(), True
            if WORD_END.match(self._text, self._at):
                self._copy(1)
            elif (word := self._word(NUMBER if self._at < numbers_end else BARE)) == "]]":
                return
            else:
                self._note_argument("[[", word)
