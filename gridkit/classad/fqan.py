"""VOMS attribute names, such as /atlas/uk/Role=production, and the rules that admit them."""

from __future__ import annotations


def vo_of(name: str) -> str:
    """The VO of an FQAN. A VO's own name stays as it is."""
    return name.lstrip("/").partition("/")[0]


def fqan_matches(fqan: str, rule: str) -> bool:
    """Whether a rule, without its `VOMS:` or `DENY:`, covers an FQAN.

    The whole group path and the role must agree, in case too. No role is `Role=NULL`, a capability
    is ignored, and `*` in the rule stands for any text.
    """
    group, role = _group_and_role(fqan)
    group_rule, role_rule = _group_and_role(rule)
    return group.startswith("/") and _fits(group, group_rule) and _fits(role, role_rule)


def _group_and_role(fqan: str) -> tuple[str, str]:
    group, _, role = fqan.partition("/Capability=")[0].partition("/Role=")
    return group, role or "NULL"


def _fits(text: str, pattern: str) -> bool:
    if "*" not in pattern:
        return text == pattern
    first, *middle, last = pattern.split("*")
    at = len(first)
    for piece in middle:
        at = text.find(piece, at)
        if at < 0:
            return False
        at += len(piece)
    return text.startswith(first) and text.endswith(last, at)
