"""The files of a job whose script goes on changing them, on a CE that has its own copy."""

import pytest
from backends.bed_arc import StandInArcBed
from backends.bed_workstation import workstation
from sites import admin, campaign, install, script, write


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


@pytest.fixture
def arc(gk):
    bed = StandInArcBed()
    bed.close_local().add("ce")
    yield bed
    bed.close()


def submit_in_turns(bed, maker, body):
    """Two calls of a script. The second waits until the first workunit has run."""
    wait = f"[ $1 = 0 ] || until [ -e {bed.folder}/ran ]; do sleep 0.02; done"
    install(script("app.sh", f"{body}; : > {bed.folder}/ran"), f"{wait}; {maker}", 1, 1)
    admin("subproject set lab --timeout 600")
    return campaign(2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["far", "arc"])
def test_a_later_call_changes_the_copy_although_no_argument_names_those_files(request, kind):
    bed = request.getfixturevalue(kind)
    maker = "rm -f part*; echo $1 > part$1; : > list; echo $GRIDKIT_JOB_FILES/list $1"
    # This node sees the site's own folder and is given that, so the app looks for the copy.
    if kind == "far":
        parts = f"{bed.far}/*/*/inputs/*/files-*/part*"
    else:
        parts = f"{bed.folder}/sessions/*/gridkit-files/inputs/*/files-*/part$2"
    job = submit_in_turns(bed, maker, f"cat {parts}")
    bed.drain()
    assert bed.output(job) == {"0/stdout": "0\n", "1/stdout": "1\n"}


@pytest.mark.slow
def test_a_job_waits_with_a_reason_if_each_batch_job_would_carry_too_much(arc):
    install(maker="seq 1100 | xargs touch; echo $GRIDKIT_JOB_FILES/1")
    arc.passes_until_shown(campaign(1), "each batch job would carry all")
    assert not arc.arc_jobs()


@pytest.mark.slow
def test_a_file_that_a_purge_took_from_the_copy_is_sent_again(far):
    purge = f"[ $1 = 0 ] && echo kept > table || rm {far.far}/*/*/inputs/*/files-*/table"
    maker = f"{purge}; echo $GRIDKIT_JOB_FILES/table"
    job = submit_in_turns(far, maker, f"cat {far.far}/*/*/inputs/*/files-*/table")
    far.drain()
    assert far.output(job) == {"0/stdout": "kept\n", "1/stdout": "kept\n"}
