"""A store of the released version is migrated in one step, with its holds and its owners."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from minishell import ask
from released import Installation
from sites import admin, records, shell_job, status
from support import ROOT

from gridkit.state.migrations import MIGRATIONS
from gridkit.state.store import Store

# Opens the store, and dies just before its nth statement. With a cache of one page, SQLite has
# written part of the transaction to the log by then.
KILLED_AT = """
import itertools, os, sys
from gridkit.state.store import Store
execute, count = Store.execute, itertools.count(1)
def counted(store, *arguments):
    execute(store, "PRAGMA cache_size = 1")
    if next(count) == int(sys.argv[2]):
        os.kill(os.getpid(), 9)
    return execute(store, *arguments)
Store.execute = counted
Store(sys.argv[1])
"""


@pytest.fixture
def old(tmp_path_factory):
    run = Installation(tmp_path_factory).run
    run("gk-admin", "scientist", "add", "ana")
    run("gk-admin", "grant", "ana", "default")
    return run


def submit(old, *options):
    return old("gk-submit", "--owner", "ana", *options, shell_job("echo out")).stdout.strip()


def contents(home):
    with closing(sqlite3.connect(home / "store.db")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def test_a_migrated_store_is_the_same_as_a_new_one(tmp_path_factory, home, tmp_path):
    def described(folder):
        with closing(Store(str(folder))) as store:
            listed = store.execute("SELECT name, type, sql FROM sqlite_master").fetchall()
            tables = [name for name, kind, _ in listed if kind == "table" and name != "site"]
            rows = {name: sorted(store.execute(f"SELECT * FROM {name}")) for name in tables}
        return {name: sql and "".join(sql.split()) for name, _, sql in listed}, rows

    Installation(tmp_path_factory).run("gk-feed", "--once")
    assert contents(home)[0] == 1
    assert described(home) == described(tmp_path / "new")


@pytest.mark.slow
def test_a_kill_at_any_statement_leaves_the_old_store_or_the_new(old, home, tmp_path):
    submit(old)
    old("gk-dispatch", "--drain")
    old("gk-hold", submit(old))
    before = contents(home)
    shutil.copy(home / "store.db", tmp_path)
    records("gk-status")
    after = contents(home)
    shutil.copy(tmp_path / "store.db", home)
    assert (before[0], after[0]) == (1, 3)
    for nth in range(1, 1000):
        command = [sys.executable, "-c", KILLED_AT, home, str(nth)]
        code = subprocess.run(command, cwd=ROOT, check=False).returncode
        assert code == -signal.SIGKILL
        if (found := contents(home)) != before:
            break
    assert found == after
    assert nth > len(MIGRATIONS[1])


def test_the_administrators_holds_are_kept_even_if_expiry_overwrote_them(old, home):
    held, expired, released = (submit(old) for _ in range(3))
    old("gk-hold", held, expired, released)
    old("gk-release", released)
    old("gk-cancel", released)
    with closing(sqlite3.connect(home / "store.db")) as db, db:
        db.execute("UPDATE jobs SET expires = 1 WHERE id = ?", [expired])
    old("gk-dispatch", "--once")
    assert status(expired)["reason"] == "request expired"
    ask("ana", f"release {held}", status=77)
    ask("ana", f"retry --cancelled {expired}", status=77)
    ask("ana", f"retry --cancelled {released}")


def test_a_nick_that_was_removed_earlier_inherits_nothing_and_its_results_are_spared(old):
    done = submit(old)
    old("gk-dispatch", "--drain")
    old("gk-output", done)
    spooled = submit(old)
    old("gk-admin", "scientist", "remove", "ana")
    assert spooled in admin("scientist add ana").stderr
    admin("grant ana default")
    assert ask("ana", "status --json").stdout == ""
    assert [(each["owner"], each["state"]) for each in records("gk-status")] == [
        ("ana~1", "done"),
        ("ana~1", "held"),
    ]
    assert done in admin("purge --older-than 0s").stderr


def test_a_backup_that_the_released_version_made_is_closed_and_its_original_is_not(old, tmp_path):
    old("gk-admin", "backup", "copy")
    ask("ana", "status", env={"GRIDKIT_HOME": str(tmp_path / "copy")}, status=75)
    ask("ana", "status")
