"""The VO and VOMS attributes that a scientist's job may claim."""

from __future__ import annotations

from gridkit.base.errors import NotAllowed, printable
from gridkit.classad.fqan import vo_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.jobs.attributes import Attributes
    from gridkit.state.tables.registry import Scientist


def assign_vo(attributes: Attributes, scientist: Scientist) -> None:
    """Check the job's VO claims and write them as constants, which no expression can change."""
    granted = scientist.vos.split()
    vos = {vo_of(each).lower() for each in granted}
    if "VirtualOrganisation" not in attributes and len(vos) == 1:
        attributes.ad["VirtualOrganisation"] = vo_of(granted[0])
    for name in ("VirtualOrganisation", "VOMS_FQAN"):
        if name in attributes:
            claim = attributes.ad[name] = attributes.text(name)
            is_a_vo = claim.lower().removeprefix("/" if name == "VOMS_FQAN" else "") in vos
            if not is_a_vo and not (name == "VOMS_FQAN" and claim in granted):
                raise NotAllowed(
                    f"{scientist.nick} has not been granted {printable(claim[:100])}; "
                    f"they may claim {', '.join(granted) or 'no VO'}"
                )
