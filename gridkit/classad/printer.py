"""Trees, ads and values as text that parses back to the same thing."""

from __future__ import annotations

from gridkit.classad.ad import to_expression
from gridkit.classad.lexer import ESCAPES, is_number, is_plain_name
from gridkit.classad.limits import MAX_AD_SIZE, LimitExceeded
from gridkit.classad.operators import POSTFIX_PRECEDENCE, PRECEDENCE, UNARY_PRECEDENCE
from gridkit.classad.tree import (
    Binary,
    Call,
    Conditional,
    Expr,
    List,
    Literal,
    Logical,
    NestedAd,
    Reference,
    Select,
    Subscript,
    Unary,
)
from gridkit.classad.values import to_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.classad.values import Value

_ESCAPED = {char: "\\" + letter for letter, char in ESCAPES.items()}


def unparse(thing: Value) -> str:
    """An expression, an ad or a value, on one line."""
    return _PRINTER.value(thing)


def escape(char: str) -> str:
    return _ESCAPED.get(char) or "".join(f"\\{byte:03o}" for byte in to_bytes(char))


def _precedence(expr: Expr) -> float:
    if type(expr) is Binary or type(expr) is Logical:
        # `a ?: b` takes in any `.c` or `[c]` after it, so it binds a little less than they do.
        return PRECEDENCE.get(expr.op, POSTFIX_PRECEDENCE - 0.5)
    if type(expr) is Unary:
        return UNARY_PRECEDENCE
    return 0 if type(expr) is Conditional else POSTFIX_PRECEDENCE


class Printer:
    """Prints only the parentheses that are needed. A subclass may change the style."""

    comma = ", "
    list_brackets = ("{", "}")
    ad_brackets = ("[", "]")
    before_unary = ""

    def value(self, value: Value) -> str:
        if type(value) is not list:
            return self.text(to_expression(value))
        # A list that took few steps to make may hold one large ad many times over.
        items = []
        size = 0
        for item in value:
            items.append(self.value(item))
            size += len(items[-1])
            if size > MAX_AD_SIZE:
                raise LimitExceeded(
                    f"a list prints longer than the limit of {MAX_AD_SIZE:,} characters"
                )
        return self.comma.join(items).join(self.list_brackets)

    def text(self, expr: Expr, least: float = 0) -> str:
        """`expr`, in parentheses if it binds less tightly than `least`."""
        if type(expr) is Literal:
            return self.literal(expr)
        if type(expr) is Reference:
            return self._name(expr.name)
        level = _precedence(expr)
        text = self._compound(expr, level)
        return f"({text})" if level < least else text

    def literal(self, expr: Literal) -> str:
        return expr.spelling or self.quote(expr.value, '"')

    def pairs(self, expr: NestedAd) -> Sequence[tuple[str, Expr]]:
        return expr.pairs

    def quote(self, text: str, mark: str) -> str:
        text = text.replace("\\", "\\\\").replace(mark, "\\" + mark)
        if not text.isprintable():
            text = "".join([char if char.isprintable() else escape(char) for char in text])
        return mark + text + mark

    def _name(self, name: str) -> str:
        return name if is_plain_name(name) else self.quote(name, "'")

    def _compound(self, expr: Expr, level: float) -> str:
        if type(expr) is Select:
            base = self.text(expr.base, level)
            if type(expr.base) is Literal:
                base = f"({base})"
            return f"{base}.{self._name(expr.name)}"
        if type(expr) is Binary:
            left, right = (level + 0.5, level) if expr.op == "?:" else (level, level + 1)
            return f"{self.text(expr.left, left)} {expr.op} {self.text(expr.right, right)}"
        if type(expr) is Logical:
            return f" {expr.op} ".join([self.text(item, level + 1) for item in expr.operands])
        if type(expr) is Call:
            return f"{self._name(expr.name)}({self.comma.join(map(self.text, expr.args))})"
        if type(expr) is List:
            return self.comma.join(map(self.text, expr.items)).join(self.list_brackets)
        if type(expr) is NestedAd:
            pairs = [f"{self._name(name)} = {self.text(item)}" for name, item in self.pairs(expr)]
            return "; ".join(pairs).join(self.ad_brackets)
        if type(expr) is Subscript:
            return f"{self.text(expr.base, level)}[{self.text(expr.position)}]"
        if type(expr) is Unary:
            operand = self.text(expr.operand, level)
            if expr.op == "-" and is_number(operand):
                operand = f"({operand})"  # or the sign would become part of the number
            return self.before_unary + expr.op + operand
        test, then, otherwise = expr.children()
        return f"{self.text(test, 1)} ? {self.text(then)} : {self.text(otherwise)}"


_PRINTER = Printer()
