"""The copy of a job's files in a shared folder: what it holds, and for how long."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from sites import write

from gridkit.backends.batch.agent.staging import Staging
from gridkit.backends.batch.agent_folder import BatchSubmission, MirrorFolder
from gridkit.backends.batch.job_folder import arguments
from gridkit.backends.batch.job_folder.arguments import TooMuchToCarry, check_weight
from gridkit.backends.batch.place import SharedPaths, no_progress
from gridkit.backends.batch.this_host import ThisHost
from gridkit.base.files import remove_tree
from gridkit.base.unix import tree_stamps
from gridkit.bundle.records import Manifest


@pytest.fixture
def stage():
    """Stages a bundle of one task, and returns the copy of the folder `files` that it gets.

    Each is of a new call of the script, unless an earlier one has said that it was `made` too.
    """
    paths, host = SharedPaths(os.path.abspath("shared"), "site"), ThisHost()
    host.prepare(paths, create=True)

    def stage(*named, made=0, **task):
        files, number = os.path.abspath("files"), len(os.listdir(paths.bundles))
        task.update(index=number, command=["app", *(f"{files}/{each}" for each in named)])
        manifest = Manifest(tasks=[task], input_folder=files, variables={}, patience=1, made=made)
        asked = BatchSubmission(ce="ce", options={}, job_id="job")
        staging = Staging(host, paths, no_progress)
        staging.bundle(
            SimpleNamespace(submission=asked, shared_path=f"{paths.bundles}/{number}"), manifest
        )
        staging.finish()
        return Path(manifest.input_folder)

    return stage


@pytest.fixture
def sent(monkeypatch):
    """The names of the files that are copied."""
    names, put = [], ThisHost.put

    def noting(self, paths, copies, progress):
        names.extend(filter(None, map(os.path.basename, copies)))
        put(self, paths, copies, progress)

    monkeypatch.setattr(ThisHost, "put", noting)
    return names


def described(top):
    """The mode of each entry, and a file's time and text."""
    return {
        str(path.relative_to(top)): (
            path.stat().st_mode,
            path.is_file() and (path.stat().st_mtime_ns, path.read_text()),
        )
        for path in Path(top).rglob("*")
    }


def rewrite_unseen(path):
    before = path.stat()
    path.write_text(path.read_text().swapcase())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap_folders(_):
    for source, target in (("sub", "spare"), ("other", "sub"), ("spare", "other")):
        os.rename(f"files/{source}", f"files/{target}")


CHANGES = {
    "add": lambda path: write("files/new/deep/index", "unnamed"),
    "add an empty folder": lambda path: os.mkdir("files/empty", 0o750),
    "extend": lambda path: path.write_text("half and the rest"),
    "keep size and time": rewrite_unseen,
    "change the mode": lambda path: path.chmod(0o755),
    "remove": Path.unlink,
    "remove a folder": lambda path: remove_tree("files/sub"),
    "file to folder": lambda path: (path.unlink(), write(path / "inner", "inner")),
    "folder to file": lambda path: (remove_tree("files/sub"), write("files/sub", "file")),
    "swap folders": swap_folders,
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_copy_follows_any_change_whatever_the_arguments_name(stage, change):
    for name in ("kept", "sub/table", "other/table"):
        write(f"files/{name}", name)
    kept = (stage("kept") / "kept").stat().st_ino
    CHANGES[change](Path("files/sub/table"))
    copy = stage("kept")
    assert described(copy) == described("files")
    assert (copy / "kept").stat().st_ino == kept


def test_a_folder_keeps_its_time(stage):
    write("files/sub/deep/table", "")
    os.utime("files/sub", (1e9, 1e9))
    assert (stage("sub") / "sub").stat().st_mtime == 1e9


def test_each_file_is_sent_once_although_each_run_of_copies_is_new(stage, sent):
    for at in range(5):
        write(f"files/sub/p{at}", "own")
        stage(f"sub/p{at}")
    assert sent == [f"p{at}" for at in range(5)]


def test_the_folder_is_looked_at_only_once_for_the_workunits_that_had_been_made(stage, sent):
    write("files/p0", "")
    stage("p0", made=3)
    write("files/p3", "")
    assert [sorted(os.listdir(stage("p0"))) for _ in range(3)] == [["p0"], ["p0"], ["p0", "p3"]]


def test_a_copy_that_was_cut_short_is_mended_even_if_the_script_undoes_its_changes(
    stage, monkeypatch
):
    for name in ("sub/table", "other/table", "other/more"):
        write(f"files/{name}", name)
    stage("sub")
    swap_folders(None)
    put = ThisHost.put
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ThisHost, "put", lambda *arguments: (put(*arguments), 1 / 0))
        stage("sub")
    swap_folders(None)
    assert described(stage("sub")) == described("files")


def test_a_copy_that_has_been_removed_is_made_again(stage):
    write("files/table", "table")
    remove_tree(str(stage("table", made=9).parent))
    assert described(stage("table")) == described("files")


@pytest.mark.parametrize("made", [0, 9])
def test_a_copy_of_which_a_purge_has_left_part_is_mended(stage, made):
    for name in ("sub/table", "index", "kept"):
        write(f"files/{name}", name)
    copy = stage("sub/table", made=made)
    kept = (copy / "kept").stat().st_ino
    for name in ("sub", "index"):
        remove_tree(f"{copy}/{name}")
    assert described(stage("sub/table")) == described("files")
    assert (copy / "kept").stat().st_ino == kept


def test_a_named_file_that_came_after_the_look_is_sent_since_the_node_waits_for_it(stage, sent):
    write("files/p0", "")
    stage("p0", made=3)
    write("files/p1", "")
    assert (stage("p1") / "p1").exists()
    assert sent == ["p0", "p1"]


def test_a_file_that_changes_in_the_tick_of_the_look_is_not_trusted(stage, sent, monkeypatch):
    began = write("files/table", "").stat().st_ctime_ns
    monkeypatch.setattr(tree_stamps, "_next_tick", lambda _: began)
    stage("table")
    stage("table")
    assert sent == ["table"] * 2


@pytest.mark.parametrize(("limit", "most"), [("MOST_FILES", 2), ("MOST_BYTES", 8)])
def test_a_batch_job_carries_only_so_much_that_its_workunits_do_not_name(monkeypatch, limit, most):
    monkeypatch.setattr(arguments, limit, most)
    for name in ("sent/a", "carried", "named", "sub/other"):
        write(f"files/{name}", "12345")
    files = os.path.abspath("files")
    task = {"inputs": ["sent"], "carried": [f"{files}/carried"]}
    task["command"] = ["app", f"--in={files}/named", f"{files}/sub"]
    check_weight(manifest := Manifest(tasks=[task], input_folder=files))
    write("files/sub/more", "12345")
    with pytest.raises(TooMuchToCarry):
        check_weight(manifest)
    task["command"] = ["app"]
    check_weight(manifest)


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
