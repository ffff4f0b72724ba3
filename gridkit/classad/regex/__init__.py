"""PCRE regular expressions whose cost is bounded.

Python's `re` cannot be interrupted, except by a signal in the main thread. So it gets only those
searches that are cheap at worst, judged by the pattern's shape and the subject's length. All others
go to a slower matcher that counts its steps.
"""

from __future__ import annotations

import re

from gridkit.classad.limits import MAX_PATTERN_SIZE, LimitExceeded
from gridkit.classad.regex.charsets import in_re_syntax
from gridkit.classad.regex.syntax import START, UNBOUNDED, BadPattern, Syntax, widths
from gridkit.classad.values import from_bytes, to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.limits import Budget
    from gridkit.classad.regex.backtracking import Marks, Program
    from gridkit.classad.regex.syntax import Node

_RE_MOVES_PER_STEP = 256
_STEPS_PER_PATTERN_CHARACTER = 16
_MOST_CACHED = 256
_HOPELESS = 2**62

_cache: dict[tuple[str, str, bool], Pattern | None] = {}


def as_subject(text: str) -> str:
    """A string with one character for each of its bytes, which is what patterns work on."""
    return text if text.isascii() else to_bytes(text).decode("latin-1")


def from_subject(subject: str) -> str:
    return from_bytes(subject.encode("latin-1"))


def compile_pattern(
    text: str, options: str, budget: Budget, places: bool = False
) -> Pattern | None:
    """None for a bad pattern. Without `places`, all that counts is whether there is a match."""
    key = (text, "".join([option for option in "imsx" if option in options]), places)
    try:
        return _cache[key]
    except KeyError:
        pass
    if len(text) > MAX_PATTERN_SIZE:
        raise LimitExceeded(
            f"a regular expression is longer than the limit of {MAX_PATTERN_SIZE:,} characters"
        )
    budget.spend(len(text) * _STEPS_PER_PATTERN_CHARACTER)
    try:
        pattern = Pattern(Syntax(as_subject(text), key[1]), places)
    except BadPattern:
        pattern = None
    if len(_cache) >= _MOST_CACHED:
        _cache.clear()
    _cache[key] = pattern
    return pattern


class Pattern:
    """Matches give the start and end of the whole and of each group, or -1 for an unused one."""

    def __init__(self, syntax: Syntax, places: bool) -> None:
        self._syntax = syntax
        self._tree = syntax.tree if places else _without_padding(syntax.tree)
        self._anchored = self._tree[0] == "sequence" and self._tree[1][:1] == [("anchor", START)]
        self._steps_by_length: dict[int, int] = {}
        self._native: re.Pattern[str] | None = None
        self._program: Program | None = None

    def search(self, subject: str, start: int, budget: Budget) -> Marks | None:
        length = len(subject) - start
        steps = self._steps_by_length.get(length) or self._worst_steps(length, budget)
        # The counting matcher takes a step for each character, and so could not be cheaper.
        if steps <= length + 32:
            budget.spend(steps)
            if self._native is None:
                self._native = re.compile(_in_re_syntax(self._tree), re.A)
            match = self._native.search(subject, start)
            if match is None:
                return None
            budget.spend(len(match.regs))
            return tuple([place for group in match.regs for place in group])
        for at in range(start, (start if self._anchored else len(subject)) + 1):
            if marks := self._counted(subject, at, at, budget):
                return marks
        return None

    def match_something(self, subject: str, start: int, budget: Budget) -> Marks | None:
        """A match that begins just at `start` and is not empty."""
        return self._counted(subject, start, start + 1, budget)

    def _counted(self, subject: str, start: int, least_end: int, budget: Budget) -> Marks | None:
        if self._program is None:
            from gridkit.classad.regex.backtracking import Program

            self._program = Program(self._syntax, self._tree, budget)
        marks = self._program.match(subject, start, least_end, budget)
        return marks and marks[: 2 * self._syntax.groups + 2]

    def _worst_steps(self, length: int, budget: Budget) -> int:
        moves, ways = _worst_case(self._tree, length, budget)
        # At each choice, `re` may save every group.
        moves = (moves + ways) * (1 + self._syntax.groups // 8)
        steps = (
            1 + (moves + length if self._anchored else moves * (length + 1)) // _RE_MOVES_PER_STEP
        )
        if len(self._steps_by_length) < _MOST_CACHED:
            self._steps_by_length[length] = steps
        return steps


def _without_padding(tree: Node) -> Node:
    """People write `.*cern.*` for `cern`. It matches the same subjects, at a far higher cost."""
    if tree[0] != "sequence":
        return tree
    needed = [
        index
        for index, node in enumerate(tree[1])
        if not (node[0] == "repeat" and node[1][0] == "set" and node[2] == 0)
    ]
    return ("sequence", tree[1][needed[0] : needed[-1] + 1] if needed else [])


def _worst_case(node: Node, length: int, budget: Budget) -> tuple[int, int]:
    """The most moves that trying a node in every way can take, and the most ways that it matches.

    The result is hopeless for all that `re` lacks or does differently, too.
    """
    budget.spend(1)
    kind = node[0]
    moves = ways = _HOPELESS
    if kind in ("set", "anchor"):
        moves = ways = 1
    elif kind == "group":
        moves, ways = _worst_case(node[2], length, budget)
        moves += 2 * ways
    elif kind == "choice":
        cases = [_worst_case(branch, length, budget) for branch in node[1]]
        moves, ways = (sum(figures) for figures in zip(*cases))
        moves += ways
    elif kind == "sequence":
        moves, ways = 0, 1
        for item in node[1]:
            item_moves, item_ways = _worst_case(item, length, budget)
            moves, ways = moves + ways * item_moves, min(ways * item_ways, _HOPELESS)
    elif kind == "repeat" and widths(node[1])[0]:
        body_moves, body_ways = _worst_case(node[1], length, budget)
        rounds = min(node[3], length + 1)
        if body_ways == 1 or rounds <= 1:
            moves = rounds * body_moves * (1 if node[1][0] == "set" else 8) or body_moves
            ways = max(1, rounds - node[2] + 1) * body_ways
    return min(moves, _HOPELESS), min(ways, _HOPELESS)


def _in_re_syntax(node: Node) -> str:
    kind = node[0]
    if kind == "set":
        return in_re_syntax(node[1])
    if kind == "anchor":
        return str(node[1])
    if kind == "group":
        return f"({_in_re_syntax(node[2])})"
    if kind == "repeat":
        _, body, least, most, greedy = node
        counts = f"{least},{'' if most == UNBOUNDED else most}"
        return f"(?:{_in_re_syntax(body)}){{{counts}}}{'' if greedy else '?'}"
    parts = map(_in_re_syntax, node[1])
    return "".join(parts) if kind == "sequence" else f"(?:{'|'.join(parts)})"
