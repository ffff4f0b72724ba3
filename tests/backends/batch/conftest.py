import pytest
from backends.batch.stepped import Stepped, stop_agents


@pytest.fixture
def stepped(monkeypatch):
    stop_agents(monkeypatch)
    return Stepped
