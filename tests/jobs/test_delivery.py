"""The order in which a delivery writes, syncs and replaces."""

import errno
import fcntl
import os

import pytest
from sites import shell_job, tree, write

from gridkit.base.errors import BadInput
from gridkit.cli.commands.jobs import run
from gridkit.jobs import delivery
from gridkit.jobs.delivery import Delivery, Result

NEW = {"stdout": "", "stderr": "", "deep/file": "new"}


def result():
    return Result(0, str(write("stored/deep/file", "new").parents[1]), succeeded=True)


def test_every_draft_is_synced_while_the_earlier_copy_is_still_there(monkeypatch):
    write("out/0/file", "old")
    syncs = []
    monkeypatch.setattr(delivery, "sync_all", lambda paths: syncs.append((paths, tree("out/0"))))
    with Delivery(force=True) as delivering:
        delivering.add(result(), "out/0")
    (drafts, before), (parents, after) = syncs
    names = sorted(os.path.relpath(path, drafts[0]) for path in drafts)
    assert names == [".", "deep", "deep/file", "stderr", "stdout"]
    assert (before, after) == ({"file": "old"}, NEW)
    assert {os.path.realpath("out"), os.getcwd()} <= set(parents)
    assert os.listdir("out") == ["0"]


def test_a_copy_that_fails_leaves_the_earlier_one_and_those_before_it():
    write("out/1/file", "old")
    with pytest.raises(FileNotFoundError), Delivery(force=True) as delivering:
        delivering.add(result(), "out/0")
        delivering.add(Result(1, "gone", succeeded=True), "out/1")
    assert (tree("out/0"), tree("out/1")) == (NEW, {"file": "old"})
    assert sorted(os.listdir("out")) == ["0", "1"]


def test_a_file_that_appears_during_the_copy_is_not_replaced():
    with pytest.raises(BadInput, match="--force"), Delivery(force=False) as delivering:
        delivering.add(result(), "out/0")
        write("out/0/notes", "mine")
    assert tree("out") == {"0/notes": "mine"}


@pytest.mark.parametrize(("limit", "size"), [("_BATCH_PATHS", 10), ("_BATCH_BYTES", 6)])
def test_a_batch_is_bounded(monkeypatch, limit, size):
    monkeypatch.setattr(delivery, limit, size)
    with Delivery(force=False) as delivering:
        for at in range(5):
            delivering.add(result(), f"out/{at}")
        assert sorted(filter(str.isdigit, os.listdir("out"))) == list("0123")
    assert [tree(f"out/{name}") for name in os.listdir("out")] == [NEW] * 5


def test_a_full_disk_is_named_by_the_folder_that_it_has_no_room_for(monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "no room")

    monkeypatch.setattr(fcntl, "ioctl", no_room)
    monkeypatch.setattr(os, "sendfile", no_room)
    with pytest.raises(OSError, match="no room: 'out/0'"), Delivery(force=False) as delivering:
        delivering.add(result(), "out/0")


def test_gk_run_keeps_earlier_results_if_it_cannot_deliver(gk, monkeypatch, capsys):
    gk("gk-run", "--output", "out", shell_job("echo old"))

    def no_room(*_):
        raise OSError("no room")

    monkeypatch.setattr(Delivery, "add", no_room)
    with pytest.raises(OSError, match="no room"):
        run.main(["--output", "out", "--force", str(shell_job("echo new"))])
    kept = capsys.readouterr().err.split("the earlier results are kept in ")[1].split()[0]
    assert tree(kept) == {"0/stdout": "old\n", "0/stderr": ""}
