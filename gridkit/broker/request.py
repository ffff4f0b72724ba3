"""What a job's ad asks of the broker."""

from __future__ import annotations

from math import isfinite

from gridkit.classad import UNDEFINED
from gridkit.classad.tree import Binary, Call, Literal, Logical, Reference, Select, Unary
from gridkit.classad.values import fold_case

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.broker.data.inputdata import InputData
    from gridkit.classad import ClassAd, Expr
    from gridkit.classad.values import Value


def of_ce(name: str) -> Expr:
    return Select(Reference("other"), name)


def is_close_to(se: str) -> Expr:
    return Call("Member", [Literal(se), of_ce("GlueCESEBindGroupSEUniqueID")])


DEFAULT_RANK = Unary("-", of_ce("GlueCEStateEstimatedResponseTime"))
_NO_VO = Literal("")

# Each size that a job may ask for, and the attribute of the CE that must be at least as large.
_SIZES = {
    "CpuNumber": "GlueCEInfoTotalCPUs",
    "NodeNumber": "GlueCEInfoTotalCPUs",
    "SMPGranularity": "GlueHostArchitectureSMPSize",
    "RequestGPUs": "GPUs",
    "GPUNumber": "GPUs",
}
_OLD_NAMES = {"NodeNumber": "CpuNumber", "GPUNumber": "RequestGPUs"}
_DATA = ("InputData", "DataRequirements", "DataAccessProtocol")
_RARE = frozenset(
    map(fold_case, (*_SIZES, *_DATA, "VOMS_FQAN", "FuzzyRank", "OutputSE", "SubmitTo"))
)


class MatchRequest:
    """A job's Requirements, Rank, VO and data, read and checked.

    `vo` and `fqan` are empty for a job without a VO. `fuzziness` is None without FuzzyRank.
    """

    fuzziness: float | None = None
    # The clauses that other attributes add to Requirements, each with the one that it comes from.
    implied: tuple[tuple[str, Expr], ...] = ()
    data: InputData | None = None
    submit_to = ""

    def __init__(self, job: ClassAd, vo: str | None) -> None:
        if vo is not None:
            job = job.copy()
            job["VirtualOrganisation"] = vo
        self.job = job
        _, named = job.entries.get("virtualorganisation", (None, _NO_VO))
        self.vo: str = (
            named[1]  # which spares most jobs a few calls
            if type(named) is Literal and type(named[1]) is str
            else self._setting("VirtualOrganisation", (str,), "a string", "")
        )
        if "/" in self.vo or self.vo != self.vo.strip():
            job = self._split_fqan()
        self.fqan = self.vo and f"/{self.vo}"
        entries = job.entries
        self.clauses = _conjuncts(entries["requirements"][1]) if "requirements" in entries else []
        self.rank = entries["rank"][1] if "rank" in entries else DEFAULT_RANK
        if not _RARE.isdisjoint(entries):
            self._read_rare_settings()

    def _split_fqan(self) -> ClassAd:
        """Split a VirtualOrganisation that names a group or role into the VO and the FQAN."""
        from gridkit.classad.fqan import vo_of

        path = self.vo.strip().strip("/")
        self.vo, self.job = vo_of(path), self.job.copy()
        self.job["VirtualOrganisation"] = self.vo
        if path != self.vo:
            self.job["VOMS_FQAN"] = f"/{path}"
        return self.job

    def _read_rare_settings(self) -> None:
        fqan = self._setting("VOMS_FQAN", (str,), "a string", "")
        # A group of another VO must not give access to that VO's CEs.
        if self.vo and fold_case(f"{fqan}/").startswith(fold_case(f"/{self.vo}/")):
            self.fqan = fqan
        if self._setting("FuzzyRank", (bool,), "true or false", False):
            self.fuzziness = self._setting("fuzzy_factor", (int, float), "a number", 1)
            if not isfinite(self.fuzziness):
                raise self.job.error_at("fuzzy_factor", "fuzzy_factor must be a finite number")
        for name, limit in _SIZES.items():
            if name in self.job and _OLD_NAMES.get(name, "") not in self.job:
                size, least = self._setting(name, (int,), "a whole number", 0), int(limit != "GPUs")
                if size < least:
                    raise self.job.error_at(name, f"{name} must be at least {least}")
                if size:
                    self.implied += ((name, Binary(">=", of_ce(limit), Literal(size))),)
        if any(name in self.job for name in _DATA):
            from gridkit.broker.data.inputdata import InputData

            self.data = InputData(self.job)
        output_se, self.submit_to = self._name("OutputSE", "an SE"), self._name("SubmitTo", "a CE")
        if self.submit_to:
            chosen = Binary("is", of_ce("GlueCEUniqueID"), Literal(self.submit_to))
            self.implied += (("SubmitTo", chosen),)
            self.clauses, self.rank, self.data = [], Literal(0), None
        elif output_se:
            self.implied += (("OutputSE", is_close_to(output_se)),)

    def _name(self, name: str, of_what: str) -> str:
        wanted = f"the name of {of_what}, in double quotes"
        text: str = self._setting(name, (str,), wanted, "").strip()
        if not text and name in self.job:
            raise self.job.error_at(name, f"{name} must be {wanted}")
        return text

    def _setting(self, name: str, kinds: tuple[type, ...], wanted: str, default: Value) -> Value:
        value = self.job.evaluate(name)
        if kinds == (int,) and type(value) is float and value.is_integer():
            return int(value)  # as real("{{cores}}") gives
        if type(value) in kinds:
            return value
        if value is UNDEFINED and name not in self.job:
            return default
        raise self.job.error_at(name, f"{name} must be {wanted}")


def refuse_unlistable(job: ClassAd) -> None:
    """Raise BadInput for a job whose matching CEs cannot be listed."""
    if "nodes" in job.entries:
        kind = job.evaluate("Type") if "type" in job.entries else "collection"
        if type(kind) is str and kind.lower() in ("collection", "dag"):
            raise job.error_at("Type", f"each node of a {kind} is matched by itself; name one node")
    if "submitto" in job.entries:
        raise job.error_at("SubmitTo", "a job with SubmitTo is not matched; remove it to list CEs")


def _conjuncts(expr: Expr) -> Sequence[Expr]:
    if type(expr) is not Logical or expr[1] != "&&":
        return (expr,)
    operands: Sequence[Expr] = expr[2]
    for operand in operands:
        if type(operand) is Logical:
            return [clause for each in operands for clause in _conjuncts(each)]
    return operands
