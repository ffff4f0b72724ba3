"""gk-admin."""

import io
import os
import shutil
import sqlite3

import pytest
from minishell import public_key
from sites import (
    Background,
    admin,
    campaign,
    drain,
    install,
    records,
    script,
    shell_job,
    status,
    stdout_of,
    submit,
    write,
)
from support import wait_until

from gridkit.flow.admin.health import check_set_up
from gridkit.flow.site import Site


def test_set_up_can_be_listed_changed_and_removed(gk):
    install()
    admin("subproject add small --max 5")
    admin("app set lab app /bin/true")
    admin("scientist add ana --weight 2 --max-disk 1.5G --max-cores 8")
    admin("grant ana lab")
    limits = {
        each["name"]: (each["min"], each["max"])
        for each in records("gk-admin", "subproject", "list")
    }
    assert limits == {"default": (1000, 10000), "lab": (10, 50), "small": (5, 5)}
    where = {"subproject": "lab", "name": "app", "path": "/bin/true"}
    rights = {"trusted": False, "readable": [], "writable": []}
    assert records("gk-admin", "app", "list") == [{**where, **rights}]
    (ana,) = records("gk-admin", "scientist", "list")
    assert (ana["weight"], ana["max_disk"], ana["subprojects"]) == (2, 3 << 29, ["lab"])
    admin("scientist set ana --max-cores none")
    assert (ana["max_cores"], records("gk-admin", "scientist", "list")[0]["max_cores"]) == (8, None)
    job = campaign(1)
    assert "unfinished" in admin("subproject remove lab", status=1).stderr
    gk("gk-cancel", job)
    admin("subproject remove lab")
    assert admin("script list").stdout == ""
    assert records("gk-admin", "scientist", "list")[0]["subprojects"] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("subproject add x --min 9 --max 3", "must not be above"),
        ("subproject add x --min 0", "from 1 to"),
        ("subproject add default", "exists already"),
        ("subproject add ../x", "cannot be a name"),
        ("app add defualt a /bin/true", "did you mean default?"),
        ("app add default a /etc/passwd", "not an executable"),
        ("grant nobody default", "no scientist nobody"),
        ("ce set local --attribute A=(", "--attribute:1:"),
    ],
)
def test_bad_set_up_is_refused(gk, words, cause):
    assert cause in admin(words, status=2).stderr


def test_check_repairs_what_is_safe_and_reports_the_rest(gk, home):
    done = submit(shell_job("echo result"))
    drain()
    waiting = submit(shell_job("echo later", "Parameters = 3;"))
    gk("gk-feed", "--once")
    db = sqlite3.connect(home / "store.db")
    with db:
        db.execute("UPDATE workunits SET state = 2 WHERE state = 1 AND idx = 1")
    db.close()
    shutil.rmtree(home / f"jobs/{waiting}/unpacked")
    write(home / "spool/partial/x", "half")
    write(home / "bundles/999/manifest.json", "{}")
    assert [line.split(":")[0] for line in admin("check").stdout.splitlines()] == [
        "repaired"
    ] * 4 + ["warning"]
    drain()
    assert stdout_of(waiting) == "later\n" * 3
    shutil.rmtree(home / f"jobs/{done}/output")
    stray = write(home / "jobs/stray/output/x", "somebody's")
    findings = admin("check", status=1).stdout
    assert "lost results of 1 workunits" in findings
    assert "stray belongs to no job" in findings
    assert stray.exists()


def test_check_finds_mistakes_in_the_set_up(gk, home):
    install(app := script("app.sh", "true"))
    admin("scientist add ana --key", write("ana.pub", public_key("ana")))
    admin("authorized-keys --install keys")
    campaign(1)
    assert [line.split(";")[0][:45] for line in admin("check").stdout.splitlines()] == [
        "warning: ana has a key and no subproject",
        "warning: jobs are waiting and no feeder is ru",
        "warning: jobs are waiting and no dispatcher i",
    ]
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    app.unlink()
    write("keys", "").chmod(0o666)
    (home / "store.db").chmod(0o644)
    admin("ce set local --closed yes")
    findings = admin("check", status=1).stdout
    for expected in (
        "store.db was open",
        "app.sh, is missing",
        "no CE is open",
        "lacks a key of ana",
        "sshd will ignore",
    ):
        assert expected in findings
    assert "jobs are waiting" not in findings


def test_a_home_on_nfs_is_claimed_by_its_host_and_reported(home, monkeypatch):
    real_open = open

    def with_nfs(path, *args, **options):
        if path != "/proc/self/mounts":
            return real_open(path, *args, **options)
        return io.StringIO(f"/dev/sda / ext4 rw 0 0\nserver:/home {home.parent} nfs4 rw 0 0\n")

    monkeypatch.setattr("builtins.open", with_nfs)
    ((kind, finding),) = check_set_up(Site())
    assert (kind, "network file system" in finding) == ("warning", True)
    assert (home / "store.host").read_text() == f"{os.uname().nodename}\n"


@pytest.mark.slow
def test_a_backup_of_a_running_site_finishes_the_same_work(gk, tmp_path, monkeypatch):
    install(script("app.sh", "sleep 0.005; echo $1 >> sum; [ $GRIDKIT_WAVE != 2 ] || cat sum"))
    job = campaign(60, more="waves=2")
    with Background("gk-dispatch"):
        wait_until(lambda: status(job)["counts"]["done"])
        admin("backup copy")
        gk("gk-cancel", job)
    assert "not an empty folder" in admin("backup copy", status=2).stderr
    monkeypatch.setenv("GRIDKIT_HOME", str(tmp_path / "copy"))
    drain()
    assert stdout_of(job) == "".join(f"{at}\n{at}\n" for at in range(60))
    assert admin("check").stdout == ""


def test_purge_erases_only_jobs_that_ended_long_enough_ago(gk):
    ended = submit(shell_job("true"))
    drain()
    stdout_of(ended)
    queued = submit(shell_job("true"))
    assert admin("purge --older-than 1d").stdout == ""
    assert "give a unit" in admin("purge --older-than 30", status=2).stderr
    assert (
        admin("purge --older-than 0s --dry-run").stdout
        == admin("purge --older-than 0s").stdout
        == f"{ended}\n"
    )
    assert [each["id"] for each in records("gk-status")] == [queued]


def test_a_result_that_was_removed_in_part_is_missed(gk, home):
    job = submit(shell_job("echo out; echo kept > f", 'Parameters = 2; OutputSandbox = "f";'))
    drain()
    min(home.glob("jobs/*/output/**/stdout")).unlink()
    done = gk("gk-output", job, "--stdout", job, status=1)
    assert ("workunit 0 were removed" in done.stderr, done.stdout) == (True, "out\n")
    assert "has lost results of 1 workunits" in admin("check", status=1).stdout


def test_results_are_as_the_assimilator_leaves_them(gk):
    admin("subproject set default --assimilator", script("take", "rm -f big*; echo $2 > receipt"))
    job = shell_job(
        "[ $1 = 0 ] || touch big1 big2",
        'Parameters = 2; Arguments = "_PARAM_"; OutputSandbox = "*";',
    )
    gk("gk-run", "--output", "out", job)
    assert [sorted(os.listdir(f"out/{at}")) for at in (0, 1)] == [
        ["receipt", "stderr", "stdout"]
    ] * 2


def test_a_verifier_that_is_gone_holds_the_job_and_fails_nothing(gk):
    admin("subproject set default --verifier", script("verify", "true"))
    os.rename("verify", "away")
    job = submit(shell_job("echo good", "RetryCount = 0;"))
    assert "the verifier is broken" in drain(status=1).stderr
    os.rename("away", "verify")
    gk("gk-release", job)
    drain()
    assert stdout_of(job) == "good\n"
