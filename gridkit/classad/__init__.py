"""The ClassAd language: parse, evaluate, print. classad(7) describes it and this interface."""

from gridkit.classad.ad import ClassAd, to_expression
from gridkit.classad.evaluator import evaluate
from gridkit.classad.limits import MAX_AD_SIZE, Budget, LimitExceeded
from gridkit.classad.printer import unparse
from gridkit.classad.reading import find_ad_end, parse_ad, parse_ads, parse_expression
from gridkit.classad.tree import Expr, rewrite, walk
from gridkit.classad.values import ERROR, UNDEFINED, AbsTime, RelTime

__all__ = [
    "ERROR",
    "MAX_AD_SIZE",
    "UNDEFINED",
    "AbsTime",
    "Budget",
    "ClassAd",
    "Expr",
    "LimitExceeded",
    "RelTime",
    "evaluate",
    "find_ad_end",
    "parse_ad",
    "parse_ads",
    "parse_expression",
    "rewrite",
    "to_expression",
    "unparse",
    "walk",
]
