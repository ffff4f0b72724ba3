"""The built-in functions. Each family is a module that loads when one of its names is called."""

from __future__ import annotations

from gridkit.classad.limits import CHARACTERS_PER_STEP, Budget
from gridkit.classad.values import ERROR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import TypeVar

    from gridkit.classad.values import Value

    Body = TypeVar("Body", bound=Callable[..., Value])

_FAMILIES = {
    "lists": "member identicalMember size sum avg min max anyCompare allCompare",
    "conversion": "isUndefined isError isString isInteger isReal isBoolean isList isClassAd"
    " isAbsTime isRelTime int real bool string",
    "numbers": "floor ceiling ceil round pow quantize random",
    "strings": "strcat join toLower toUpper substr strcmp stricmp split splitUserName splitSlotName"
    " versioncmp versionLT versionLE versionEQ versionGE versionGT version_in_range",
    "stringlists": "stringListSize stringListSum stringListAvg stringListMin stringListMax"
    " stringListMember stringListIMember stringListSubsetMatch stringListISubsetMatch"
    " stringListsIntersect",
    "patterns": "regexp regexpMember stringList_regexpMember regexps replace replaceAll",
    "times": "time currentTime timeZoneOffset dayTime absTime relTime getYear getMonth getDayOfYear"
    " getDayOfMonth getDayOfWeek getDays getHours getMinutes getSeconds splitTime formatTime"
    " interval",
    "commandlines": "argsToList listToArgs envV1ToV2 mergeEnvironment",
    "control": "ifThenElse debug eval unparse unresolved evalInEachContext countMatches",
    "glite": "anyMatch allMatch whichMatch fqanMember",
}
FUNCTION_NAMES = [name for names in _FAMILIES.values() for name in names.split()]
_FAMILY_OF = {key: family for family, names in _FAMILIES.items() for key in names.lower().split()}
_VARIADIC = 0x04  # inspect.CO_VARARGS; that module takes longer to load than all of this package

_loaded: dict[str, Function] = {}


class Function:
    """A built-in function. The parameters of its `body` say how many arguments it takes.

    A `lazy` body gets the evaluation, the scope and its arguments as trees; only the evaluator can
    call it. Any other is a plain function of values: call it through `apply`. A `metered` body gets
    the budget first. The result of one that is not `pure` depends on more than its arguments: on
    the clock, on chance, or on attributes that its arguments do not name.
    """

    __slots__ = ("_least", "_most", "body", "lazy", "metered", "pure")

    def __init__(self, body: Callable[..., Value], lazy: bool, pure: bool, metered: bool) -> None:
        self.body = body
        self.lazy = lazy
        self.pure = pure
        self.metered = metered
        named = body.__code__.co_argcount - 2 * lazy - metered
        self._least = named - len(body.__defaults__ or ())
        self._most = float("inf") if body.__code__.co_flags & _VARIADIC else named

    def takes(self, count: int) -> bool:
        return self._least <= count <= self._most

    def apply(self, values: Sequence[Value], budget: Budget | None = None) -> Value:
        """The result for these arguments. It raises nothing but LimitExceeded."""
        if not self._least <= len(values) <= self._most:
            return ERROR
        if budget is not None:
            budget.spend(sum(map(_weight, values)))
        return self.body(budget or Budget(), *values) if self.metered else self.body(*values)


def _weight(value: Value) -> int:
    if type(value) is str:
        return 1 + len(value) // CHARACTERS_PER_STEP
    return len(value) if type(value) is list else 1


def builtin(
    *names: str, lazy: bool = False, pure: bool = True, metered: bool = False
) -> Callable[[Body], Body]:
    """Registers the decorated function under these names."""

    def register(body: Body) -> Body:
        for name in names:
            _loaded[name.lower()] = Function(body, lazy, pure, metered)
        return body

    return register


def find_function(key: str) -> Function | None:
    """The function with this lower-case name. A call of an unknown one evaluates to ERROR."""
    if key not in _loaded and key in _FAMILY_OF:
        __import__(f"{__name__}.{_FAMILY_OF[key]}")
    return _loaded.get(key)
