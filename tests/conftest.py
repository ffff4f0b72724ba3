import pytest
from support import run_command


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has a site of its own."""
    folder = tmp_path_factory.mktemp("site") / "home"
    monkeypatch.setenv("GRIDKIT_HOME", str(folder))
    return folder


@pytest.fixture
def gk(tmp_path, monkeypatch):
    """Runs commands in an empty folder: gk("gk-status", "--json", stdin="", status=0)."""
    monkeypatch.chdir(tmp_path)
    return run_command
