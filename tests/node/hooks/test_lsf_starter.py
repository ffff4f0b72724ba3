"""LSF's job starter, pasted before a job's command line as LSF does it."""

import re
import subprocess

import pytest
from node.nodes import SHOW, Node, shown
from sites import script


@pytest.mark.parametrize(
    "line", ["cd run && FOO=1 ./a.out", "FOO=1 run/a.out", "true | FOO=1 run/a.out 'a  b'"]
)
def test_a_command_line_keeps_its_meaning_and_gets_the_features(tmp_path, line):
    node = Node(tmp_path)
    node.answer("bjobs", "Job <5>\n\n CPULIMIT RUNLIMIT MEMLIMIT\n 60.0 min 60.0 min 2 G\n")
    script(tmp_path / "run/a.out", f'echo "foo:$FOO"; {SHOW}; exit 3')
    hook = node.install("lsf/job-starter")
    setting = re.search(r"JOB_STARTER = (.*)", hook.read_text())[1]
    starter = setting.replace("/etc/gridkit/hooks/lsf/job-starter", str(hook))
    done = subprocess.run(
        ["/bin/sh", "-c", f"{starter} {line}", "sh", "an argument"],
        cwd=tmp_path,
        env={"LSB_JOBID": "5", "LSB_QUEUE": "q", "LSB_MCPU_HOSTS": "wn1 1"},
        capture_output=True,
        text=True,
        check=False,
    )
    keys = shown(done.stdout)
    assert (done.returncode, keys["foo"], keys["wall_limit_secs"]) == (3, "1", "3600")
