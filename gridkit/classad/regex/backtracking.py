"""A matcher that pays for each step it takes, for patterns that `re` might never finish."""

from __future__ import annotations

import re

from gridkit.classad.limits import CHARACTERS_PER_STEP
from gridkit.classad.regex.charsets import in_re_syntax
from gridkit.classad.regex.syntax import UNBOUNDED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.limits import Budget
    from gridkit.classad.regex.syntax import Node, Syntax

    # Positions in the subject, or -1: the start and end of each group, then scratch space.
    Marks = tuple[int, ...]

_STEPS_PER_INSTRUCTION = 4
_STEPS_PER_SCANNER = 100


class Backtracker:
    """A pattern as a list of instructions, each a tuple whose first item names it."""

    def __init__(self, syntax: Syntax, tree: Node, budget: Budget) -> None:
        self._names = syntax.names
        self._mark_count = 2 * syntax.groups + 2
        self._code: list[Node] = []
        self._emit(tree, budget)
        self._code.append(("done",))

    def __len__(self) -> int:
        return len(self._code)

    def match(self, text: str, start: int, least_end: int, budget: Budget) -> Marks | None:
        """The first match that begins at `start`, and ends at `least_end` or later."""
        budget.spend(self._mark_count // CHARACTERS_PER_STEP)
        blank = (-1,) * self._mark_count
        found = self._run(0, text, start, blank, least_end, budget)
        return None if found is None else (start, found[0], *found[1][2:])

    def _scratch_mark(self) -> int:
        self._mark_count += 1
        return self._mark_count - 1

    def _emit(self, node: Node, budget: Budget) -> None:
        budget.spend(_STEPS_PER_INSTRUCTION)
        code = self._code
        kind = node[0]
        if kind == "set":
            code.append(node)
        elif kind == "anchor":
            code.append((kind, re.compile(node[1], re.A).match))
        elif kind == "backreference":
            group = self._names[node[1]] if isinstance(node[1], str) else node[1]
            code.append((kind, 2 * group, node[2]))
        elif kind == "sequence":
            for item in node[1]:
                self._emit(item, budget)
        elif kind == "choice":
            self._emit_choice(node[1], budget)
        elif kind == "repeat":
            self._emit_repeat(node, budget)
        elif kind == "group":
            opened = self._scratch_mark()
            code.append(("mark", opened))
            self._emit(node[2], budget)
            code.append(("capture", 2 * node[1], opened))
        else:
            # The body runs on its own, so that nothing backtracks into it.
            head = self._reserve()
            self._emit(node[1], budget)
            code.append(("done",))
            code[head] = (kind, len(code), *node[2:])

    def _reserve(self) -> int:
        self._code.append(())
        return len(self._code) - 1

    def _emit_choice(self, branches: list[Node], budget: Budget) -> None:
        exits = []
        for branch in branches[:-1]:
            fork = self._reserve()
            self._emit(branch, budget)
            exits.append(self._reserve())
            self._code[fork] = ("fork", fork + 1, len(self._code))
        self._emit(branches[-1], budget)
        for place in exits:
            self._code[place] = ("jump", len(self._code))

    def _emit_repeat(self, node: Node, budget: Budget) -> None:
        _, body, least, most, greedy = node
        code = self._code
        if body[0] == "set" and greedy:
            budget.spend(_STEPS_PER_SCANNER)
            code.append(("run", re.compile(in_re_syntax(body[1]) + "*").match, least, most))
            return
        endless = most == UNBOUNDED
        for _ in range(least - endless):
            self._emit(body, budget)
        forks = []
        if endless:
            forks = [] if least else [self._reserve()]
            top, entered = len(code), self._scratch_mark()
            code.append(("mark", entered))
            self._emit(body, budget)
            code.append(("leave if empty", entered, len(code) + 3))
            forks.append(self._reserve())
            code.append(("jump", top))
        else:
            for _ in range(most - least):
                forks.append(self._reserve())
                self._emit(body, budget)
        for fork in forks:
            code[fork] = ("fork", fork + 1, len(code)) if greedy else ("fork", len(code), fork + 1)

    def _run(
        self, step: int, text: str, at: int, marks: Marks, least_end: int, budget: Budget
    ) -> tuple[int, Marks] | None:
        """Follows the code from `step` to a "done" at `least_end` or later: the place and marks."""
        code = self._code
        cost = 1 + len(marks) // CHARACTERS_PER_STEP
        # Each choice not yet taken: its step and marks, and the range of places to resume at.
        choices: list[tuple[int, Marks, int, int]] = []
        while True:
            budget.spend(cost)
            instruction = code[step]
            kind = instruction[0]
            step += 1
            if kind == "set":
                if text[at : at + 1] in instruction[1]:
                    at += 1
                    continue
            elif kind == "run":
                end = instruction[1](text, at, at + instruction[3]).end()
                budget.spend((end - at) // CHARACTERS_PER_STEP)
                if end >= at + instruction[2]:
                    choices.append((step, marks, at + instruction[2], end))
            elif kind == "fork":
                choices.append((instruction[2], marks, at, at))
                step = instruction[1]
                continue
            elif kind == "jump":
                step = instruction[1]
                continue
            elif kind == "done":
                if at >= least_end:
                    return at, marks
            elif moved := self._rare(instruction, step, text, at, marks, budget):
                step, at, marks = moved
                continue
            if not choices:
                return None
            step, marks, first, at = choices.pop()
            if at > first:
                choices.append((step, marks, first, at - 1))

    def _rare(
        self, instruction: Node, step: int, text: str, at: int, marks: Marks, budget: Budget
    ) -> tuple[int, int, Marks] | None:
        """Run a rare instruction. Returns the next step, place and marks, or None if it fails."""
        kind, operand = instruction[:2]
        if kind == "mark":
            return step, at, (*marks[:operand], at, *marks[operand + 1 :])
        if kind == "capture":
            return step, at, (*marks[:operand], marks[instruction[2]], at, *marks[operand + 2 :])
        if kind == "leave if empty":
            return instruction[2] if marks[operand] == at else step, at, marks
        if kind == "anchor":
            return (step, at, marks) if operand(text, at) else None
        if kind == "backreference":
            wanted = text[marks[operand] : marks[operand + 1]].encode("latin-1")
            here = text[at : at + len(wanted)].encode("latin-1")
            budget.spend(len(wanted) // CHARACTERS_PER_STEP)
            same = here.lower() == wanted.lower() if instruction[2] else here == wanted
            return (step, at + len(wanted), marks) if same and marks[operand] >= 0 else None
        if kind == "atomic":
            found = self._run(step, text, at, marks, 0, budget)
            return None if found is None else (operand, *found)
        back, negated = instruction[2:]
        found = self._run(step, text, at - back, marks, 0, budget) if at >= back else None
        if found is None:
            return (operand, at, marks) if negated else None
        return None if negated else (operand, at, found[1])
