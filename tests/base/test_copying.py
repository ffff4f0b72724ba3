"""Copying trees, and noticing that a file has changed."""

import os
from pathlib import Path

import pytest

from gridkit.base.copying import copy_tree
from gridkit.base.files import change_stamp


@pytest.fixture
def tree(tmp_path):
    inner = tmp_path / "tree/inner"
    inner.mkdir(parents=True)
    (inner / "file").write_text("text")
    (inner / "link").symlink_to("file")
    os.mkfifo(inner / "pipe")
    for path, mode in ((inner / "file", 0o444), (inner, 0o555)):
        os.utime(path, ns=(5, 7))
        path.chmod(mode)
    return str(inner.parent), str(tmp_path / "copy")


def looks(path):
    return os.stat(path).st_mode & 0o777, os.stat(path).st_mtime_ns


def test_a_copy_has_the_plain_files_with_their_modes_and_times(tree):
    copy = tree[1]
    assert sorted(copy_tree(*tree)) == [copy, f"{copy}/inner", f"{copy}/inner/file"]
    assert os.listdir(f"{copy}/inner") == ["file"]
    assert Path(copy, "inner/file").read_text() == "text"
    assert [looks(f"{copy}/inner"), looks(f"{copy}/inner/file")] == [(0o555, 7), (0o444, 7)]


def test_a_copy_for_a_user_is_writable(tree):
    assert all(looks(path)[0] & 0o200 for path in copy_tree(*tree, exact_modes=False))


def test_links_can_be_kept_and_made(tree):
    copy_tree(*tree, keep_symlinks=True, hard_link=True)
    assert os.readlink(f"{tree[1]}/inner/link") == "file"
    assert os.path.samefile(*(f"{each}/inner/file" for each in tree))


def test_only_a_source_may_be_missing(tree):
    source, copy = tree
    assert copy_tree(f"{source}/gone", copy) == []
    with pytest.raises(FileNotFoundError):
        copy_tree(f"{source}/gone", copy, may_vanish=False)
    with pytest.raises(FileNotFoundError):
        copy_tree(source, f"{copy}/no/parent")


def test_a_file_replaced_by_one_of_the_same_size_and_time_has_another_stamp(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    assert change_stamp(old) is None
    for path in (old, new):
        path.write_text(path.name)
        os.utime(path, ns=(5, 7))
    before = change_stamp(old)
    assert change_stamp(old) == before
    new.replace(old)
    assert change_stamp(old) != before
