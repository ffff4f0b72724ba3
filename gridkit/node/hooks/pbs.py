"""What Torque and OpenPBS share: job attributes as qstat prints them, and the MOM's factors."""

from __future__ import annotations

import re

from gridkit.node import system
from gridkit.node.hooks.hook import clock_seconds, scaled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.node.features.job import Allocation

_WORD_BYTES = 8


def attributes_in(text: str) -> dict[str, str]:
    """Parse one job's `qstat -f`, which wraps in the middle of words."""
    return system.pairs(re.sub(r"\n(\t| {8})", "", text), " = ")


def size(text: str | None) -> int | None:
    if not text:
        return None
    found = re.fullmatch(r"(\d+)([kmgtp]?)([bw]?)", text.lower())
    if not found:
        raise ValueError(f"{text!r} is not a size")
    unit = _WORD_BYTES if found[3] == "w" else 1
    return int(found[1]) * unit << 10 * " kmgtp".index(found[2] or " ")


def set_time_limits(
    job: Allocation, attributes: Mapping[str, str], mom_config: str, share: float
) -> None:
    """Set limits in real time, undoing the MOM's factors. `share` is this node's part."""
    factors = dict(re.findall(r"(?m)^\s*\$(cputmult|wallmult)\s+([\d.]+)", mom_config.lower()))

    def real_seconds(resource: str, factor: str, part: float) -> float | None:
        stated = attributes.get(f"Resource_List.{resource}")
        charged = float(factors.get(factor, 1)) or 1
        return scaled(clock_seconds(stated), part / charged) if stated else None

    job.wall = real_seconds("walltime", "wallmult", 1)
    job.cpu = real_seconds("cput", "cputmult", share)
