"""The beds for OpenPBS and Torque. No registry has either, so they have only stand-ins."""

import pytest
from backends.batch_beds import StandInBed, with_a_ce
from servers.pbs_standins import PbsStandIns, TorqueStandIns


def pbs(_):
    yield from with_a_ce(StandInBed(PbsStandIns))


def torque(_):
    yield from with_a_ce(StandInBed(TorqueStandIns))


STAND_INS = [PbsStandIns, TorqueStandIns]
BEDS = [pytest.param(each, marks=pytest.mark.slow) for each in (pbs, torque)]
