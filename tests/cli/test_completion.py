"""Bash completion, held to the commands' own parsers."""

import os
import shutil
import subprocess
import sys

import pytest
from parsers import options_of, parsers, verbs_of
from sites import submit, write
from support import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")

_PRESS_TAB = """
    source "$0"
    COMP_LINE=$1 COMP_POINT=${#1}
    $(complete -p "${1%% *}" | sed 's/.* -F //; s/ .*//') "${1%% *}" "${1##*[ :=]}"
    printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.fixture
def offers(gk, tmp_path):
    (tmp_path / "python3").symlink_to(sys.executable)

    def press_tab(line):
        return subprocess.check_output(
            ["bash", "-c", _PRESS_TAB, ROOT / "conf/completion.bash", line],
            env={**os.environ, "PATH": f"{ROOT}/bin:{tmp_path}:{os.defpath}"},
            text=True,
            timeout=60,
        ).split()

    return press_tab


@pytest.mark.parametrize(
    "words",
    [
        "gk-run",
        "gk-timeleft",
        "edg-job-status",
        "icivis_send_job",
        "gk-admin ce add",
        "gk-admin authorized-keys",
        "gk-jobfeatures write",
    ],
)
def test_options(offers, words):
    command, *verbs = words.split()
    assert sorted(offers(f"{words} -")) == sorted(options_of(parsers(command)[tuple(verbs)]))


@pytest.mark.parametrize("words", ["gk-admin", "gk-admin scientist", "gk-machinefeatures"])
def test_verbs(offers, words):
    command, *verbs = words.split()
    assert offers(f"{words} ") == verbs_of(parsers(command)[tuple(verbs)])


def test_choices(offers):
    assert offers("gk-admin ce add farm --backend lo") == ["local"]
    assert offers("gk-jobfeatures hook --syslog sl") == ["slurm"]


def test_job_ids_are_offered_where_a_command_takes_them(offers):
    job = write("job.jdl", 'Executable = "/bin/true";')
    first, second = submit(job), submit(job)
    assert sorted(offers("gk-cancel ")) == sorted([first, second])
    assert offers(f"edg-job-status --noint {second[:-1]}") == [second]
    assert offers(f"gk-output --dir out {first[:-1]}") == [first]
    assert offers("gk-output --dir ") == offers("gk-submit ") == []  # so bash offers files
