"""Names in a job's expressions that mean nothing, and what their author probably meant."""

from __future__ import annotations

from gridkit.base.errors import near_miss
from gridkit.classad import unparse
from gridkit.classad.evaluator import SCOPE_NAMES
from gridkit.classad.functions import FUNCTION_NAMES, find_function
from gridkit.classad.lexer import is_plain_name
from gridkit.classad.tree import Binary, Call, List, Literal, NestedAd, Reference, Select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.broker.table.resources import Resources
    from gridkit.classad import ClassAd, Expr

_MOST_MISTAKES = 20  # each costs a comparison with every known name
_LONGEST_NAME = 200


class TypoFinder:
    def __init__(self, job: ClassAd, resources: Resources) -> None:
        self._job = job
        self._ce_names = resources.names
        self._left = _MOST_MISTAKES
        self._hints: list[str] = []
        self._referred: list[str] = []

    def read(self, expr: Expr) -> tuple[Expr, list[str]]:
        """The expression corrected, and the mistakes in it and in the attributes that it uses."""
        self._hints, self._referred = [], []
        if type(expr) is Literal and type(expr.value) is str:
            self._note("this is a string; write an expression without quotes around it")
        corrected = self._corrected(expr)
        seen = set()
        while self._referred:
            if (key := self._referred.pop()) not in seen:
                seen.add(key)
                self._corrected(self._job[key])
        return corrected, list(dict.fromkeys(self._hints))

    def _corrected(self, node: Expr, *, may_be_text: bool = False) -> Expr:
        if not self._left or type(node) is NestedAd:
            return node
        if type(node) is Reference:
            return self._bare_name(node, may_be_text)
        if type(node) is Select and type(node.base) is Reference and node.base.key in SCOPE_NAMES:
            return self._scoped_name(node, node.base.key)
        if type(node) is Call:
            function = find_function(node.key)
            if function is None:
                meant = self._missing("there is no function", node.name, FUNCTION_NAMES)
                node = Call(meant, node.args)
            elif function.lazy and node.key != "ifthenelse":
                return node  # its arguments may be evaluated in some other ad
        children = [
            self._corrected(child, may_be_text=_takes_text(node, at))
            for at, child in enumerate(node.children())
        ]
        return node.with_children(children)

    def _bare_name(self, node: Reference, may_be_text: bool) -> Expr:
        if self._is_the_jobs(node.key) or node.key in self._ce_names or node.key in SCOPE_NAMES:
            return node
        known = [*self._ce_names.values(), *self._job]
        # The spool keeps no quotes around a name that needs none, so its place has to tell.
        if not is_plain_name(node.name) or (may_be_text and not _meant(node.name, known)):
            text = Literal(node.name)
            self._note(
                f"'{node.name}' names an attribute, in single quotes or none; "
                f"a string needs double quotes: {unparse(text)}"
            )
            return text
        return Reference(self._missing("neither the job nor any CE has", node.name, known))

    def _scoped_name(self, node: Select, scope: str) -> Expr:
        if scope in ("other", "target") and node.key not in self._ce_names:
            meant = self._missing("no CE has", node.name, list(self._ce_names.values()))
            return Select(node.base, meant)
        if scope in ("my", "self") and not self._is_the_jobs(node.key):
            if node.key in self._ce_names:
                self._note(f"the job has no {node.name}; did you mean other.{node.name}?")
                return Select(Reference("other"), node.name)
            return Select(node.base, self._missing("the job has no", node.name, list(self._job)))
        return node

    def _is_the_jobs(self, key: str) -> bool:
        if key in self._job.entries:
            self._referred.append(key)
        return key in self._job.entries

    def _missing(self, lack: str, name: str, known: list[str]) -> str:
        meant = _meant(name, known)
        self._note(f"{lack} {name}; did you mean {meant}?" if meant else f"{lack} {name}")
        return meant or name

    def _note(self, hint: str) -> None:
        self._left = max(0, self._left - 1)
        self._hints.append(hint)


def _meant(name: str, known: list[str]) -> str | None:
    """The name that was probably meant: a near miss, or the only one with this ending."""
    if len(name) > _LONGEST_NAME:
        return None
    longer = [each for each in known if each.lower().endswith(name.lower())]
    return near_miss(name, known) or (longer[0] if len(longer) == 1 and len(name) > 5 else None)


def _takes_text(node: Expr, at: int) -> bool:
    """Whether this operand is usually a string, so that a bare name may lack its quotes."""
    if type(node) is Binary:
        other_side = node.children()[1 - at]
        return node.op in ("==", "!=", "is", "isnt") and type(other_side) is not Literal
    if type(node) is Call:
        return node.key == "member" or (node.key.startswith("regexp") and at == 0)
    return type(node) is List
