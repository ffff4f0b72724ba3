"""A remote fetch counts for a purge only once the client has the results."""

import io

import pytest
from sites import script, submit, write

from gridkit.base.command import command
from gridkit.client.remote import Remote


def purged(broker):
    ids = broker.run("gk-admin", "purge", "--older-than", "0s", "--dry-run").stdout.split()
    return {f"{each}@{broker.address}" for each in ids}


@pytest.mark.slow
def test_only_results_that_arrived_are_purged(brokers, gk):
    one = brokers[0]
    one.run("gk-admin", "app", "add", "default", "make", script("apps/make", "echo 1 > f"))
    write("job.jdl", 'Executable = "make";')
    whole, blocked, cut, in_part, unheard = (submit("job.jdl") for _ in range(5))
    printed = submit(write("echo.jdl", 'Executable = "echo";'))
    one.run("gk-dispatch", "--drain")
    gk("gk-output", whole)
    write("taken/0/f", "in the way")
    gk("gk-output", "--dir", "taken", blocked, status=2)
    one.fail("back 100")
    gk("gk-output", cut, status=75)
    gk("gk-output", "--stdout", in_part, printed)
    one.fail("back 1000000", "back 1000000", "down 0")  # the results, their index, the receipt
    gk("gk-output", unheard)
    assert purged(one) == {whole, printed}


@pytest.mark.slow
def test_a_job_that_ended_after_the_fetch_began_is_spared(brokers, gk, monkeypatch):
    one = brokers[0]
    monkeypatch.setattr(command, "after_success", [])
    failing = write("job.jdl", 'Executable = "cat"; Arguments = "missing";')
    same, retried = submit(failing), submit(failing)
    one.run("gk-dispatch", "--drain", status=1)
    late = submit(failing)
    list(Remote(one.address).fetch([same[:22], retried[:22], late[:22]], io.BytesIO()))
    gk("gk-retry", retried)
    one.run("gk-dispatch", "--drain", status=1)
    (acknowledge,) = command.after_success
    acknowledge()
    assert purged(one) == {same}
