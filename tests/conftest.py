import gc
import os

import pytest

pytest.register_assert_rewrite("sites", "support")

from sites import processes_of  # noqa: E402
from support import kill_all, run_command  # noqa: E402

# Or every command would compile its modules anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("no_skips") and reporter.stats.get("skipped"):
        reporter.write_line("\nThese tests may not be skipped.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def home(tmp_path_factory, tmp_path, monkeypatch):
    """Every test has a site of its own, and starts in an empty folder."""
    folder = tmp_path_factory.mktemp("site") / "home"
    monkeypatch.setenv("GRIDKIT_HOME", str(folder))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder.parent))
    for name in ("GRIDKIT_BROKER", "EDG_WL_UI_CONFIG_VO", "EDG_WL_UI_CONFIG_VAR"):
        monkeypatch.delenv(name, raising=False)
    yield folder
    gc.collect(1)  # the commands collect rarely, which would leave every test's store open
    if (folder / "ces").exists():  # a test that failed may have left workunits running
        kill_all(processes_of(folder))


@pytest.fixture
def gk():
    """Runs commands: gk("gk-status", "--json", stdin="", status=0)."""
    return run_command
