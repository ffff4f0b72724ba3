"""Commands that cross one another, and jobs that get in one another's way."""

import os
import threading

import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    campaign,
    drain,
    install,
    lines_in,
    records,
    script,
    shell_job,
    status,
    stdout_of,
    submit,
    write,
)
from support import PATIENCE, wait_until

from gridkit.flow.admin import backup, control
from gridkit.flow.reports import status as statuses
from gridkit.flow.service import Service
from gridkit.flow.site import Site
from gridkit.state.tables import jobs


def test_output_of_a_job_that_was_cancelled_before_its_retry_ran(gk):
    job = submit(shell_job("echo $GRIDKIT_INDEX; [ $GRIDKIT_INDEX = 1 ]", "Parameters = 2;"))
    drain(status=1)
    gk("gk-retry", job)
    gk("gk-cancel", job)
    assert stdout_of(job, status=1) == "1\n"


def test_a_job_whose_subproject_is_gone_is_not_retried(gk):
    install("/bin/false")
    job = campaign(1)
    drain(status=1)
    admin("subproject remove lab")
    assert "lab has been removed" in gk("gk-retry", job, status=1).stderr
    assert status(job)["state"] == "failed"


def test_a_hold_is_forgotten_when_the_last_workunit_succeeds(gk, tmp_path):
    job = submit(shell_job(f"until [ -e {tmp_path}/go ]; do sleep 0.01; done"))
    gk("gk-feed", "--once")
    gk("gk-dispatch", "--once")
    wait_until(lambda: status(job)["counts"]["running"])
    gk("gk-hold", job)
    write("go", "")
    assert drain().stderr == ""
    assert (status(job)["state"], status(job)["reason"]) == ("done", "")


def test_a_script_that_meets_some_other_full_disk_holds_its_job_alone(gk):
    install()
    admin("script add lab full", script("full.sh", "echo No space left on device >&2; exit 1"))
    bad, good = submit(write("bad.txt", "proyecto=lab\nscript=full\nnwus=3\n")), campaign(3)
    for _ in range(3):
        gk("gk-feed", "--once")
    assert (status(bad)["state"], status(good)["counts"]["unsent"]) == ("held", 3)


def test_batches_grow_again_after_a_timeout(gk, tmp_path):
    install(maker=f'echo $2 >> {tmp_path}/calls; seq "$2"', least=10, most=40)
    site = Site()
    jobs.change(site.store, site.admitted(campaign(1000)), batch_limit=4)
    gk("gk-feed", "--once")
    assert lines_in("calls") == ["4", "8", "16", "12"]


def test_the_daily_cap_holds_across_subprojects_that_are_fed_at_once(gk):
    admin("scientist add ana --max-daily 12")
    for name in ("a", "b"):
        admin(f"subproject add {name}")
        admin(f"app add {name} app /bin/true")
        admin(f"script add {name} make", script("make.sh", 'sleep 0.2; seq "$2"'))
        admin(f"grant ana {name}")
        submit("--owner", "ana", write("job.txt", f"proyecto={name}\nscript=make\nnwus=30\n"))
    gk("gk-feed", "--once")
    assert sum(each["counts"]["unsent"] for each in records("gk-status")) == 12


def test_a_job_that_waits_for_a_busy_ce_does_not_shut_others_out(gk, tmp_path):
    install(least=5, most=10)
    admin("ce add gpu --slots 1 --attribute HasGPU=true")
    waits = f"until [ -e {tmp_path}/go ]; do sleep 0.01; done"
    submit(shell_job(waits, "Requirements = other.HasGPU;"))
    large = campaign(30, more="requirements=other.HasGPU\nmax_running=1")
    gk("gk-feed", "--once")
    urgent = campaign(3, "--priority", "1", more="requirements=other.HasGPU isnt true")
    with Background("gk-dispatch"):
        gk("gk-wait", "--timeout", PATIENCE, urgent)
        assert status(large)["counts"]["done"] == 0
        write("go", "")
        gk("gk-wait", large)
    assert stdout_of(large) == "".join(f"{at}\n" for at in range(30))


def test_erasing_waits_for_the_assimilator(gk, home, tmp_path):
    install()
    hook = script("hook.sh", f'echo >> {tmp_path}/calls; sleep 0.4; mkdir -p "$PWD/late"')
    admin("subproject set lab --assimilator", hook)
    job = campaign(5)
    with Background("gk-dispatch"):
        wait_until(lambda: lines_in("calls"))
        control.erase(Site(), job)
    assert os.listdir(home / "jobs") == []
    assert_nothing_left(home)


@pytest.mark.slow
def test_a_backup_keeps_the_files_of_jobs_that_end_or_are_erased_meanwhile(gk, monkeypatch):
    erased = submit(shell_job("echo kept", name="first"))
    drain()
    ends = submit(shell_job("echo ran"))
    gk("gk-feed", "--once")
    eraser = threading.Thread(target=gk, args=("gk-erase", erased))
    copy_tree = backup._copy_part

    def copy_late(source, *others):
        if not eraser.ident and not source.endswith("waves"):
            eraser.start()
            drain()
            eraser.join(0.2)
        copy_tree(source, *others)

    monkeypatch.setattr(backup, "_copy_part", copy_late)
    backup.backup(Site(), "copy")
    eraser.join()
    assert [each["id"] for each in records("gk-status")] == [ends]
    monkeypatch.setenv("GRIDKIT_HOME", os.path.abspath("copy"))
    drain()
    assert (stdout_of(erased), stdout_of(ends)) == ("kept\n", "ran\n")


def test_status_is_read_again_when_the_store_changes_under_it(gk, monkeypatch):
    monkeypatch.setattr("gridkit.state.store._REREAD_SECONDS", 60)
    site, other = Site(), Site()
    job = other.admitted(submit(shell_job("true")))
    job_status = statuses.job_status

    def overtaken(*args, **how):
        if not job.priority:
            jobs.change(other.store, job, priority=7)
        return job_status(*args, **how)

    monkeypatch.setattr(statuses, "job_status", overtaken)
    assert [each["priority"] for each in Service(site).status(None)] == [7]
