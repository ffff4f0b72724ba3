"""Every batch system's scheduler, with its stand-ins behind the stand-in ssh."""

import os

import pytest
from backends.batch_beds import QUICK
from backends.bed_ssh import FarBed
from servers.gridengine_standins import GridEngineStandIns
from servers.htcondor_standins import CondorStandIns
from servers.lsf_standins import LsfStandIns
from servers.pbs_standins import PbsStandIns, TorqueStandIns
from servers.ssh_standin import StandInSsh
from sites import write


@pytest.mark.slow
@pytest.mark.parametrize(
    "stand_ins", [CondorStandIns, GridEngineStandIns, LsfStandIns, PbsStandIns, TorqueStandIns]
)
def test_a_sweep_goes_out_and_comes_back(stand_ins, monkeypatch):
    bed = FarBed()
    cluster = stand_ins(bed.folder / "cluster").install(bells=str(bed.home / "bells"))
    ssh = StandInSsh(bed.folder / "ssh").install(path=f"{cluster.folder}:/usr/bin:/bin")
    monkeypatch.setenv("GRIDKIT_SSH", ssh.command)
    options = ("--backend", stand_ins.KIND, *stand_ins.CE_OPTIONS, *QUICK)
    bed.run("gk-admin", "ce", "add", "ce", "--ssh", "far", "--preamble", "export A=b", *options)
    write("in.txt", "sent")
    more = 'Arguments = "_PARAM_"; Parameters = 2; InputSandbox = "in.txt";'
    job = bed.submit('echo "$(cat in.txt) $1"', more)
    bed.drain()
    output = bed.output(job)
    assert [output["0/stdout"], output["1/stdout"]] == ["sent 0\n", "sent 1\n"]
    bed.await_agents()
    bed.run("gk-admin", "ce", "remove", "ce")
    assert os.listdir(ssh.home("far")) == []
    bed.close()
