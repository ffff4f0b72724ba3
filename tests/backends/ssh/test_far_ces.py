"""CEs with --ssh, through the commands."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from backends.bed_ssh import RealBed, StandInBed
from minishell import ask, packed
from sites import admin, lines_in, processes_of, write
from support import ROOT, copy_code, kill_all, wait_until

from gridkit.backends.ssh import start

EACH = 'Arguments = "_PARAM_"; Parameters = '


@pytest.fixture
def stand_in(monkeypatch):
    bed = StandInBed(monkeypatch)
    yield bed
    bed.close()


@pytest.mark.parametrize("destination", ["-oProxyCommand=x", "a b", "host:0", "host:/path"])
def test_a_destination_is_only_an_address(gk, destination):
    done = gk("gk-admin", "ce", "add", "far", f"--ssh={destination}", status=2)
    assert "is not [user@]host[:port]" in done.stderr


@pytest.mark.slow
def test_cuts_at_any_byte_lose_and_double_nothing(stand_in):
    bed, chance, code = stand_in, random.Random(4), len(start.server_code(1))
    bed.add("ce")
    bed.await_agents()
    write("in.txt", text := chance.randbytes(20_000).hex())
    cuts = [["up", chance.randrange(code)], ["up", code + chance.randrange(30_000)]]
    cuts += [["down", chance.randrange(100, most)] for most in (3000, 50_000, 100_000)]
    bed.ssh.set(cuts=cuts)
    body = f'echo "$1" >> {bed.folder}/ran; cat in.txt'
    job = bed.submit(body, f'{EACH}6; InputSandbox = "in.txt";')
    bed.drain()
    assert bed.output(job) == {f"{at}/stdout": text for at in range(6)}
    assert sorted(lines_in("ran")) == list("012345") and bed.status(job)["warnings"] == []
    assert bed.leftovers() == [] and len(bed.ssh.logins()) >= 2 + len(cuts) + 1


@pytest.mark.slow
def test_ces_share_a_connection_and_the_last_one_cleans_up(stand_in, monkeypatch):
    bed = stand_in
    bed.add("ce")
    bed.run("gk-admin", "ce", "add", "cores", "--ssh", "far")
    bed.await_agents()
    monkeypatch.delenv("GRIDKIT_SSH")  # as under cron
    before, job = len(bed.ssh.logins()), bed.submit("sleep 0.3", f"{EACH}12;")
    bed.drain()
    assert bed.status(job)["counts"]["done"] == 12 and len(bed.ssh.logins()) == before + 1
    assert bed.slurm.jobs()
    bed.await_agents()  # a removal gives them only a few seconds
    bed.run("gk-admin", "ce", "remove", "ce")
    assert list(bed.shared.glob("*/store/*"))
    bed.run("gk-admin", "ce", "remove", "cores")
    assert os.listdir(bed.ssh.home("far")) == []


@pytest.mark.slow
def test_a_workstation_has_the_next_bundle_ready_for_each_slot(stand_in):
    """Its workunits take longer than the work that is queued ahead by time."""
    bed = stand_in
    bed.run("gk-admin", "ce", "remove", "local")
    bed.run("gk-admin", "ce", "add", "cores", "--ssh", "far", "--slots", "1", "--bundle-time", "1")
    body = f'[ "$1" != 0 ] || exec sleep 2; until [ -e {bed.folder}/go ]; do sleep 0.1; done'
    job = bed.submit(body, f"{EACH}3;")
    with subprocess.Popen([sys.executable, ROOT / "bin/gk-dispatch", "--drain"]):
        try:
            wait_until(lambda: bed.status(job)["counts"]["done"], 120)
            wait_until(lambda: len(os.listdir(bed.home / "bundles")) == 2, 120)
        finally:
            Path("go").touch()
    assert bed.status(job)["counts"]["done"] == 3


@pytest.mark.slow
def test_a_scientists_executable_goes_over_a_login_of_their_own(stand_in):
    bed = stand_in
    bed.add("ce", ssh="{account}@far")
    bed.await_agents()
    jobs, body = {}, "#!/bin/sh\necho $0"
    for nick, account in (("ana", "nobody"), ("ben", "daemon")):
        for words in (f"scientist add {nick}", f"grant {nick} default"):
            admin(words)
        admin(f"scientist set {nick} --account {account}")
        files = packed({"job.jdl": 'Executable = "own"; InputSandbox = "own";', "own": body})
        jobs[nick] = ask(nick, "submit", files).stdout.strip()
    bed.ssh.set(refusals={"daemon@far": "Permission denied"})
    bed.passes_until(lambda: bed.status(jobs["ana"])["state"] == "done")
    bed.passes_until(lambda: "Permission denied" in bed.run("gk-status", jobs["ben"]).stdout)
    assert bed.status(jobs["ben"])["counts"]["done"] == 0
    assert [each[-1] for each in bed.ssh.logins()].count("daemon@far") == 1
    stored = Path(bed.ssh.home("nobody@far")).glob("gridkit-shared/*/store/*")
    assert body.encode() in [each.read_bytes() for each in stored]
    assert body.encode() not in [each.read_bytes() for each in bed.shared.glob("*/store/*")]
    bed.await_agents("nobody@far")  # the other still tries to log in
    bed.run("gk-admin", "ce", "remove", "ce")
    assert os.listdir(bed.ssh.home("nobody@far")) == []


@pytest.mark.slow
def test_an_upgraded_gridkit_collects_what_the_one_before_sent(stand_in):
    bed = stand_in
    for name in ("bin", "gridkit"):
        copy_code(ROOT / name, f"before/{name}")
    with open("before/gridkit/bundle/records.py", "a") as file:
        file.write("# another version\n")
    bed.add("ce")
    job = bed.submit(f"until [ -e {bed.folder}/go ]; do sleep 0.1; done; echo made")
    bed.await_agents()
    while not bed.slurm.jobs():
        for name in ("gk-feed", "gk-dispatch"):
            subprocess.run([sys.executable, f"before/bin/{name}", "--once"], check=True)
    kill_all(pid for pid, command in processes_of(bed.home).items() if "ssh.agent" in command)
    Path("go").touch()
    bed.drain()
    assert list(bed.output(job).values()) == ["made\n"] and len(bed.slurm.jobs()) == 1


@pytest.mark.ssh
def test_nothing_stays_on_a_real_host_that_cannot_read_the_site():
    bed = RealBed()
    bed.add("ce")
    write(bed.folder / "in.txt", "sent\n")
    job = bed.submit(f"id -un; cat in.txt; ! ls {bed.home} 2>&-", 'InputSandbox = "in.txt";')
    bed.drain()
    assert list(bed.output(job).values()) == ["bob\nsent\n"]
    bed.await_agents()
    bed.host.wait_for(lambda: not bed.host.processes_of("bob"))
    bed.run("gk-admin", "ce", "remove", "ce")
    assert list(Path(bed.shared).iterdir()) == []
    bed.close()


@pytest.mark.slow
def test_the_list_shows_each_ces_host(stand_in):
    stand_in.add("ce")
    stand_in.run("gk-admin", "ce", "add", "here")
    heading, *lines = stand_in.run("gk-admin", "ce", "list").stdout.splitlines()
    hosts = {line.split()[0]: line[heading.index("SSH") :].strip("- ") for line in lines}
    assert (hosts["ce"], hosts["here"]) == ("far", "")
