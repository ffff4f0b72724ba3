"""Commands under cron's bare environment and in a locale that is not UTF-8."""

import subprocess
import sys

from sites import shell_job, write
from support import command_line


def test_a_runner_starts_though_python_has_no_path_to_find_itself_in(home, tmp_path):
    _, *words = command_line("gk-run", "--output", "out", shell_job("echo ran"))
    environment = {"GRIDKIT_HOME": str(home)}
    subprocess.run(["python3", *words], executable=sys.executable, env=environment, check=True)
    assert (tmp_path / "out/0/stdout").read_text() == "ran\n"


def test_a_name_that_the_locale_cannot_hold_is_told(gk, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONUTF8", "0")
    done = gk("gk-node-check", write("needs", "[tag a]\nfiles = /año"), status=2)
    assert "use a UTF-8 locale" in done.stderr
