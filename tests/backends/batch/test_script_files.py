"""The files of a job whose script goes on changing them, on a CE that has its own copy."""

import pytest
from backends.bed_workstation import workstation
from sites import script, write


@pytest.fixture
def far(request, gk):
    yield from workstation(request)


@pytest.mark.slow
def test_what_a_script_changes_in_the_sent_files_reaches_its_workunits(far):
    write(far.folder / "data/sent", "")
    write(far.folder / "note", "calls\n")
    # The second call waits until the first workunit has run, and so has had its copy.
    wait = f"[ $1 = 0 ] || until [ -e {far.folder}/ran ]; do sleep 0.02; done"
    changes = 'chmod u+w data; echo part $1 > data/$1; chmod u-w data; sed -i "s/$/ $1/" note'
    lines = script(far.folder / "lines", f"{wait}; {changes}; echo $1")
    far.run("gk-admin", "subproject", "add", "lab", "--min", "1", "--max", "1")
    body = f"cat data/$1 note > out.txt; : > {far.folder}/ran"
    far.install_app(script(far.folder / "app.sh", body))
    far.run("gk-admin", "script", "add", "lab", "lines", lines)
    text = "subproject=lab\nscript=lines\nnwus=2\ninputs=data,note\noutputs=out.txt\n"
    job = far.run("gk-submit", write(far.folder / "job.txt", text)).stdout.strip()
    far.drain()
    assert far.output(job) == {"0/out.txt": "part 0\ncalls 0\n", "1/out.txt": "part 1\ncalls 0 1\n"}
