"""Commands under cron's bare environment and in a locale that is not UTF-8."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sites import drain, shell_job, status, submit, tree, write
from support import command_line


def test_a_runner_starts_though_python_has_no_path_to_find_itself_in(home, tmp_path):
    _, *words = command_line("gk-run", "--output", "out", shell_job("echo ran"))
    environment = {"GRIDKIT_HOME": str(home)}
    subprocess.run(["python3", *words], executable=sys.executable, env=environment, check=True)
    assert (tmp_path / "out/0/stdout").read_text() == "ran\n"


@pytest.fixture(params=["C", "latin-1"])
def old_locale(request, tmp_path_factory, monkeypatch):
    name = request.param
    if name == "latin-1":
        name, folder = "es_ES.ISO-8859-1", tmp_path_factory.mktemp("locale")
        if shutil.which("localedef"):
            making = ["localedef", "-c", "-i", "POSIX", "-f", "ISO-8859-1", folder / name]
            subprocess.run(making, capture_output=True, check=False)
        if not (folder / name / "LC_CTYPE").exists():
            pytest.skip("a Latin-1 locale cannot be made here")
        monkeypatch.setenv("LOCPATH", str(folder))
    for variable, value in {"LC_ALL": name, "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(variable, value)


def test_accented_names_run_in_any_locale(gk, old_locale):
    write("año€.txt", "uno\n")
    more = """JobName = "simulación"; Arguments = "año€.txt"; Environment = "CITY=León€";
        InputSandbox = {"job.sh", "año€.txt"}; OutputSandbox = "León€";"""
    job = shell_job('cat "$1" > "$CITY"; echo "$1"', more)
    gk("gk-run", "--output", "ran", job)
    job_id = submit(job)
    drain()
    gk("gk-output", "--dir", "fetched", job_id)
    assert status(job_id)["name"] == "simulación"
    for folder in ("ran", "fetched"):
        found = {Path(path).name: text for path, text in tree(folder).items()}
        assert (found["León€"], found["stdout"]) == ("uno\n", "año€.txt\n")


def test_a_needs_file_names_its_accented_file_in_any_locale(gk, old_locale):
    done = gk("gk-node-check", write("needs", "[tag a]\nfiles = /año"), status=1)
    assert "needs file /año" in done.stderr
