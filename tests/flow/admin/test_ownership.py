"""Nobody gets what is somebody else's: jobs, nicks, holds, backups and the site itself."""

import json
import os
import pwd
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from minishell import ask, packed, public_key
from sites import admin, drain, lines_in, records, shell_job, status, submit, write
from support import command_line, wait_until

from gridkit.base.command import check_owner
from gridkit.base.errors import NotAllowed
from gridkit.flow.admin import control
from gridkit.flow.site import Site, local_user
from gridkit.state.tables import jobs, registry

ECHO = packed({"job.jdl": 'Executable = "echo"; Arguments = "unpublished";'})


@pytest.fixture
def site():
    site = Site()
    with site.store as store:
        registry.add(store, registry.Subproject, "lab")
        for nick in ("ana", "ben"):
            registry.add(store, registry.Scientist, nick)
            registry.grant(store, nick, "default")
        for name in ("default", "lab"):
            registry.install(store, registry.APP, name, "echo", "/bin/echo")
    return site


def send(nick, options=""):
    return ask(nick, f"submit {options}", ECHO).stdout.strip()


def add_again(nick):
    admin("scientist add", nick)
    admin("grant", nick, "default")


def tables_naming(home, nick):
    with closing(sqlite3.connect(home / "store.db")) as db:
        names = [row[0] for row in db.execute("SELECT name FROM sqlite_master WHERE type='table'")]
        return {
            name for name in names for row in db.execute(f"SELECT * FROM {name}") if nick in row
        }


def test_a_nick_that_is_used_again_inherits_nothing(site, home):
    done = send("ana", "--token first")
    drain()
    waiting, others = send("ana"), send("ben")
    assert tables_naming(home, "ana") >= {"jobs", "usage", "throughput"}
    said = admin("scientist remove ana").stderr
    assert ("ana~1" in said, waiting in said, done in said) == (True, True, False)
    add_again("ana")
    assert tables_naming(home, "ana") == {"scientists", "grants", "retired_nicks"}
    assert ask("ana", "status --json").stdout == ""
    ask("ana", f"output {done}", status=2)
    new = send("ana", "--token first")
    assert done != new == send("ana", "--token first") == ask("ana", "settle first").stdout.strip()
    drain(status=1)
    found = {each["id"]: (each["owner"], each["state"]) for each in records("gk-status")}
    assert found == {
        done: ("ana~1", "done"),
        waiting: ("ana~1", "held"),
        others: ("ben", "done"),
        new: ("ana", "done"),
    }


def test_an_upload_does_not_pass_to_the_next_holder_of_its_nick(site, home):
    with subprocess.Popen(
        command_line("gk-shell", "ana"),
        env={**os.environ, "SSH_ORIGINAL_COMMAND": "submit"},
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as shell:
        wait_until(lambda: os.listdir(home / "spool/partial"))
        admin("scientist remove ana")
        add_again("ana")
        assert b"ana has been removed" in shell.communicate(ECHO)[1]
    assert records("gk-status") == []


@pytest.mark.parametrize(
    ("words", "owner"), [("scientist remove ana", "ana~1"), ("revoke ana default", "ana")]
)
def test_a_job_that_reaches_the_spool_just_after_a_removal_is_held(site, home, words, owner):
    job = send("ana")
    archive = home / f"spool/new/{job}.tar.gz"
    archive.rename(home / "late")
    admin(words)
    if owner != "ana":
        add_again("ana")
    (home / "late").rename(archive)
    drain(status=1)
    assert (status(job)["state"], status(job)["owner"]) == ("held", owner)


def test_a_nick_that_is_the_accounts_name_leaves_the_accounts_own_jobs_alone(site):
    add_again(me := local_user())
    local, remote = submit(shell_job("true")), send(me)
    admin("scientist remove", me)
    found = {each["id"]: (each["owner"], each["state"]) for each in records("gk-status")}
    assert found == {local: (me, "queued"), remote: (f"{me}~1", "held")}


def test_a_new_holder_does_not_get_the_former_ones_credential(site, home):
    write(home / "proxy.conf", "servers = a\n[owner ana]\nsubject = /CN=Ana")
    admin("scientist remove ana")
    assert "the former ana's [owner ana]" in admin("scientist add ana", status=2).stderr
    write(home / "proxy.conf", "servers = a")
    admin("scientist add ana")


def test_revoking_a_grant_holds_that_subprojects_jobs(site, gk):
    admin("grant ana lab")
    held, goes_on = send("ana", "--subproject lab"), send("ana", "--subproject default")
    said = admin("revoke ana lab").stderr
    assert (held in said, goes_on in said) == (True, False)
    admin("grant ana lab")
    ask("ana", f"release {held}", status=77)
    drain(status=1)
    assert [status(each)["state"] for each in (held, goes_on)] == ["held", "done"]
    gk("gk-release", held)
    drain()


@pytest.mark.parametrize("ending", ["expiry", "cancel"])
def test_an_administrators_hold_outlasts_the_jobs_end(site, gk, ending):
    job = send("ana")
    gk("gk-hold", job)
    if ending == "cancel":
        ask("ana", f"cancel {job}")
    else:
        jobs.change(site.store, site.look_up(job), expires=time.time() - 1)
        drain(status=1)
    assert status(job)["ended"]
    assert "held by the administrator" in ask("ana", f"retry --cancelled {job}", status=77).stderr
    ask("ana", f"release {job}", status=77)
    control.release(site, job)
    ask("ana", f"retry --cancelled {job}")
    drain()
    assert status(job)["state"] == "done"


def test_a_restored_backup_lets_in_only_those_who_were_seen_and_confirmed(site, home):
    for nick in ("ana", "ben"):
        admin("scientist set", nick, "--key", write("key.pub", public_key(nick)))
    admin("authorized-keys --install keys")
    admin("backup copy")
    admin("scientist remove ben")
    home.rename("lost")
    Path("copy").rename(home)
    assert "restored" in ask("ana", "status", status=75).stderr
    assert "gk-admin reopen" in admin("check", status=None).stdout
    admin("scientist set ana --weight 2")
    assert "ben" not in Path("keys").read_text().split()
    first = admin("reopen")
    assert [line.split()[0] for line in first.stdout.splitlines()] == ["NICK", "ana", "ben"]
    admin("scientist remove ben")
    admin("reopen --confirm", first.stderr.split()[-1], status=2)
    ask("ana", "status", status=75)
    admin("reopen --confirm", admin("reopen").stderr.split()[-1])
    ask("ana", "status")
    ask("ben", "status", status=77)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a site to another user")
@pytest.mark.parametrize("has_a_site", [True, False])
def test_root_is_refused_before_it_writes_in_anothers_home(gk, home, has_a_site):
    admin("scientist add ana") if has_a_site else home.mkdir()
    for path in (home, *home.rglob("*")):
        os.chown(path, pwd.getpwnam("nobody").pw_uid, -1)

    def stamps():
        return {path: path.stat().st_ctime_ns for path in (home, *home.rglob("*"))}

    before, ad = stamps(), write("ce.ad", '[GlueCEUniqueID = "a"]')
    for words in (
        ["gk-admin", "scientist", "add", "ben"],
        ["gk-status"],
        ["gk-dispatch", "--once"],
        ["gk-submit", shell_job("true")],
        ["gk-info", "--refresh", ad],
    ):
        assert "sudo -u nobody" in gk(*words, status=77).stderr
    assert stamps() == before


@pytest.mark.parametrize(
    "words",
    [
        "gk-status",
        "gk-queue",
        "gk-stats",
        "gk-report",
        "gk-info",
        "gk-match job.jdl",
        "edg-job-list-match job.jdl",
        "gk-admin ce list",
        "gk-admin check",
        "gk-admin purge --older-than 1d",
    ],
)
def test_a_command_that_only_reads_creates_no_site(gk, home, words):
    shell_job("true")
    gk(*words.split())
    assert not home.exists()


def test_changes_are_audited_without_secrets(gk, home, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "maria")
    admin("scientist add ana --key", write("ana.pub", public_key("ana")).name)
    admin("scientist list")
    admin("grant ana nowhere", status=2)
    admin('ce set local --attribute Token="sesame" --attribute=Pin="sesame" --tag x://u:sesame@h')
    first, second = map(json.loads, lines_in(home / "audit.log"))
    assert (first["admin"], first["request"]) == (
        "maria",
        "gk-admin scientist add ana --key ana.pub",
    )
    assert first["time"].endswith("Z") and "SHA256:" in first["effects"][0]
    assert "Token=" in second["request"] and "sesame" not in second["request"]


def test_a_token_given_for_a_nicks_former_holder_is_not_the_new_ones(site):
    words = ("--owner", "ana", "--token", "first", shell_job("true"))
    former = submit(*words)
    admin("scientist remove ana")
    add_again("ana")
    assert former != submit(*words) == submit(*words)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write in another's home folder")
def test_root_makes_no_site_in_an_accounts_home_folder(tmp_path, monkeypatch):
    os.chown(tmp_path, 4321, -1)
    account = SimpleNamespace(pw_name="grid", pw_dir=str(tmp_path))
    monkeypatch.setattr(pwd, "getpwuid", lambda _: account)
    with pytest.raises(NotAllowed, match="sudo -u grid"):
        check_owner(f"{tmp_path}/.local/state/gridkit")
    account.pw_dir = "/elsewhere"
    check_owner(f"{tmp_path}/site")
