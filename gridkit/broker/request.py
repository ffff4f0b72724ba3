"""What a job's ad asks of the broker."""

from __future__ import annotations

from math import isfinite

from gridkit.classad import UNDEFINED
from gridkit.classad.tree import Binary, Literal, Logical, Reference, Select, Unary
from gridkit.classad.values import fold_case

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad import ClassAd, Expr
    from gridkit.classad.values import Value


def of_ce(name: str) -> Expr:
    return Select(Reference("other"), name)


DEFAULT_RANK = Unary("-", of_ce("GlueCEStateEstimatedResponseTime"))

# Each size that a job may ask for, and the attribute of the CE that must be at least as large.
_SIZES = {
    "CpuNumber": "GlueCEInfoTotalCPUs",
    "NodeNumber": "GlueCEInfoTotalCPUs",
    "SMPGranularity": "GlueHostArchitectureSMPSize",
}
_RARE = frozenset(map(fold_case, (*_SIZES, "VOMS_FQAN", "FuzzyRank")))


class Request:
    """`vo` and `fqan` are empty for a job without a VO. `fuzziness` is None without FuzzyRank."""

    fuzziness: float | None = None
    # The clauses that the job's sizes add, each with the attribute that it comes from.
    sizes: tuple[tuple[str, Expr], ...] = ()

    def __init__(self, job: ClassAd, vo: str | None) -> None:
        if vo is not None:
            job = job.copy()
            job["VirtualOrganisation"] = vo
        self.job = job
        self.vo: str = self._setting("VirtualOrganisation", (str,), "a string", "")
        self.fqan = self.vo and f"/{self.vo}"
        entries = job.entries
        self.clauses = _conjuncts(entries["requirements"][1]) if "requirements" in entries else []
        self.rank = entries["rank"][1] if "rank" in entries else DEFAULT_RANK
        if not _RARE.isdisjoint(entries):
            self._read_rare_settings()

    def _read_rare_settings(self) -> None:
        fqan = self._setting("VOMS_FQAN", (str,), "a string", "")
        # A group of another VO must not open that VO's doors.
        if self.vo and fold_case(f"{fqan}/").startswith(fold_case(f"/{self.vo}/")):
            self.fqan = fqan
        if self._setting("FuzzyRank", (bool,), "true or false", False):
            self.fuzziness = self._setting("fuzzy_factor", (int, float), "a number", 1)
            if not isfinite(self.fuzziness):
                raise self.job.error_at("fuzzy_factor", "fuzzy_factor must be a finite number")
        for name, limit in _SIZES.items():
            if name in self.job and not (name == "NodeNumber" and "CpuNumber" in self.job):
                size = self._setting(name, (int,), "a whole number", 0)
                if size < 1:
                    raise self.job.error_at(name, f"{name} must be at least 1")
                self.sizes += ((name, Binary(">=", of_ce(limit), Literal(size))),)

    def _setting(self, name: str, kinds: tuple[type, ...], wanted: str, default: Value) -> Value:
        value = self.job.evaluate(name)
        if type(value) in kinds:
            return value
        if value is UNDEFINED and name not in self.job:
            return default
        raise self.job.error_at(name, f"{name} must be {wanted}")


def _conjuncts(expr: Expr) -> list[Expr]:
    if type(expr) is not Logical or expr.op != "&&":
        return [expr]
    clauses = []
    for operand in expr.operands:
        if type(operand) is Logical:
            clauses += _conjuncts(operand)
        else:
            clauses.append(operand)
    return clauses
