"""From a line of arguments to an argument list. A workunit's values never become syntax."""

from __future__ import annotations

import re

from gridkit.jobs.placeholders import Placeholders, is_plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_PIECE = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^'"\\]+""", re.DOTALL)
_UNQUOTED_SYNTAX = re.compile(r"[|&;<>()$`*?\[]|(?<!\S)[#~]")
_NOTHING = "${0:+}"  # before a value, so that 2>log or ~ana is not a descriptor or a home
_ONLY_WORDS = re.compile(r"[ !#-&(-\[\]-~]*").fullmatch


def split_words(text: str) -> list[str]:
    """Split a text as a shell would. Raises ValueError for a quote that is not closed."""
    if _ONLY_WORDS(text):
        return text.split()
    import shlex

    return shlex.split(text)


def unquoted(text: str) -> str:
    """The text with a letter in the place of each quotation and escaped character."""
    pieces = _PIECE.findall(text.replace("\\\n", ""))
    return "".join("x" if piece[0] in "'\"\\" else piece for piece in pieces)


def has_braces(unquoted_word: str) -> bool:
    """Whether bash may expand it as {a,b} or {1..9}."""
    inside = unquoted_word.partition("{")[2].rpartition("}")[0]
    return "," in inside or ".." in inside


def needs_bash(text: str) -> bool:
    return any(map(_holds_syntax, _PIECE.findall(text))) or any(
        has_braces(word) or re.match(r"\w+=(.*:)?~", word) for word in unquoted(text).split()
    )


class CommandLine:
    """Arguments as a list of words. Only jobs of the first edition run them with /bin/sh."""

    IS_COMMAND = False  # it is a Command, whose program may be in the PATH
    refuses_some_values = False

    def __init__(self, text: str, placeholders: Placeholders, *, may_use_shell: bool) -> None:
        """Raises ValueError for a quote that is not closed."""
        if "\n" in text:  # a long line that was wrapped, not a second command
            split_words(text)
            text = "".join(map(_unwrapped, _PIECE.findall(text)))
        self._placeholders = placeholders
        self._words = split_words(text)
        self._pieces: list[str] = _PIECE.findall(text)
        blanks = ["x"] * len(placeholders.tokens)
        self._needs_shell = may_use_shell and any(
            _holds_syntax(placeholders.fill(piece, blanks)) for piece in self._pieces
        )
        if self._needs_shell:
            self._pieces = list(map(self._set_apart, self._pieces))

    def _set_apart(self, piece: str) -> str:
        if piece[0] == "'":
            return piece
        piece, value = self._placeholders.set_apart(piece, "\\$"), self._placeholders.pattern
        at_risk = rf"~[\w.-]*?(?={value})|(?=(?:{value})(?:{value}|\d)*[<>])"
        return piece if piece[0] == '"' else re.sub(at_risk, rf"\g<0>{_NOTHING}", piece)

    def command(self, program: str, values: Sequence[str], *, split_values: bool) -> list[str]:
        """One workunit's argument list.

        With `split_values`, a value with spaces in it is several arguments unless quoted.
        """
        fill = self._placeholders.fill
        plain = all(map(is_plain, values))
        if not self._needs_shell and (plain or not split_values):
            return [program, *(fill(word, values) for word in self._words)]
        import shlex

        if self._needs_shell:
            if plain:
                text = fill("".join(self._pieces), values)
                return ["/bin/sh", "-c", f"{shlex.quote(program)} {text}"]
            # The values reach the shell as its own arguments, which it never parses.
            names = [f"${{{at}}}" for at, _ in enumerate(values, 1)]
            quoted = [f'"{name}"' for name in names]
            text = self._filled(
                names if split_values else quoted, [f"'{name}'" for name in quoted], names
            )
            return ["/bin/sh", "-c", f"{shlex.quote(program)} {text}", "sh", *values]
        text = self._filled(
            [shlex.join(value.split()) for value in values],
            [f"'{shlex.quote(value)}'" for value in values],
            [f'"{shlex.quote(value)}"' for value in values],
        )
        return [program, *shlex.split(text)]

    def _filled(self, bare: list[str], in_single: list[str], in_double: list[str]) -> str:
        by_quote = {"'": in_single, '"': in_double}
        fill = self._placeholders.fill
        return "".join(fill(piece, by_quote.get(piece[0], bare)) for piece in self._pieces)


def _unwrapped(piece: str) -> str:
    return piece if piece[0] in "'\"" else "" if piece == "\\\n" else piece.replace("\n", " ")


def _holds_syntax(piece: str) -> bool:
    if piece[0] == '"':
        return "$" in piece or "`" in piece
    return piece[0] not in "'\\" and _UNQUOTED_SYNTAX.search(piece) is not None
