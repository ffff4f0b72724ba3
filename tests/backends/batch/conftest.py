import pytest
from backends.batch.stepped import stop_agents
from backends.batch.stepped_site import SteppedSite
from servers.slurm_standins import StandIns


class SteppedSlurm(SteppedSite):
    def __init__(self, *options, **settings):
        super().__init__(StandIns, *options, **settings)
        self.slurm = self.cluster

    def sent(self):
        return [words for words, _ in self.slurm.calls("sbatch") if "--test-only" not in words]


@pytest.fixture
def stepped(monkeypatch):
    stop_agents(monkeypatch)
    return SteppedSlurm
