"""Split, map and reduce on CEs that move files in different ways."""

import pytest
from backends import bed_htcondor, bed_slurm, bed_ssh
from sites import script, write

APP = """
case $1 in
split) for n in 1 2 10; do echo $n > chunk$n; done ;;
reduce) cat map/0/sum map/1/sum map/2/sum > all ;;
*) echo "$1 $(($(cat "$1") * 2))" > sum ;;
esac
"""
DAG = """Type = "dag"; Subproject = "lab"; Nodes = [
  split = [Executable = "app"; Arguments = "split"; OutputSandbox = "chunk*"];
  map = [Executable = "app"; Arguments = "_PARAM_"; ForEach = "node:split/chunk*";
         OutputSandbox = "sum"];
  reduce = [Executable = "app"; Arguments = "reduce"; InputSandbox = "node:map/sum";
            OutputSandbox = "all"];
];"""


@pytest.fixture(
    params=[
        *bed_ssh.BEDS,
        pytest.param(bed_slurm.real_slurm, marks=pytest.mark.slurm),
        pytest.param(bed_htcondor.real_htcondor, marks=pytest.mark.htcondor),
    ]
)
def cluster(request, gk):
    yield from request.param(request)


def test_the_last_node_gets_a_file_from_each_mapped_workunit(cluster):
    bed = cluster
    bed.run("gk-admin", "subproject", "add", "lab")
    bed.install_app(script(bed.folder / "app.sh", APP))
    job = bed.run("gk-submit", write(bed.folder / "dag.jdl", DAG)).stdout.strip()
    bed.drain()
    gathered = [text for path, text in bed.output(job).items() if path.endswith("/all")]
    assert gathered == ["chunk1 2\nchunk2 4\nchunk10 20\n"]
    assert bed.leftovers() == []
