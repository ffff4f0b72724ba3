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
from gridkit.jobs.arguments.command_line import has_braces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.jobs.placeholders import Placeholders

    _Part = str | tuple[int, str]  # text, or the place of a value and its form

MAX_DEPTH = 50

# Where a value stands: how its variable is written there.
_WORDS = "words"  # as one word, or as several for a value of Parameters
_BARE = '"${{{}}}"'
_IN_DOUBLE = "${{{}}}"
_IN_SINGLE = "'\"${{{}}}\"'"
_IN_ESCAPES = "'\"${{{}}}\"$'"
_NUMBER = "number"  # bash would evaluate a variable's text here, so the digits are written out
_IN_NAME = "name"  # likewise for letters and digits that are part of a variable's name
_PROGRAM = "program"

_AFTER_WRITER = " ); exit $(($? == 141 ? 0 : $?)); } |"
# The signal carries the failure out of a command substitution, whose status bash drops.
_CHECKED = "${{{}?is not set$(kill -USR1 $$)}}"
_ON_SIGNAL = "trap 'exit 1' USR1; "

_BLANK = re.compile(r"(?:[ \t\n]|\\\n)+")
_OPERATOR = re.compile(r"\|[|&]?|&&|&>>?|&|;;&?|;&?|\(\(?|\)|\d*(?:<<<|<[<>&]?|>[>&|]?)(?!\()")
_WORD_END = re.compile(r"[ \t\n|&;()]|[<>](?!\()|\Z")
_ORDINARY = re.compile(r"\w+|.", re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^]]{0,200}\])?\+?=", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PARAMETER = re.compile(r"[A-Za-z_]\w*|[1-9]", re.ASCII)
_IN_BRACES = re.compile(r"\{([#!]?)([\w\0]+|[-@*#?$!])", re.ASCII)
_SEQUENCE = re.compile(r"\{[-\w\0]+(?:\.\.[-\w\0]+){1,2}\}")
_COMPARISON = r"[ \t\n]+-(?:eq|ne|lt|le|gt|ge)[ \t\n]+"
_BASH_OWN = re.compile(
    r"BASH\w*|S?RANDOM|(EPOCH)?SECONDS|EPOCHREALTIME|HOST(NAME|TYPE)|(OS|MACH)TYPE|E?UID|GROUPS"
    r"|PPID|PIPESTATUS|LINENO|FUNCNAME|IFS|OLDPWD|SHELL(OPTS)?|SHLVL|REPLY|MAPFILE|OPT(ARG|IND)|_"
)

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


class BashScript:
    def __init__(self, arguments: str, placeholders: Placeholders) -> None:
        """Raises ValueError for a quote or bracket that is not closed."""
        self._places = iter(placeholders.places_in(arguments))
        self._text = "program " + placeholders.fill(arguments, "\0" * len(placeholders.tokens))
        self._at = self._depth = 0
        self._parts: list[_Part] = []
        self._needed: dict[str, None] = {}
        self._computed_names: list[list[_Part]] = []  # needed too, and with values in them
        self._maybe_set: set[str] = set()
        self._any_may_be_set = self._has_arithmetic = self._has_checks = self._has_pipes = False
        self._bash_only = ""
        self._commands(in_parentheses=False)
        self._parts[self._parts.index("program")] = (0, _PROGRAM)
        self._parts.insert(0, "set -o pipefail; " * self._has_pipes + _ON_SIGNAL * self._has_checks)

    def command(self, program: str, values: Sequence[str], *, split_values: bool) -> list[str]:
        words: dict[str, str] = {}  # each one's variable
        needs = ShellNeeds(bash_for=printable(self._bash_only))

        def variable(word: str) -> str:
            return words.setdefault(word, f"_gridkit_{len(words) + 1}")

        def written(place: int, form: str) -> str:
            if form == _PROGRAM:
                return shlex.quote(program)
            value = values[place]
            if form == _NUMBER and re.fullmatch(r"[-+]?[0-9]+", value):
                return value
            if form == _IN_NAME:
                if re.fullmatch(r"\w*", value, re.ASCII):
                    return value
                needs.fault = f"{printable(value[:100])!r} cannot be part of a variable's name"
                return "_"
            # Arithmetic runs the commands in a subscript, by whatever way the text gets there.
            if form == _NUMBER or (self._has_arithmetic and re.search(r"(?s)\[.*[$`]", value)):
                needs.fault = f"bash would evaluate {printable(value[:100])!r}, not a whole number"
                return "0"
            if form == _WORDS:
                several = value.split() if split_values else [value]
                return " ".join(_BARE.format(variable(word)) for word in several)
            return form.format(variable(value))

        def joined(parts: list[_Part]) -> str:
            return "".join(part if isinstance(part, str) else written(*part) for part in parts)

        needs.variables = [*self._needed, *map(joined, self._computed_names)]
        text = joined(self._parts)
        if words:
            bound = " ".join(f"{name}=${{{at}}}" for at, name in enumerate(words.values(), 1))
            text = f"{bound}; set --; {text}"
        return shell_command(text, needs, list(words))

    def _commands(self, *, in_parentheses: bool) -> None:
        """A list of commands, up to the end of the text or through a closing parenthesis."""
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
            here = len(self._parts)
            if start is None:
                start = here
            operator = self._take(_OPERATOR)
            if in_pattern and operator:
                self._parts.append(operator)
                if operator == ")":
                    in_pattern, start, verb = False, None, ""
            elif operator == ")":
                if not in_parentheses:
                    raise ValueError("No opening parenthesis")
                self._parts.append(operator)
                return
            elif operator.startswith("("):
                self._at -= len(operator)
                self._any_may_be_set |= self._sees("()")  # a function, with arguments of its own
                self._parentheses()
                verb = ""
            elif "<" in operator or ">" in operator:
                self._parts.append(operator)
                to_file = operator[-1] == "&" and not re.match(r" *[\d-]", self._ahead(9))
                if to_file or operator.startswith("&") or operator.endswith("<<<"):
                    self._needs_bash(operator)
                is_target = True
            elif operator:
                if operator in ("|", "|&"):
                    self._parts.insert(start, "{ ( ")
                    self._parts.append(" 2>&1" * (operator == "|&") + _AFTER_WRITER)
                    self._has_pipes = True
                    self._needs_bash("a pipeline")
                else:
                    self._parts.append(operator)
                in_pattern, start, verb = operator in (";;", ";&", ";;&"), None, ""
            elif is_target:
                self._word(_BARE)
                is_target = False
            elif (not verb or verb in _DECLARING) and self._assignment():
                continue
            else:
                word = self._word(_BARE if in_pattern or verb == "case" else _WORDS)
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
        self._has_arithmetic |= word in ("let", "declare", "typeset", "local")
        if word == "[[":
            self._condition()

    def _note_argument(self, verb: str, word: str) -> None:
        if verb in (*_NAMING, "test", "[", "[[") and (name := _NAME.match(word.lstrip("'\""))):
            self._maybe_set.add(name[0])
        self._has_arithmetic |= word == "-v" and verb in ("test", "[", "[[", "printf")

    def _assignment(self) -> bool:
        found = _ASSIGNMENT.match(self._text, self._at)
        if not found:
            return False
        self._copy(len(found[1]))
        if found[2]:
            self._arithmetic("[", "]")
        self._word(_BARE)
        if found[2] or found[0].endswith("+=") or self._sees("("):
            self._needs_bash("an array or +=")
        self._maybe_set.add(found[1])
        return True

    def _condition(self) -> None:
        """The inside of [[ ]], where | and parentheses are no operators of the shell."""
        operand = r"[^ \t\n]+"
        compared = re.compile(rf"{operand}{_COMPARISON}{operand}")
        numbers_end = 0
        while self._at < len(self._text):
            self._blank()
            if found := compared.match(self._text, self._at):
                numbers_end, self._has_arithmetic = found.end(), True
            if _WORD_END.match(self._text, self._at):
                self._copy(1)
            elif (word := self._word(_NUMBER if self._at < numbers_end else _BARE)) == "]]":
                return
            else:
                self._note_argument("[[", word)

    def _parentheses(self) -> None:
        self._enter()
        if self._sees("((") and self._is_arithmetic():
            if not self._text.endswith("$", 0, self._at):
                self._needs_bash("((")
            self._arithmetic("(", ")")
        else:
            self._copy(1)
            self._parts.append(" ")
            self._commands(in_parentheses=True)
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
        self._has_arithmetic = True
        while True:
            if name := self._take(_NAME):
                if re.match(r"\s*(=(?!=)|\+\+|--|[-+*/]=)", self._ahead(9)):
                    self._maybe_set.add(name)
                self._need(name)
                self._parts.append(name)
            elif number := self._take(re.compile(r"\d[\w#]*")):
                self._parts.append(number)
            else:
                depth += self._sees(opening) - self._sees(closing)
                self._piece(_NUMBER, closing)
                if not depth:
                    return

    def _word(self, form: str) -> str:
        """Returns the word as it was written."""
        begin = self._at
        while not _WORD_END.match(self._text, self._at):
            if self._sees("<(") or self._sees(">("):
                self._needs_bash(self._ahead(2))
                self._copy(1)
                self._parentheses()
            elif sequence := _SEQUENCE.match(self._text, self._at):
                while self._at < sequence.end():
                    self._piece(_NUMBER, "}")
            else:
                self._piece(form, "")
        word = self._text[begin : self._at]
        unquoted = re.sub(r"""(?s)'[^']*'|"[^"]*"|\\.|\$\{""", "", word)
        if has_braces(unquoted) or "[^" in unquoted or "=~" in unquoted:
            self._needs_bash(word[:40])
        return word

    def _piece(self, form: str, awaited: str, *, quoted: bool = False) -> None:
        """One value, escape, quotation, expansion or run of ordinary characters."""
        char = self._ahead(1)
        if not char:
            raise ValueError("No closing quotation" if awaited == '"' else f"No closing {awaited}")
        if char == "\0":
            self._value(form)
        elif self._sees("\\\0"):
            self._at += 1
            self._parts.append("\\\\" * quoted)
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
                self._piece(_NUMBER if form == _NUMBER else _IN_DOUBLE, '"', quoted=True)
            self._copy(1)
        elif char == "'" and not quoted:
            self._single_quotes(r"'[^']*'", _NUMBER if form == _NUMBER else _IN_SINGLE)
        else:
            self._parts.append(self._take(_ORDINARY))

    def _single_quotes(self, pattern: str, form: str) -> None:
        quotation = self._take(re.compile(pattern, re.DOTALL))
        if not quotation:
            raise ValueError("No closing quotation")
        *before_values, last = quotation.split("\0")
        for text in before_values:
            is_escaping = form == _IN_ESCAPES and (len(text) - len(text.rstrip("\\"))) % 2
            self._parts += [text + "\\" * is_escaping, (next(self._places), form)]
        self._parts.append(last)

    def _backquotes(self, *, quoted: bool) -> None:
        """Written as $( ), whose inside needs no second layer of escapes."""
        found = self._take(re.compile(r"`(?:\\.|[^`\\])*`", re.DOTALL))
        if not found:
            raise ValueError("No closing `")
        around = self._text, self._at
        escape = r'\\([$`\\"])' if quoted else r"\\([$`\\])"
        self._text, self._at = re.sub(escape, r"\1", found[1:-1]), 0
        self._parts.append("$( ")
        self._commands(in_parentheses=False)
        for _ in range(self._text.count("\0", self._at)):  # in a comment
            next(self._places)
        self._parts.append(" )")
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
        self._parts.append("\\$" if self._sees("\0") or self._sees("\\\0") else "$")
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
        """The rest of ${NAME...}."""
        if self._sees("}") and not prefix and "\0" not in name:
            self._at += 1
            self._variable(name, f"${{{name}}}")
            return
        self._enter()
        begin = len(self._parts)
        spelled: list[_Part] = [
            (next(self._places), _IN_NAME) if each == "\0" else each
            for each in re.split(r"(\0)", name)
        ]
        self._parts += [f"${{{prefix}", *spelled]
        if prefix == "!" or not re.match(r":?[-=+?]|[#%}]", self._ahead(2)):
            self._needs_bash(f"${{{prefix}{name}{self._ahead(1)}")
        self._has_arithmetic |= prefix == "!"
        if is_array := self._sees("["):
            self._arithmetic("[", "]")
        has_default = bool(re.match(r":?[-=+]", self._ahead(2)))
        if has_default or prefix == "!":
            self._maybe_set.add(name)
        elif "\0" in name:
            self._computed_names.append(spelled)
        elif not self._need(name) and not is_array and _PARAMETER.match(name):
            self._parts.insert(begin, f"$(: {_CHECKED.format(name)})")
            self._has_checks = True
        if self._sees(":") and not has_default and not self._sees(":?"):
            self._arithmetic("{", "}", depth=1)
        else:
            # The text after :- is not always expanded, so its variables are checked when it is.
            before = self._any_may_be_set
            self._any_may_be_set |= has_default
            while not self._sees("}"):
                self._piece(_NUMBER if form == _NUMBER else _BARE, "}", quoted=quoted)
            self._any_may_be_set = before
            self._copy(1)
        self._depth -= 1

    def _variable(self, name: str, written: str) -> None:
        if self._need(name) or not _PARAMETER.match(name):
            self._parts.append(written)
        else:
            self._parts.append(_CHECKED.format(name))
            self._has_checks = True

    def _need(self, name: str) -> bool:
        """Have the node check a variable beforehand, unless the script itself may set it."""
        if _BASH_OWN.fullmatch(name):
            self._needs_bash(f"${name}")
        elif _PARAMETER.match(name) and not (self._any_may_be_set or name in self._maybe_set):
            self._needed[name] = None
        return name in self._needed

    def _value(self, form: str) -> None:
        self._at += 1
        self._parts.append((next(self._places), form))

    def _needs_bash(self, what: str) -> None:
        self._bash_only = self._bash_only or what.replace("\0", "...")

    def _enter(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ValueError(f"Brackets are nested deeper than the limit of {MAX_DEPTH}")

    def _blank(self) -> None:
        if self._take(_BLANK):
            self._parts.append(" ")

    def _ahead(self, count: int) -> str:
        return self._text[self._at : self._at + count]

    def _sees(self, text: str) -> bool:
        return self._text.startswith(text, self._at)

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _copy(self, count: int) -> None:
        self._parts.append(text := self._ahead(count))
        self._at += len(text)
