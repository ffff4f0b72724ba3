"""Reading the commands of a bash script: operators, pipelines and compound commands."""

from __future__ import annotations

import re

from gridkit.jobs.arguments.bash_words import BARE, NAME, NUMBER, WORD_END, WORDS, WordReader

_AFTER_WRITER = " ); exit $(($? == 141 ? 0 : $?)); } |"

_OPERATOR = re.compile(r"\|[|&]?|&&|&>>?|&|;;&?|;&?|\(\(?|\)|\d*(?:<<<|<[<>&]?|>[>&|]?)(?!\()")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^]]{0,200}\])?\+?=", re.ASCII)
_COMPARISON = r"[ \t\n]+-(?:eq|ne|lt|le|gt|ge)[ \t\n]+"

_OPENING = ("if", "while", "until", "{", "for", "select", "case")
_CLOSING = ("fi", "done", "}", "esac")
_LEADING = ("then", "elif", "else", "do", "!", "time")
_DECLARING = ("export", "readonly", "declare", "typeset", "local")
_NAMING = (*_DECLARING, "for", "select", "read", "mapfile", "readarray", "getopts", "printf", "let")
_SETTING_ANY = ("source", ".", "eval", "set", "function")
# sh lacks these, or gives them other options.
_BASH_COMMANDS = frozenset(
    """[ [[ declare echo function let local mapfile popd printf pushd read readarray select set
    shopt source test time type typeset""".split()  # noqa: SIM905
)


class CommandReader(WordReader):
    def read_commands(self, *, in_parentheses: bool) -> None:
        start: int | None = None  # the part at which the current command began
        outer: list[int | None] = []  # the same, for each compound command around it
        verb = ""  # the command's first word, once it has been read
        in_pattern = is_target = False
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
                self.parts.append(operator)
                return
            elif operator.startswith("("):
                self._at -= len(operator)
                self._any_may_be_set |= self._sees("()")  # a function, with arguments of its own
                self._parentheses()
                verb = ""
            elif "<" in operator or ">" in operator:
                self.parts.append(operator)
                to_file = operator[-1] == "&" and not re.match(r" *[\d-]", self._ahead(9))
                if to_file or operator.startswith("&") or operator.endswith("<<<"):
                    self._needs_bash(operator)
                is_target = True
            elif operator:
                if operator in ("|", "|&"):
                    self.parts.insert(start, "{ ( ")
                    self.parts.append(" 2>&1" * (operator == "|&") + _AFTER_WRITER)
                    self.has_pipes = True
                    self._needs_bash("a pipeline")
                else:
                    self.parts.append(operator)
                in_pattern, start, verb = operator in (";;", ";&", ";;&"), None, ""
            elif is_target:
                self._word(BARE)
                is_target = False
            elif (not verb or verb in _DECLARING) and self._assignment():
                continue
            else:
                word = self._word(BARE if in_pattern or verb == "case" else WORDS)
                if word in _CLOSING and outer and (word == "esac" if in_pattern else not verb):
                    start, in_pattern, verb = outer.pop(), False, ""
                elif verb == "case":
                    in_pattern |= word == "in"
                elif verb == "function":
                    verb = ""
                elif verb or in_pattern:
                    self._note_argument(verb, word)
                else:
                    self._note_command(word)
                    if word in _OPENING:
                        outer.append(start)
                    if word in (*_OPENING[:4], *_LEADING) or (word == "-p" and start == here):
                        start = None
                    else:
                        verb = word

    def _note_command(self, word: str) -> None:
        if word in _BASH_COMMANDS:
            self._needs_bash(word)
        self._any_may_be_set |= word in _SETTING_ANY
        self.has_arithmetic |= word in ("let", "declare", "typeset", "local")
        if word == "[[":
            self._condition()

    def _note_argument(self, verb: str, word: str) -> None:
        if verb in (*_NAMING, "test", "[", "[[") and (name := NAME.match(word.lstrip("'\""))):
            self._maybe_set.add(name[0])
        self.has_arithmetic |= word == "-v" and verb in ("test", "[", "[[", "printf")

    def _assignment(self) -> bool:
        found = _ASSIGNMENT.match(self._text, self._at)
        if not found:
            return False
        self._copy(len(found[1]))
        if found[2]:
            self._arithmetic("[", "]")
        self._word(BARE)
        if found[2] or found[0].endswith("+=") or self._sees("("):
            self._needs_bash("an array or +=")
        self._maybe_set.add(found[1])
        return True

    def _condition(self) -> None:
        """Read the inside of [[ ]], where | and parentheses are not shell operators."""
        operand = r"[^ \t\n]+"
        compared = re.compile(rf"{operand}{_COMPARISON}{operand}")
        numbers_end = 0
        while self._at < len(self._text):
            self._blank()
            if found := compared.match(self._text, self._at):
                numbers_end, self.has_arithmetic = found.end(), True
            if WORD_END.match(self._text, self._at):
                self._copy(1)
            elif (word := self._word(NUMBER if self._at < numbers_end else BARE)) == "]]":
                return
            else:
                self._note_argument("[[", word)
