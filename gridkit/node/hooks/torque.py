"""Torque: prologue and epilogue as root, and a job starter. Arguments: JOBID CONFIG LIMITS."""

from __future__ import annotations

import re

from gridkit.base.unix.programs import ProgramFailed
from gridkit.node import system
from gridkit.node.hooks import pbs
from gridkit.node.hooks.hook import Hook, least, scaled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.node.features.job import Allocation


class TorqueHook(Hook):
    def job_id(self) -> str:
        return self.argument(0, "the job's id")

    def describe(self, job: Allocation) -> None:
        limits = self.argument(2, "the job's limits")
        attributes = {
            f"Resource_List.{name}": value
            for name, value in system.pairs(limits.replace(",", "\n")).items()
        }
        cores, share = cores_asked_for(attributes), 1.0
        if cores is None or not limits:
            # Only the server knows how the job was spread. Its start_time may be an earlier run's.
            try:
                attributes.update(pbs.attributes_in(self.ask("qstat", "-f", job.job_id)))
                cores, share = cores_here(attributes.get("exec_host", ""))
            except ProgramFailed as error:
                if not limits or attributes.keys() & {"Resource_List.cput", "Resource_List.mem"}:
                    raise  # this node's part of them is not known
                self.log(f"job {job.job_id}: its cores are unknown: {error}")
        job.cores = cores
        mom_config = system.text_of(self.argument(1, "the MOM's configuration"))
        pbs.set_time_limits(job, attributes, mom_config, share)
        whole, each = (pbs.size(attributes.get(f"Resource_List.{key}")) for key in ("mem", "pmem"))
        job.memory = least(scaled(whole, share), scaled(each, cores or 0))


def cores_asked_for(attributes: dict[str, str]) -> int | None:
    """The cores of a job that asks for exactly one node. Other jobs need the server."""
    if {"Resource_List.procs", "Resource_List.ncpus"} & attributes.keys():
        return None
    found = re.fullmatch(r"1(?::ppn=(\d+))?", attributes.get("Resource_List.nodes", ""))
    return int(found[1] or 1) if found else None


def cores_here(exec_host: str) -> tuple[int | None, float]:
    """This node's cores and their part of the job's, from `n1/0-23+n2/0,2`."""
    here = everywhere = 0
    for place in exec_host.split("+"):
        host, _, ranges = place.partition("/")
        found = re.findall(r"(\d+)(?:-(\d+))?", ranges)
        count = sum(int(last or first) - int(first) + 1 for first, last in found)
        everywhere += count
        here += count * system.is_this_host(host)
    return (here, here / everywhere) if here else (None, 1.0)


HOOK = TorqueHook
