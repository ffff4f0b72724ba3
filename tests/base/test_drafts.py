"""What a writer that is killed leaves beside its file."""

import os

from sites import admin, write

from gridkit.base.files import draft_of, remove_drafts


def test_only_the_drafts_of_the_named_file_go():
    others = [draft_of("f/ab"), "f/a", "f/.a.tmp", "f/.a.notes-of-mine.tmp", "f/a.0123456789ab.tmp"]
    os.mkdir("f")
    for path in (draft := draft_of("f/a"), *others):
        write(path, "")
    assert remove_drafts("f", "a") == [draft]
    assert remove_drafts("f") == others[:1]


def test_check_removes_the_sites_old_drafts_and_no_result(home):
    admin("scientist add ana")
    folders = ("", "ces/slurm/1", "runs", "ces/arc/files/bundles/1")
    *own, result = paths = [draft_of(f"{home}/{each}/state") for each in folders]
    for path in paths:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write(path, "")
        os.utime(path, (0, 0))
    write(fresh := draft_of(f"{home}/state"), "")
    admin("check")
    assert list(filter(os.path.exists, [*own, result, fresh])) == [result, fresh]


def test_one_that_cannot_be_removed_is_passed_over():
    os.makedirs(draft_of("f/a"))
    write(draft := draft_of("f/a"), "")
    assert remove_drafts("f") == [draft]
