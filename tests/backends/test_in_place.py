"""A command in its submitter's folder, on a real cluster."""

import pytest
from backends.bed_slurm import RealBed


@pytest.mark.slurm
def test_slurm_runs_a_command_in_place():
    bed = RealBed()
    bed.add("ce")
    text = "echo $GRIDKIT_HOME > {}; echo {#} $GRIDKIT_CE ${SLURM_JOB_ID:+batch}"
    done = bed.run("gk-run", "--each", "a b", "c", "--", "sh", "-c", text)
    assert done.stdout == "1 ce batch\n2 ce batch\n"
    assert (bed.folder / "a b").read_text() == f"{bed.home}\n"
    assert bed.leftovers() == []
    bed.close()
