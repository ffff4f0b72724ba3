"""OpenPBS: a Python hook in the MOM calls this. Arguments: JOBID CONFIG NODE.

The job's attributes come on standard input as qstat would print them, so the server is not asked.
"""

from __future__ import annotations

import sys

from gridkit.node import system
from gridkit.node.hooks import pbs
from gridkit.node.hooks.hook import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.node.features.job import Allocation


class OpenPbsHook(Hook):
    def job_id(self) -> str:
        return self.argument(0, "the job's id")

    def describe(self, job: Allocation) -> None:
        attributes = pbs.attributes_in(sys.stdin.buffer.read().decode(errors="replace"))
        if "exec_vnode" not in attributes:
            raise ValueError("the job has no exec_vnode")
        node = self.argument(2, "the node's name")
        cores = all_cores = memory = 0
        # (n1[0]:ncpus=4:mem=8gb+n1[1]:ncpus=4)+(n2:ncpus=16)
        for chunk in attributes["exec_vnode"].split("+"):
            vnode, _, rest = chunk.strip("()").partition(":")
            resources = system.pairs(rest.replace(":", "\n"))
            all_cores += int(resources.get("ncpus", 0))
            if system.is_this_host(vnode.partition("[")[0], node):
                cores += int(resources.get("ncpus", 0))
                memory += pbs.size(resources.get("mem")) or 0
        job.cores, job.memory = cores or None, memory
        mom_config = system.text_of(self.argument(1, "the MOM's configuration"))
        pbs.set_time_limits(job, attributes, mom_config, cores / all_cores if cores else 1)


HOOK = OpenPbsHook
