"""PCRE regular expressions whose cost is bounded.

Python's `re` cannot be interrupted, except by a signal in the main thread. So it gets only those
searches that are cheap at worst, judged by the pattern's shape and the subject's length. All others
go to a slower matcher that counts its steps.
"""

from __future__ import annotations

import re
from functools import cached_property
from itertools import takewhile

from gridkit.classad.limits import CHARACTERS_PER_STEP, MAX_PATTERN_SIZE, LimitExceeded
from gridkit.classad.regex.charsets import in_re_syntax
from gridkit.classad.regex.syntax import START, UNBOUNDED, BadPattern, Syntax
from gridkit.classad.values import from_bytes, to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.classad.limits import Budget
    from gridkit.classad.regex.backtracking import Backtracker, Marks
    from gridkit.classad.regex.syntax import Node

_RE_MOVES_PER_STEP = 256
_STEPS_PER_PATTERN_CHARACTER = 16
_MOST_STEPS_IN_BULK = 500
_LONGEST_OPENING = 12
_MOVES_PER_GROUP_ROUND = 8
_MOST_CACHED_LENGTHS = 256
_MOST_CACHED_WEIGHT = 30_000
_HOPELESS = 2**62


class _Cache(dict[tuple[str, str, bool], "Pattern | None"]):
    """Compiled patterns. It is emptied when their total size grows too large."""

    weight = 0

    def make_room(self, weight: int) -> None:
        self.weight += weight
        if self.weight > _MOST_CACHED_WEIGHT:
            self.clear()
            self.weight = weight


_cache = _Cache()


def as_subject(text: str) -> str:
    """A string with one character for each of its bytes, which is what patterns work on."""
    return text if text.isascii() else to_bytes(text).decode("latin-1")


def from_subject(subject: str) -> str:
    return from_bytes(subject.encode("latin-1"))


def compile_pattern(
    text: str, options: str, budget: Budget, places: bool = False
) -> Pattern | None:
    """Compile a pattern; None if it is bad. Without `places`, matches have no positions."""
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
    _cache.make_room(len(text))
    _cache[key] = pattern
    return pattern


class Pattern:
    """A compiled pattern. A match has the start and end of the whole and each group, or -1."""

    def __init__(self, syntax: Syntax, places: bool) -> None:
        self._syntax = syntax
        self._tree = syntax.tree if places else _without_padding(syntax.tree)
        self._anchored = self._tree[0] == "sequence" and self._tree[1][:1] == [("anchor", START)]
        self._steps_by_length: dict[int, int] = {}
        self._program: Backtracker | None = None

    def search(self, subject: str, start: int, budget: Budget) -> Marks | None:
        length = len(subject) - start
        steps = self._steps_by_length.get(length) or self._worst_steps(length, budget)
        # The counting matcher takes a step for each character, and so could not be cheaper.
        if steps <= length + 32:
            budget.spend(steps)
            match = self._native.search(subject, start)
            if match is None:
                return None
            budget.spend(len(match.regs))
            return tuple([place for group in match.regs for place in group])
        at = start
        while at <= len(subject) and (opening := self._opening.search(subject, at)):
            at = opening.start()
            if marks := self._counted(subject, at, at, budget):
                return marks
            at += 1
        budget.spend(length // CHARACTERS_PER_STEP)
        return None

    def found_in(self, texts: Sequence[str], budget: Budget) -> list[bool]:
        """Whether each text has a match. This is much quicker than a search of each."""
        subjects = texts if "".join(texts).isascii() else list(map(as_subject, texts))
        steps = self._worst_steps(max(map(len, subjects), default=0), budget)
        if steps <= _MOST_STEPS_IN_BULK:
            budget.spend(steps * len(subjects))
            return list(map(bool, map(self._native.search, subjects)))
        budget.spend(len(subjects) + sum(map(len, subjects)) // CHARACTERS_PER_STEP)
        openings = zip(map(self._opening.search, subjects), subjects)
        return [bool(opening and self.search(each, 0, budget)) for opening, each in openings]

    @cached_property
    def _native(self) -> re.Pattern[str]:
        return re.compile(_in_re_syntax(self._tree), re.A)

    @cached_property
    def _opening(self) -> re.Pattern[str]:
        """What every match starts with, as far as `re` can find it without backtracking."""
        items = self._tree[1][:_LONGEST_OPENING] if self._tree[0] == "sequence" else []
        fixed = takewhile(lambda node: node[0] in ("set", "anchor"), items)
        return re.compile(_in_re_syntax(("sequence", fixed)), re.A)

    def match_something(self, subject: str, start: int, budget: Budget) -> Marks | None:
        """A match that begins just at `start` and is not empty."""
        return self._counted(subject, start, start + 1, budget)

    def _counted(self, subject: str, start: int, least_end: int, budget: Budget) -> Marks | None:
        if self._program is None:
            from gridkit.classad.regex.backtracking import Backtracker

            self._program = Backtracker(self._syntax, self._tree, budget)
            _cache.make_room(len(self._program) // 8)
        marks = self._program.match(subject, start, least_end, budget)
        return marks and marks[: 2 * self._syntax.groups + 2]

    def _worst_steps(self, length: int, budget: Budget) -> int:
        moves, ways, _ = _worst_case(self._tree, length, budget)
        # At each choice, `re` may save every group.
        moves = (moves + ways) * (1 + self._syntax.groups // 8)
        steps = (
            1 + (moves + length if self._anchored else moves * (length + 1)) // _RE_MOVES_PER_STEP
        )
        if len(self._steps_by_length) < _MOST_CACHED_LENGTHS:
            self._steps_by_length[length] = steps
        return steps


def _without_padding(tree: Node) -> Node:
    """Drop `.*` around a pattern, as in `.*cern.*`: it matches the same, at more cost."""
    if tree[0] != "sequence":
        return tree
    needed = [
        index
        for index, node in enumerate(tree[1])
        if not (node[0] == "repeat" and node[1][0] == "set" and node[2] == 0)
    ]
    return ("sequence", tree[1][needed[0] : needed[-1] + 1] if needed else [])


def _worst_case(node: Node, length: int, budget: Budget) -> tuple[int, int, bool]:
    """The most moves to try a node in every way, the most ways to match, and if one is empty.

    The figures are hopeless for all that `re` lacks or does differently, too.
    """
    budget.spend(1)
    kind = node[0]
    moves, ways, empty = _HOPELESS, _HOPELESS, True
    if kind in ("set", "anchor"):
        moves, ways, empty = 1, 1, kind == "anchor"
    elif kind == "group":
        moves, ways, empty = _worst_case(node[2], length, budget)
        moves += 2 * ways
    elif kind == "choice":
        all_moves, all_ways, empties = zip(*[_worst_case(each, length, budget) for each in node[1]])
        moves, ways, empty = sum(all_moves + all_ways), sum(all_ways), any(empties)
    elif kind == "sequence":
        moves, ways = 0, 1
        for item in node[1]:
            item_moves, item_ways, item_empty = _worst_case(item, length, budget)
            moves, ways = moves + ways * item_moves, min(ways * item_ways, _HOPELESS)
            empty &= item_empty
    elif kind == "repeat":
        _, body, least, most, _ = node
        body_moves, body_ways, body_empty = _worst_case(body, length, budget)
        rounds = max(1, min(most, length + 1))
        if not body_empty and (body_ways == 1 or rounds == 1):
            moves = rounds * body_moves * (1 if body[0] == "set" else _MOVES_PER_GROUP_ROUND)
            ways, empty = max(1, rounds - least + 1) * body_ways, least == 0
    return min(moves, _HOPELESS), min(ways, _HOPELESS), empty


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
