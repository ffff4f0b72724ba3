"""The gLite broker's own functions: gang matching, and VOMS rules."""

from __future__ import annotations

from gridkit.classad.ad import ClassAd
from gridkit.classad.evaluator import outermost
from gridkit.classad.fqan import fqan_matches
from gridkit.classad.functions import builtin
from gridkit.classad.limits import CHARACTERS_PER_STEP
from gridkit.classad.values import ERROR, UNDEFINED, refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad.evaluator import Evaluation
    from gridkit.classad.limits import Budget
    from gridkit.classad.tree import Expr
    from gridkit.classad.values import Value


def _verdicts(evaluation: Evaluation, scope: ClassAd, members: Expr, test: Expr) -> Value:
    """Each ad of a list with the test's result, in which `target` is that ad."""
    ads = evaluation.value(members, scope)
    if type(ads) is not list:
        return refusal(ads)
    if any(type(ad) is not ClassAd for ad in ads):
        return ERROR
    outside = evaluation.gang
    verdicts = []
    for ad in ads:
        evaluation.gang = (outermost(scope), ad)
        verdicts.append((ad, evaluation.value(test, scope)))
    evaluation.gang = outside
    return verdicts if all(type(passed) is bool for _, passed in verdicts) else ERROR


@builtin("anyMatch", lazy=True)
def any_match(evaluation: Evaluation, scope: ClassAd, members: Expr, test: Expr) -> Value:
    verdicts = _verdicts(evaluation, scope, members, test)
    return any(passed for _, passed in verdicts) if type(verdicts) is list else verdicts


@builtin("allMatch", lazy=True)
def all_match(evaluation: Evaluation, scope: ClassAd, members: Expr, test: Expr) -> Value:
    verdicts = _verdicts(evaluation, scope, members, test)
    return all(passed for _, passed in verdicts) if type(verdicts) is list else verdicts


@builtin("whichMatch", lazy=True)
def which_match(evaluation: Evaluation, scope: ClassAd, members: Expr, test: Expr) -> Value:
    verdicts = _verdicts(evaluation, scope, members, test)
    if type(verdicts) is not list:
        return verdicts
    return [ad for ad, passed in verdicts if passed] or UNDEFINED


@builtin("fqanMember", metered=True)
def fqan_member(budget: Budget, claim: Value, rules: Value) -> Value:
    """Whether `VOMS:<fqan>` or `DENY:<fqan>` is covered by a rule with the same prefix."""
    if type(claim) is list:
        claim, rules = rules, claim
    if type(claim) is not str or type(rules) is not list:
        return refusal(claim, rules)
    prefix, colon, fqan = claim.partition(":")
    if not colon:
        return ERROR
    for rule in rules:
        if type(rule) is str and rule.startswith(prefix + colon):
            # At worst, each piece of the rule is compared at each place in the FQAN.
            budget.spend(rule.count("*") + len(rule) * len(claim) // CHARACTERS_PER_STEP**2)
            budget.spend(len(claim) // CHARACTERS_PER_STEP)
            if fqan_matches(fqan, rule.partition(":")[2]):
                return True
    return False
