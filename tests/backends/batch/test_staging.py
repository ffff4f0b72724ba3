"""The copy of a job's files in a shared folder: what it holds, and for how long."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from sites import write

from gridkit.backends.batch.agent.staging import Staging
from gridkit.backends.batch.agent_folder import BatchSubmission, MirrorFolder
from gridkit.backends.batch.place import SharedPaths, no_progress
from gridkit.backends.batch.this_host import ThisHost
from gridkit.bundle.records import Manifest


@pytest.fixture
def stage():
    """Stages a bundle of one task, and returns the copy of the folder `files` that it gets."""
    paths, host, sent = SharedPaths(os.path.abspath("shared"), "site"), ThisHost(), {}
    host.prepare(paths, create=True)

    def stage(*named, **task):
        files, number = os.path.abspath("files"), len(os.listdir(paths.bundles))
        task.update(index=0, command=["app", *(f"{files}/{each}" for each in named)])
        manifest = Manifest(shared={}, tasks=[task], input_folder=files, variables={}, patience=1)
        asked = BatchSubmission(ce="ce", options={}, job_id="job")
        staging = Staging(host, paths, no_progress, sent)
        staging.bundle(
            SimpleNamespace(submission=asked, shared_path=f"{paths.bundles}/{number}"), manifest
        )
        staging.finish()
        return Path(manifest.input_folder)

    return stage


@pytest.mark.parametrize(
    ("named", "inputs"), [("sub/table", []), ("sub", []), ("", []), ("kept", ["sub/table"])]
)
def test_a_file_that_has_changed_since_the_first_copy_is_copied_again(stage, named, inputs):
    write("files/kept", "kept")
    write("files/sub/table", "half")
    kept = (stage("kept") / "kept").stat().st_ino
    write("files/sub/table", "half and the rest")
    copy = stage(named, inputs=inputs)
    assert (copy / "sub/table").read_text() == "half and the rest"
    assert (copy / "kept").stat().st_ino == kept


@pytest.mark.parametrize(
    "named",
    ["sub/p2", "sub/p2.*", "sub/p?.idx", "s*/p2.idx", "sub/p", "sub/p2.idx 2>/dev/null", "*/*"],
)
def test_what_a_script_made_later_is_staged_however_an_argument_names_it(stage, named):
    write("files/sub/p1", "first")
    stage("sub/p1")
    write("files/sub/p2", "second")
    write("files/sub/p2.idx", "its index")
    assert (stage(named) / "sub/p2.idx").read_text() == "its index"


def test_a_later_file_is_staged_without_the_other_workunits_own(stage):
    write("files/p1", "first")
    stage("p1")
    for name in ("p2", "p20", "p3"):
        write(f"files/{name}", name)
    assert sorted(os.listdir(stage("p2"))) == ["p1", "p2"]


def test_a_long_shell_command_after_a_path_is_not_taken_for_a_name(stage):
    write("files/p1", "first")
    assert os.listdir(stage(f"p1; echo {'x' * 300}")) == ["p1"]


def test_links_are_staged_as_what_they_point_to(stage):
    write("files/sub/own", "own")
    os.symlink("own", "files/sub/near")
    os.symlink(write("elsewhere/far", "far").parent.resolve(), "files/sub/folder")
    os.symlink("absent", "files/sub/nowhere")
    copy = stage("sub") / "sub"
    assert sorted(os.listdir(copy)) == ["folder", "near", "own"]
    assert [(copy / name).read_text() for name in ("near", "folder/far")] == ["own", "far"]
    assert not any(each.is_symlink() for each in copy.rglob("*"))


def test_a_link_to_a_folder_above_it_is_refused(stage):
    os.makedirs("files/sub")
    os.symlink("..", "files/sub/up")
    with pytest.raises(OSError, match="a link leads to a folder that holds it") as caught:
        stage("sub")
    assert caught.value.errno == errno.ELOOP


def test_a_job_that_starts_again_on_one_ce_is_not_unstaged_late_by_another():
    late, other = (MirrorFolder(f"ces/{kind}/agent", "shared") for kind in ("slurm", "pbs"))
    late.make()
    other.make()
    for job in ("again", "stopped"):
        Path(late.to_unstage, job).touch()
    other.note_staged("again")
    assert os.listdir(late.to_unstage) == ["stopped"]
    assert os.listdir(late.staged) == os.listdir(other.staged) == ["again"]
