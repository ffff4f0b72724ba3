"""Values as JSON."""

from __future__ import annotations

import json

from gridkit.classad.ad import ClassAd
from gridkit.classad.evaluator import Evaluation
from gridkit.classad.functions.timetext import time_text
from gridkit.classad.limits import CHARACTERS_PER_STEP, MAX_NESTING, Budget, LimitExceeded
from gridkit.classad.tree import Reference
from gridkit.classad.values import ERROR, UNDEFINED, AbsTime, RelTime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.values import Value

_STEPS_PER_MEMBER = 4
# JSON has no words for these, but readers round a number this large to infinity.
_NOT_FINITE = {"inf": "1e999", "-inf": "-1e999", "nan": '{"real": "NaN"}'}


def to_json(value: Value, my: ClassAd | None, other: ClassAd | None, budget: Budget) -> str:
    """One line. An ad becomes an object of its attributes' values in the match of these two."""

    def text(value: Value, level: int) -> str:
        if level > MAX_NESTING:
            raise LimitExceeded(f"a value nests deeper than the limit of {MAX_NESTING} levels")
        if type(value) is list:
            return "[" + ", ".join([text(item, level + 1) for item in value]) + "]"
        if type(value) is ClassAd:
            members = []
            for name in value:
                budget.spend(len(name) // CHARACTERS_PER_STEP + _STEPS_PER_MEMBER)
                member = Evaluation(my, other, budget).run(Reference(name), value)
                members.append(f"{json.dumps(name)}: {text(member, level + 1)}")
            return "{" + ", ".join(members) + "}"
        if type(value) is AbsTime:
            return f'{{"absTime": {text(time_text(value), level)}}}'
        if type(value) is RelTime:
            return f'{{"relTime": {text(value.seconds, level)}}}'
        if type(value) is float:
            return _NOT_FINITE.get(repr(value), repr(value))
        if value is ERROR:
            return '{"error": true}'
        return json.dumps(None if value is UNDEFINED else value)

    return text(value, 0)
