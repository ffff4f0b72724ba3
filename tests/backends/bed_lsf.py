"""LSF: stand-ins for its commands."""

import pytest
from backends.batch_beds import StandInBed, with_a_ce
from servers.lsf_standins import LsfStandIns


def lsf_stand_ins(request):
    yield from with_a_ce(StandInBed(LsfStandIns))


STAND_INS = [LsfStandIns]
BEDS = [pytest.param(lsf_stand_ins, marks=pytest.mark.slow)]
