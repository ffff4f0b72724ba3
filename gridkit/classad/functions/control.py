"""Functions that decide for themselves what is evaluated, and in which scope."""

from __future__ import annotations

from gridkit.base.errors import SourceError
from gridkit.classad.ad import ClassAd
from gridkit.classad.evaluator import SCOPE_NAMES
from gridkit.classad.functions import builtin
from gridkit.classad.functions.conversion import CondorPrinter, to_string
from gridkit.classad.limits import LimitExceeded
from gridkit.classad.operators import truth
from gridkit.classad.reading import parse_expression
from gridkit.classad.tree import Conditional, Reference, Select
from gridkit.classad.values import ERROR, UNDEFINED, fold_case, refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.evaluator import Evaluation
    from gridkit.classad.tree import Expr
    from gridkit.classad.values import Value

_STEPS_PER_PARSED_CHARACTER = 2


@builtin("ifThenElse", lazy=True)
def if_then_else(
    evaluation: Evaluation, scope: ClassAd, test: Expr, then: Expr, otherwise: Expr
) -> Value:
    return evaluation.value(Conditional(test, then, otherwise), scope)


@builtin("debug")
def debug(value: Value) -> Value:
    return value


@builtin("eval", lazy=True, pure=False)
def evaluate_text(evaluation: Evaluation, scope: ClassAd, source: Expr) -> Value:
    text = to_string(evaluation.budget, evaluation.value(source, scope))
    if type(text) is not str:
        return ERROR
    evaluation.budget.spend(len(text) * _STEPS_PER_PARSED_CHARACTER)
    try:
        expr = parse_expression(text, "<eval>")
    except LimitExceeded:
        raise
    except SourceError:
        return ERROR
    return evaluation.value(expr, scope)


@builtin("unparse", lazy=True, pure=False)
def unparse_attribute(evaluation: Evaluation, scope: ClassAd, name: Expr) -> Value:
    if type(name) is not Reference:
        return "" if type(name) is Select else ERROR
    text = CondorPrinter().text(scope[name.key]) if name.key in scope else ""
    evaluation.budget.spend(len(text) // 2)
    return text


def _definition(evaluation: Evaluation, scope: ClassAd, name: Expr) -> tuple[Expr, ClassAd] | None:
    """The expression that `a` or `a.b` names, and the ad it is in."""
    if type(name) is Reference:
        ad = evaluation.holder(name.key, scope, bare=True)
    elif type(name) is Select and type(base := evaluation.value(name.base, scope)) is ClassAd:
        ad = evaluation.holder(name.key, base, bare=False)
    else:
        return None
    return None if ad is None else (ad[name.key], ad)


@builtin("unresolved", lazy=True, pure=False)
def unresolved(
    evaluation: Evaluation, scope: ClassAd, name: Expr, pattern: Expr | None = None
) -> Value:
    """The names that an attribute depends on and its ad lacks; or whether one fits a pattern."""
    if type(name) not in (Reference, Select):
        return ERROR
    definition = _definition(evaluation, scope, name)
    if definition is None:
        return UNDEFINED
    names = _missing_names(evaluation, *definition)
    if pattern is None:
        return ",".join(names)
    from gridkit.classad.functions.patterns import regexp_member

    found = regexp_member(evaluation.budget, evaluation.value(pattern, scope), names, "i")
    return ERROR if found is UNDEFINED else found


def _missing_names(evaluation: Evaluation, expr: Expr, ad: ClassAd) -> list[str]:
    missing: dict[str, str] = {}
    followed = set()
    pending = [expr]
    while pending:
        node = pending.pop()
        if type(node) is Reference:
            name = shown = node.name
        elif type(node) is Select and type(node.base) is Reference:
            if node.base.key in ("other", "target"):
                if node.key not in (evaluation.counterpart(ad) or ()):
                    missing.setdefault(node.key, node.name)
                continue
            own = node.base.key in ("my", "self")
            name = node.name if own else node.base.name
            shown = name if own else f"{name}.{node.name}"
        else:
            children = node.children()
            evaluation.budget.spend(2 * len(children))
            pending += reversed(children)
            continue
        key = fold_case(name)
        holder = evaluation.holder(key, ad, bare=False)
        if holder is None and key not in SCOPE_NAMES:
            missing.setdefault(fold_case(shown), shown)
        elif holder is not None and key not in followed:
            followed.add(key)
            pending.append(holder[key])
    return [missing[key] for key in sorted(missing)]


@builtin("evalInEachContext", lazy=True, pure=False)
def evaluate_in_each(evaluation: Evaluation, scope: ClassAd, expr: Expr, contexts: Expr) -> Value:
    definition = _definition(evaluation, scope, expr)
    ads = evaluation.value(contexts, scope)
    if type(ads) is not list:
        return refusal(ads)
    outside = evaluation.context
    results = []
    for ad in ads:
        if type(ad) is ClassAd:
            evaluation.context = ad
            results.append(evaluation.value(definition[0] if definition else expr, ad))
        else:
            results.append(refusal(ad))
    evaluation.context = outside
    return results


@builtin("countMatches", lazy=True, pure=False)
def count_matches(evaluation: Evaluation, scope: ClassAd, expr: Expr, contexts: Expr) -> Value:
    results = evaluate_in_each(evaluation, scope, expr, contexts)
    return ERROR if results is ERROR else sum(truth(result) is True for result in results or ())
