"""Reading the words of a bash script: quotations, expansions, variables and arithmetic."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

from gridkit.jobs.arguments.command_line import has_braces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    Part = str | tuple[int, str]  # text, or the place of a value and its form

MAX_DEPTH = 50

# Where a value stands: how its variable is written there.
WORDS = "words"  # as one word, or as several for a value of Parameters
BARE = '"${{{}}}"'
IN_DOUBLE = "${{{}}}"
_IN_SINGLE = "'\"${{{}}}\"'"
_IN_ESCAPES = "'\"${{{}}}\"$'"
NUMBER = "number"  # bash would evaluate a variable's text here, so the digits are written out
IN_NAME = "name"  # likewise for letters and digits that are part of a variable's name
KEY = "key"  # of an associative array, which bash may expand twice
PROGRAM = "program"

# The signal carries the failure out of a command substitution, whose status bash drops.
_CHECKED = "${{{}?is not set$(kill -USR1 $$)}}"
# These two check a variable and expand to nothing. The first forks no process, for loops' sake.
_ONLY_CHECKED = '${{0##${{0%%"' + _CHECKED + '"*}}*}}'
_ARRAY_CHECKED = "$(declare -p {0} &> /dev/null || : " + _CHECKED.replace("{}", "{0}", 1) + ")"

_BLANK = re.compile(r"(?:[ \t\n]|\\\n)+")
WORD_END = re.compile(r"[ \t\n|&;()]|[<>](?!\()|\Z")
_ORDINARY = re.compile(r"\w+|.", re.DOTALL)
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PARAMETER = re.compile(r"[A-Za-z_]\w*|[1-9]", re.ASCII)
_IN_BRACES = re.compile(r"\{([#!]?)([\w\0]+|[-@*#?$!])", re.ASCII)
_SEQUENCE = re.compile(r"\{[-\w\0]+(?:\.\.[-\w\0]+){1,2}\}")
_CHANGED = re.compile(r"(?:\[[^]]{0,200}\])?\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)")
BASH_OWN = re.compile(
    r"BASH\w*|S?RANDOM|(EPOCH)?SECONDS|EPOCHREALTIME|HOST(NAME|TYPE)|(OS|MACH)TYPE|E?UID|GROUPS"
    r"|PPID|PIPESTATUS|LINENO|FUNCNAME|IFS|OLDPWD|SHELL(OPTS)?|SHLVL|REPLY|MAPFILE|OPT(ARG|IND)|_"
    r"|HISTCMD|COPROC(_PID)?"
)


class WordReader(ABC):
    """Copies a script into `parts`. In its text, a NUL stands for each of the `places`' values."""

    def __init__(self, text: str, places: Iterable[int]) -> None:
        self._text, self._places = text, iter(places)
        self._at = self._depth = 0
        self.parts: list[Part] = []
        self.needed: dict[str, None] = {}  # the variables that must be set beforehand
        self.computed_names: list[list[Part]] = []  # needed too, and with values in them
        self.bash_only = ""  # the first construct that sh would misread
        self.evaluates = False  # bash may read some variable's text as arithmetic or as a name
        self.has_checks = self.has_pipes = False
        self._associative: set[str] = set()
        self._counters: set[str] = set()  # set in arithmetic, where they start from 0
        self._maybe_set: set[str] = set()
        self._any_may_be_set = False

    @abstractmethod
    def read_commands(self, *, in_parentheses: bool) -> None:
        """Read a list of commands, up to the end of the text or through a closing parenthesis."""

    @abstractmethod
    def _process_substitution(self) -> None:
        """Read the parentheses after < or >."""

    def _parentheses(self) -> None:
        self._enter()
        if self._sees("((") and self._is_arithmetic():
            if not self._text.endswith("$", 0, self._at):
                self._needs_bash("((")
            self._arithmetic("(", ")")
        else:
            self._copy(1)
            self.parts.append(" ")
            self.read_commands(in_parentheses=True)
        self._depth -= 1

    def _is_arithmetic(self) -> bool:
        """Whether the two parentheses ahead close together, unlike those of ((a); b)."""
        depth = 0
        for found in re.compile(r"[()]").finditer(self._text, self._at + 1):
            depth += 1 if found[0] == "(" else -1
            if not depth:
                return self._text.startswith("))", found.start())
        return False

    def _arithmetic(self, opening: str, closing: str, depth: int = 0) -> None:
        self.evaluates = True
        while True:
            before = self._text[max(0, self._at - 9) : self._at]
            if name := self._take(NAME):
                if _CHANGED.match(self._text, self._at) or before.rstrip().endswith(("++", "--")):
                    self._counters.add(name)
                    self._maybe_set.add(name)
                is_whole = not before.endswith(("}", "\0")) and self._ahead(1) not in ("$", "\0")
                if is_whole and name not in self._counters:
                    self.parts.append(self._check(name))
                self.parts.append(name)
                if self._sees("["):
                    self._subscript(name)
            elif number := self._take(re.compile(r"\d[\w#]*")):
                self.parts.append(number)
            else:
                depth += self._sees(opening) - self._sees(closing)
                self._piece(NUMBER, closing)
                if not depth:
                    return

    def _subscript(self, array: str) -> None:
        self._enter()
        if array in self._associative:
            self.evaluates = True
            while not self._sees("]"):
                self._piece(KEY, "]")
            self._copy(1)
        else:
            if self._any_may_be_set and array not in self._maybe_set:  # it may be associative
                self._counters.update(NAME.findall(self._ahead(200).partition("]")[0]))
            self._arithmetic("[", "]")
        self._depth -= 1

    def _check(self, name: str) -> str:
        """Text that fails if the variable just read is unset, unless the node checks it first."""
        is_array = self._sees("[")
        if self._need(name) or not _PARAMETER.match(name) or (is_array and name in self._maybe_set):
            return ""
        self.has_checks = True
        return (_ARRAY_CHECKED if is_array else _ONLY_CHECKED).format(name)

    def _word(self, form: str) -> str:
        """Read one word. Returns it as it was written."""
        begin = self._at
        while not WORD_END.match(self._text, self._at):
            if self._sees("<(") or self._sees(">("):
                self._needs_bash(self._ahead(2))
                self._copy(1)
                self._process_substitution()
            elif sequence := _SEQUENCE.match(self._text, self._at):
                while self._at < sequence.end():
                    self._piece(NUMBER, "}")
            else:
                self._piece(form, "")
        word = self._text[begin : self._at]
        unquoted = re.sub(r"""(?s)'[^']*'|"[^"]*"|\\.|\$\{""", "", word)
        if has_braces(unquoted) or "[^" in unquoted or "=~" in unquoted:
            self._needs_bash(word[:40])
        return word

    def _piece(self, form: str, awaited: str, *, quoted: bool = False) -> None:
        """Read one value, escape, quotation, expansion or run of ordinary characters."""
        char = self._ahead(1)
        if not char:
            raise ValueError("No closing quotation" if awaited == '"' else f"No closing {awaited}")
        if char == "\0":
            self._value(form)
        elif self._sees("\\\0"):
            self._at += 1
            self.parts.append("\\\\" * quoted)
        elif char == "\\":
            if self._at + 1 == len(self._text):
                raise ValueError("No escaped character")
            self._copy(2)
        elif char == "`":
            self._backquotes(quoted=quoted)
        elif char == "$":
            self._dollar(form, quoted=quoted)
        elif char == '"':
            self._copy(1)
            while not self._sees('"'):
                self._piece(form if form in (NUMBER, KEY) else IN_DOUBLE, '"', quoted=True)
            self._copy(1)
        elif char == "'" and not quoted:
            self._single_quotes(r"'[^']*'", NUMBER if form == NUMBER else _IN_SINGLE)
        else:
            self.parts.append(self._take(_ORDINARY))

    def _single_quotes(self, pattern: str, form: str) -> None:
        quotation = self._take(re.compile(pattern, re.DOTALL))
        if not quotation:
            raise ValueError("No closing quotation")
        *before_values, last = quotation.split("\0")
        for text in before_values:
            is_escaping = form == _IN_ESCAPES and (len(text) - len(text.rstrip("\\"))) % 2
            self.parts += [text + "\\" * is_escaping, (next(self._places), form)]
        self.parts.append(last)

    def _backquotes(self, *, quoted: bool) -> None:
        """Read `...` and write it as $( ), which needs no second layer of escapes."""
        found = self._take(re.compile(r"`(?:\\.|[^`\\])*`", re.DOTALL))
        if not found:
            raise ValueError("No closing `")
        around = self._text, self._at
        escape = r'\\([$`\\"])' if quoted else r"\\([$`\\])"
        self._text, self._at = re.sub(escape, r"\1", found[1:-1]), 0
        self.parts.append("$( ")
        self.read_commands(in_parentheses=False)
        for _ in range(self._text.count("\0", self._at)):  # in a comment
            next(self._places)
        self.parts.append(" )")
        self._text, self._at = around

    def _dollar(self, form: str, *, quoted: bool) -> None:
        self._at += 1
        if name := self._take(_PARAMETER):
            self._variable(name, f"${name}")
            return
        if found := _IN_BRACES.match(self._text, self._at):
            self._at = found.end()
            self._braces(found[1], found[2], form, quoted=quoted)
            return
        if self._sees("{"):
            raise ValueError("A variable's name must follow ${")
        self.parts.append("\\$" if self._sees("\0") or self._sees("\\\0") else "$")
        if self._sees("("):
            if re.match(r"\( *<", self._ahead(9)):
                self._needs_bash("$(<")
            self._parentheses()
        elif self._sees("["):
            self._needs_bash("$[")
            self._enter()
            self._arithmetic("[", "]")
            self._depth -= 1
        elif self._sees("$"):
            self._copy(1)
        elif not quoted and (self._sees("'") or self._sees('"')):
            self._needs_bash(f"${self._ahead(1)}")
            if self._sees("'"):
                self._single_quotes(r"'(?:\\.|[^'\\])*'", _IN_ESCAPES)

    def _braces(self, prefix: str, name: str, form: str, *, quoted: bool) -> None:
        """Read the rest of ${NAME...}."""
        if self._sees("}") and not prefix and "\0" not in name:
            self._at += 1
            self._variable(name, f"${{{name}}}")
            return
        self._enter()
        spelled: list[Part] = [
            (next(self._places), IN_NAME) if each == "\0" else each
            for each in re.split(r"(\0)", name)
        ]
        has_default = bool(re.compile(r"(\[[^]]{0,200}\])?:?[-=+]").match(self._text, self._at))
        if has_default or prefix == "!":
            self._maybe_set.add(name)
        elif "\0" in name:
            self.computed_names.append(spelled)
        else:
            self.parts.append(self._check(name))
        self.parts += [f"${{{prefix}", *spelled]
        if prefix == "!" or not re.match(r":?[-=+?]|[#%}]", self._ahead(2)):
            self._needs_bash(f"${{{prefix}{name}{self._ahead(1)}")
        if self._sees("["):
            self._subscript(name)
        self.evaluates |= prefix == "!" or self._sees("@P")
        if self._sees(":") and not re.match(r":[-=+?]", self._ahead(2)):
            self._arithmetic("{", "}", depth=1)
        else:
            # The text after :- is not always expanded, so its variables are checked when it is.
            before = self._any_may_be_set
            self._any_may_be_set |= has_default
            while not self._sees("}"):
                self._piece(NUMBER if form == NUMBER else BARE, "}", quoted=quoted)
            self._any_may_be_set = before
            self._copy(1)
        self._depth -= 1

    def _variable(self, name: str, written: str) -> None:
        if self._need(name) or not _PARAMETER.match(name):
            self.parts.append(written)
        else:
            self.parts.append(_CHECKED.format(name))
            self.has_checks = True

    def _need(self, name: str) -> bool:
        """Have the node check a variable beforehand, unless the script itself may set it."""
        if BASH_OWN.fullmatch(name):
            self._needs_bash(f"${name}")
        elif _PARAMETER.match(name) and not (self._any_may_be_set or name in self._maybe_set):
            self.needed[name] = None
        return name in self.needed

    def _value(self, form: str) -> None:
        self._at += 1
        self.parts.append((next(self._places), form))

    def _needs_bash(self, what: str) -> None:
        self.bash_only = self.bash_only or what.replace("\0", "...")

    def _enter(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ValueError(f"Brackets are nested deeper than the limit of {MAX_DEPTH}")

    def _blank(self) -> None:
        if self._take(_BLANK):
            self.parts.append(" ")

    def _ahead(self, count: int) -> str:
        return self._text[self._at : self._at + count]

    def _sees(self, text: str) -> bool:
        return self._text.startswith(text, self._at)

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _copy(self, count: int) -> None:
        self.parts.append(text := self._ahead(count))
        self._at += len(text)
