"""HTCondor: a wrapper that runs as the job's user. HTCondor removes the scratch folder itself."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput
from gridkit.node import system
from gridkit.node.hooks.hook import Hook, least, scaled, variable
from gridkit.node.settings import plain_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.node.features.job import Allocation

_LIMITS = ("AllowedExecuteDuration", "AllowedJobDuration")
_FOLDER = ".jobfeatures"
# HTCondor starts a container with a clean environment, which only variables so named get into.
_CONTAINER_PREFIXES = ("APPTAINERENV_", "SINGULARITYENV_")


class LongAd:
    """An ad with one attribute a line. Most are plain numbers, which need no ClassAd parser."""

    def __init__(self, path: str) -> None:
        self._texts = {
            key.lower(): text for key, text in system.pairs(system.text_of(path)).items()
        }

    def number(self, name: str) -> float | None:
        """An attribute's number; None if it is absent, undefined, or not above 0."""
        text = self._texts.get(name.lower(), "0")
        value = int(text) if text.isdecimal() else self._evaluated(name)
        return value if isinstance(value, (int, float)) and 0 < value < 2**62 else None

    def _evaluated(self, name: str) -> object:
        from gridkit.classad import ClassAd, parse_ad

        ad = ClassAd()
        for key, text in self._texts.items():
            try:
                ad.update(parse_ad(f"{key} = {text}"))
            except BadInput:
                pass  # such as a string that ends in a backslash, which the long form allows
        return ad.evaluate(name)


class CondorHook(Hook):
    def job_id(self) -> str:
        ad = LongAd(variable("_CONDOR_JOB_AD"))
        if not ad.number("ClusterId"):
            raise BadInput("the job's ad has no ClusterId")
        return f"{ad.number('ClusterId')}.{ad.number('ProcId') or 0}"

    def folder(self) -> str:
        return _folder_in(variable("_CONDOR_SCRATCH_DIR"))

    def hand_over(self, variables: Mapping[str, str]) -> None:
        """A container may have the scratch folder at another path."""
        scratches = (os.environ.get(f"{each}_CONDOR_SCRATCH_DIR") for each in _CONTAINER_PREFIXES)
        inside = dict(variables) if (scratch := next(filter(None, scratches), "")) else {}
        if "JOBFEATURES" in inside:
            inside["JOBFEATURES"] = _folder_in(scratch)
        prefixed = {each + name: inside[name] for each in _CONTAINER_PREFIXES for name in inside}
        super().hand_over({**variables, **prefixed})

    def describe(self, job: Allocation) -> None:
        ad, slot = LongAd(variable("_CONDOR_JOB_AD")), LongAd(variable("_CONDOR_MACHINE_AD"))
        job.start = ad.number("JobCurrentStartDate") or job.start
        job.cores = int(slot.number("Cpus") or ad.number("RequestCpus") or 1)
        job.memory = scaled(slot.number("Memory") or ad.number("RequestMemory"), 1 << 20)
        job.scratch = scaled(slot.number("Disk"), 1 << 10)
        limits = map(ad.number, (*_LIMITS, *self.settings.condor_wall_attributes))
        job.wall = least(*limits) or self.settings.condor_wall_limit


def _folder_in(scratch: str) -> str:
    return plain_path(f"{scratch.rstrip('/')}/{_FOLDER}")


HOOK = CondorHook
