"""What HTCondor's answers mean, and what can be put in a submit file."""

import pytest
from backends.batch.stepped_site import SteppedSite
from servers.batch_standins import CANCELLED
from servers.batch_standins import RUNNING as STARTED
from servers.htcondor_standins import CondorStandIns

from gridkit.backends.batch.scheduler import ACTIVE, ENDED, HELD, WAITING, JobRequest
from gridkit.backends.batch.systems.htcondor import HTCondor
from gridkit.backends.interface import GONE, QUEUED
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME

BY_POLICY = "The job attribute PeriodicRemove expression '...' evaluated to TRUE"
submit_line = next(each.convert for each in HTCondor.OPTIONS if each.name == "submit")


def answering(text, sent=None):
    def run(name, *words, stdin=""):
        if sent is not None:
            sent.extend(stdin.splitlines())
        return text

    return HTCondor(run, lambda: "alice")


@pytest.mark.parametrize(
    ("status", "starts", "code", "reason", "removal", "state", "cause"),
    [
        (1, 0, "", "", "", WAITING, ""),
        (1, 1, "", "", "", ENDED, "its batch job was evicted"),
        (3, 1, "", "", BY_POLICY, ENDED, "its batch job was evicted"),
        *((status, 1, "", "", "", ACTIVE, "") for status in (2, 6, 7, 99, "")),
        (5, 0, 1, "via condor_hold (by user root)", "", HELD, ""),
        (5, 0, 16, "Spooling input data files", "", WAITING, ""),
        (5, 1, 1, "via condor_hold (by user memory)", "", ENDED, "its batch job was held"),
        (5, 1, 34, "over\ta limit\nof some kind", "", ENDED, OUT_OF_MEMORY),
        (5, 1, 21, "Error from slot1@a: memory usage exceeded", "", ENDED, OUT_OF_MEMORY),
        (5, 1, 21, "Error from slot1@bigmemory: not now", "", ENDED, "its batch job was held"),
        (5, 1, 26, "wall time exceeded", "", ENDED, OUT_OF_TIME),
        (3, 1, 47, "too long", BY_POLICY, ENDED, OUT_OF_TIME),
        (3, 1, 34, "", "via condor_rm (by user alice)", ENDED, OUT_OF_MEMORY),
        (5, 0, 13, "reading /disk/memory", "", ENDED, "its files could not be sent to the node"),
    ],
)
def test_each_state_and_hold_has_its_meaning(status, starts, code, reason, removal, state, cause):
    row = (7, 2, 3, "gk-x-1", status, starts, 1, "", "slot1@wn1", code, removal, "", reason)
    system = answering("\t".join(str(each) or "undefined" for each in row) + "\n")
    (job,) = system.jobs()
    assert (job.id, job.indexes, job.state) == ("7", [range(2, 3)], state)
    assert system.why_ended(job.status, "") == cause
    assert job.lingers == (state == ENDED and status != 3)


def pool_of(*rows):
    return answering("\n".join(rows).replace(" ", "\t")).queues()["default"]


def test_a_pool_is_counted_by_whole_slots():
    parted = ("Partitionable Unclaimed 5 8 4000 2", "Partitionable Drained 8 8 4000 2")
    pool = pool_of(*parted, "Static Claimed 1 1 900 undefined", "Static Owner 4 4 900 0")
    assert (pool.idle, pool.usable, pool.whole_nodes) == (5, 9, False)
    assert pool.shapes == [(1, 900, 0), (4, 900, 0), (8, 4000, 2)]
    assert pool_of("Static Claimed 4 4 900 0").whole_nodes and not pool_of().usable


@pytest.mark.parametrize(
    "text",
    [
        *(
            "queue 5",
            "include : x",
            "a = b\nqueue",
            "a = b\rqueue",
            "a = b\\",
            "a @=end",
            "a = $$(X)",
        ),
        *("Executable = x", "+Iwd = x", "MY.Cmd = x", "Request_Memory = 1", "periodic_remove = 0"),
    ],
)
def test_a_line_that_could_change_the_file_is_refused(text):
    with pytest.raises(ValueError, match=r"submit file|gridkit decides"):
        submit_line(text)


def test_no_text_becomes_a_line_or_a_macro():
    sent, odd = [], '$(a)"\nqueue 9'
    options = {"shared": "/$ENV(a)", "submit": [submit_line("+Note = $(a)")]}
    request = JobRequest(options=options, name=odd, scientist=odd, subproject=odd, script=odd)
    request.bundles, request.log = ["/$ENV(a)/4"], "/$(a)/4+"
    assert answering("7.0 - 7.0\n", sent).submit(request) == "7.0"
    assert [line for line in sent if " = " not in line] == ["queue 1"]
    assert not any("$(a)" in line or "$ENV" in line for line in sent)


@pytest.mark.slow
def test_a_recalled_bundle_is_given_back_only_if_its_job_has_not_started(stepped):
    site = SteppedSite(CondorStandIns, "--shared-delay", 0)
    site.job("Parameters = 2;")
    site.dispatch()
    site.agent()
    late, idle = (each["id"] for each in site.sent_jobs())
    site.cluster.change(late, state=STARTED)  # and no news has come from it yet
    site.backend().withdraw(site.out())
    site.agent()
    assert site.states() == [QUEUED, GONE]
    assert [site.cluster.jobs()[each]["state"] for each in (late, idle)] == [STARTED, CANCELLED]
