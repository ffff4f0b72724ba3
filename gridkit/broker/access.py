"""Which CEs admit a VO, by their GlueCEAccessControlBaseRule, and through which of their views."""

from __future__ import annotations

from gridkit.broker.table.resources import EXCLUDED, RULES
from gridkit.classad.fqan import fqan_matches, vo_of
from gridkit.classad.values import fold_case

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.broker.table.resources import Resources


class Access:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._rules = rules = resources.attribute(RULES)
        # A lone string counts as a list of one.
        self._lone_codes: dict[str, list[int]] = {}
        for code in range(*rules.ends[:2]):
            self._lone_codes.setdefault(rules.values[code], []).append(code)
        # The rules, under the VO that they name. Those with a wildcard there are under "*".
        self._allowing: dict[str, list[str]] = {}
        self._denying: dict[str, list[str]] = {}
        for rule in {*rules.words, *self._lone_codes}:
            scheme, _, subject = fold_case(rule).partition(":")
            if scheme in ("vo", "voms", "deny"):
                vo = vo_of(subject.removeprefix("vo:").removeprefix("voms:"))
                by_vo = self._denying if scheme == "deny" else self._allowing
                by_vo.setdefault("*" if "*" in vo else vo, []).append(rule)

    def rows(self, vo: str, fqan: str) -> tuple[int, int]:
        """The row that stands for each CE, and those that admit the job. `vo` may be empty."""
        resources = self._resources
        allowed = self._covered(self._allowing, vo, fqan)
        if not vo:
            allowed |= self._rules.missing_rows
        admitted = allowed & ~self._covered(self._denying, vo, fqan) & ~self.excluded(vo)
        shown = resources.one_row_each(admitted)
        # A CE's own rules count only where no view claims the job.
        claimed = (resources.everything ^ resources.view_rows) & ~resources.one_row_each(allowed)
        return shown, shown & admitted & ~claimed

    def vos(self) -> list[str]:
        """The VOs that some rule admits by name, in lower case."""
        return [vo for vo in self._allowing if vo != "*"]

    def excluded(self, vo: str) -> int:
        """The rows that the site lists in gridkit.conf close to this VO."""
        if EXCLUDED not in self._resources.names:
            return 0
        closed_to = self._resources.attribute(EXCLUDED)
        return closed_to.member(vo)[0] | closed_to.member("*")[0]

    def _covered(self, by_vo: dict[str, list[str]], vo: str, fqan: str) -> int:
        candidates = by_vo.get(fold_case(vo), []) + by_vo.get("*", [])
        found = [rule for rule in candidates if _covers(rule, vo, fqan)]
        rows = self._rules.listing(found)
        for code in (code for rule in found for code in self._lone_codes.get(rule, ())):
            rows |= self._rules.between(code, code + 1)
        return rows


def _covers(rule: str, vo: str, fqan: str) -> bool:
    scheme, _, subject = rule.partition(":")
    if scheme.lower() == "vo":
        return subject == "*" or (bool(vo) and fold_case(subject) == fold_case(vo))
    if scheme.lower() == "deny" and subject.lower().startswith(("vo:", "voms:")):
        return _covers(subject, vo, fqan)
    if not subject.startswith(("/", "*")):
        return scheme.lower() == "deny" and _covers(f"VO:{subject}", vo, fqan)
    return bool(fqan) and fqan_matches(fqan, subject)
