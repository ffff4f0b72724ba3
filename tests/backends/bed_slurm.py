"""Slurm: stand-ins for its commands, and a real cluster whose shared folder is another file system."""

import atexit
from functools import cache

import pytest
from backends import batch_beds
from backends.batch_beds import with_a_ce
from servers.namespace import USERS
from servers.slurm import Slurm
from servers.slurm_standins import StandIns
from sites import script

_SETTINGS = """
MaxArraySize=4
KillWait=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=task=1
TaskProlog=$D/task-prolog
"""
_PARTITIONS = """
PartitionName=one Nodes=wn1 Default=YES MaxTime=2-00:00:00 DefaultTime=60
PartitionName=two Nodes=wn2 MaxTime=INFINITE
PartitionName=urgent Nodes=wn1 PriorityTier=2
"""


class StandInBed(batch_beds.StandInBed):
    def __init__(self, **settings):
        super().__init__(StandIns, **settings)
        self.slurm = self.cluster


@cache
def _cluster():
    slurm = Slurm(_SETTINGS, partitions=_PARTITIONS)
    atexit.register(slurm.close)
    (slurm.folder / "machine").mkdir()
    script(slurm.folder / "task-prolog", f"echo export MACHINEFEATURES={slurm.folder}/machine")
    return slurm, slurm.install_gridkit()


class RealBed(batch_beds.RealBed):
    kind = "slurm"

    def __init__(self, slurm=None):
        super().__init__(*((slurm, slurm.install_gridkit()) if slurm else _cluster()))
        self.slurm = self.cluster

    def empty_cluster(self):
        for user in USERS:
            self.slurm.run("scancel", f"--user={user}")
        self.slurm.wait_for(lambda: not self.slurm.run("squeue", "-h").stdout)


def slurm_stand_ins(request):
    yield from with_a_ce(StandInBed())


def real_slurm(request):
    yield from with_a_ce(RealBed())


BEDS = [slurm_stand_ins, pytest.param(real_slurm, marks=pytest.mark.slurm)]
STAND_INS = [StandIns]
