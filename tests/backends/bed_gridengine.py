"""Grid Engine: a real one, and stand-ins for its commands."""

import atexit
from functools import cache

import pytest
from backends.batch_beds import RealBed, with_a_ce
from node.nodes import Node
from servers.gridengine import GridEngine
from servers.gridengine_standins import GridEngineStandIns
from servers.namespace import PYTHON


@cache
def _cluster():
    """Its jobs pass through the feature hook. It counts h_vmem for each slot, and two GPUs."""
    engine = GridEngine()
    atexit.register(engine.close)
    programs = engine.install_gridkit()
    hook = Node(engine.folder, PYTHON, programs).install("gridengine/hook")
    prolog, epilog = (f"root@/usr/bin/env -i {hook} {word}" for word in ("start", "end"))
    engine.change_queue(prolog=prolog, epilog=epilog, h_rt="48:00:00")
    engine.change_resources(
        "h_vmem h_vmem MEMORY <= YES YES 150M 0",
        "gpu gpu INT <= YES YES 0 0",
        "exclusive excl BOOL EXCL YES YES 0 0",
    )
    offered = "h_vmem=16G,gpu=2,exclusive=true"
    engine.run("qconf", "-mattr", "exechost", "complex_values", offered, "wn1")
    return engine, programs


class GridEngineBed(RealBed):
    kind = "gridengine"

    def __init__(self):
        super().__init__(*_cluster())

    def listing(self, *words):
        return self.cluster.run("qstat", "-u", "*", *words).stdout

    def empty_cluster(self):
        self.cluster.run("qdel", "-u", "*", status=None)
        self.cluster.wait_for(lambda: not self.listing())


def real_gridengine(request):
    yield from with_a_ce(GridEngineBed())


STAND_INS = [GridEngineStandIns]
BEDS = [pytest.param(real_gridengine, marks=pytest.mark.gridengine)]
