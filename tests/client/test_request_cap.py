"""The cap on one key's simultaneous requests, and the client under it."""

import contextlib
import subprocess
import sys

import pytest
from minishell import ask
from sites import Background, lines_in, submit, write
from support import ROOT, wait_until

from gridkit.shell.request_cap import MOST_REQUESTS

# One process holds a place for each of `count` requests. Its own locks do not hinder it.
HOLDER = """
import fcntl, os, sys, zlib
file = open(sys.argv[1] + "/requests.lock", "a")
fcntl.lockf(file, fcntl.LOCK_EX, int(sys.argv[2]), zlib.crc32(b"ana None") * int(sys.argv[3]))
print(flush=True)
input()
"""


@contextlib.contextmanager
def requests_going(broker, count):
    command = [sys.executable, "-Sc", HOLDER, broker.home, str(count), str(MOST_REQUESTS)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as held:
        held.stdout.readline()
        yield
        held.kill()


def refusals(broker):
    return sum("too many requests" in line for line in lines_in(broker.home / "audit.log"))


def test_the_cap_is_for_each_key_and_a_killed_request_frees_its_place(brokers):
    one = brokers[0]
    site = {"GRIDKIT_HOME": str(one.home)}
    one.run("gk-admin", "scientist", "add", "ben")
    with requests_going(one, MOST_REQUESTS):
        assert "too many requests" in ask("ana", "status", env=site, status=75).stderr
        ask("ben", "profile", env=site)
    with requests_going(one, MOST_REQUESTS - 1):
        ask("ana", "status", env=site)


def test_the_client_waits_for_a_place(brokers):
    one = brokers[0]
    submit(write("job.jdl", 'Executable = "echo";'))
    with contextlib.ExitStack() as stack:
        with requests_going(one, MOST_REQUESTS):
            stack.enter_context(Background("gk-submit", "job.jdl"))
            wait_until(lambda: refusals(one))
        wait_until(lambda: len(one.job_ids()) == 2)
    assert not [request for request in one.requests() if request.startswith("settle")]


@pytest.mark.slow
def test_a_wait_beyond_the_cap_polls(brokers, gk):
    one = brokers[0]
    job = submit(write("job.jdl", 'Executable = "echo";'))
    with requests_going(one, MOST_REQUESTS // 2):
        assert "still queued" in gk("gk-wait", "--timeout", 1, job, status=75).stderr
        one.run("gk-dispatch", "--drain")
        gk("gk-wait", job)
    assert refusals(one) == 2
