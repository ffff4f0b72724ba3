"""One dispatcher with 50 workstations over a stand-in ssh, before and after ten of them hang."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import ROOT, medians, report
from scratch_site import ScratchSite

sys.path += [str(ROOT / "tests"), str(ROOT)]
from servers.ssh_standin import StandInSsh
from sites import processes_of
from support import wait_until

HOSTS = [f"host{at}" for at in range(50)]
SOUND, HUNG = HOSTS[:40], HOSTS[40:]
SLOTS, SLEEP = 1, 8
IDLE_SECONDS = 8
SOUND_SECONDS, HUNG_SECONDS = 16, 32  # a hang becomes its CE's trouble after 20

_WORK = f"""#!/bin/sh
began=$(date +%s.%N)
sleep {SLEEP}
echo $began $(date +%s.%N) >> "$1/${{HOME##*/}}"
"""


class Hosts:
    def __init__(self, folder):
        self.site, self.times = ScratchSite(folder), folder / "times"
        self.ssh = StandInSsh(folder / "ssh").install()
        self.times.mkdir()
        self.site.options["env"]["GRIDKIT_SSH"] = self.ssh.command
        self.site.options["stderr"] = subprocess.DEVNULL  # it names each host that hangs
        self.site.run("gk-admin", "ce", "remove", "local")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._add, HOSTS))
        self.dispatcher = self.site.start("gk-dispatch")

    def _add(self, host):
        self.site.run("gk-admin", "ce", "add", host, "--ssh", host, "--slots", SLOTS)

    def submit(self):
        self.site.write("work.sh", _WORK, 0o755)
        job = (
            f'Executable = "work.sh"; InputSandbox = "work.sh"; Arguments = "{self.times} _PARAM_";'
        )
        return self.site.run("gk-submit", self.site.write("job.jdl", f"{job} Parameters = 100000;"))

    def processes(self, word):
        return [pid for pid, line in processes_of(self.site.home).items() if word in line]

    def agents(self):
        return self.processes("ssh.agent")

    def hang(self):
        """All ten fall silent with work on them. Five then lose the connection, and hang at login."""
        self.ssh.set(hung=HUNG)
        for at, host in enumerate(HUNG):
            for pid in processes_of(f"{self.ssh.home(host)}\0"):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP if at % 2 else signal.SIGKILL)

    def spans(self, host):
        path = self.times / host
        lines = path.read_text().splitlines() if path.exists() else []
        return [tuple(map(float, line.split())) for line in lines]

    def rate(self, start, end):
        """Workunits a second on the sound hosts. One that is partly outside counts in part."""
        spans = [span for host in SOUND for span in self.spans(host)]
        parts = (
            max(0, min(end, last) - max(start, first)) / (last - first) for first, last in spans
        )
        return sum(parts) / (end - start)

    def watch(self, seconds):
        """Returns when it began and ended, and the share of a core of the dispatcher and the agents."""
        groups = self.processes("gk-dispatch"), self.agents()
        start, before = time.time(), list(map(processor_seconds, groups))
        time.sleep(seconds)
        used = [processor_seconds(group) - spent for group, spent in zip(groups, before)]
        end = time.time()
        return (start, end), [each / (end - start) for each in used]

    def close(self):
        self.dispatcher.kill()
        self.dispatcher.wait()
        while left := {**processes_of(self.site.home), **processes_of(self.ssh.home(""))}:
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def processor_seconds(pids):
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def megabytes(pid):
    """With its share of the pages that others have too."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


def idle(hosts):
    wait_until(lambda: len(hosts.agents()) == len(HOSTS), 120)
    hosts.watch(IDLE_SECONDS / 2)  # they log in
    _, (dispatcher, agents) = hosts.watch(IDLE_SECONDS)
    report("idle with 50 hosts: the dispatcher", 100 * dispatcher, "% of a core")
    report("  all agents", 100 * agents, "% of a core")


def commands(hosts, job):
    site = hosts.site
    status, listing = medians(
        5, lambda: site.timed("gk-status", job), lambda: site.timed("gk-admin", "ce", "list")
    )
    report("  gk-status", 1e3 * status, "ms")
    report("  gk-admin ce list", 1e3 * listing, "ms")


def run(folder):
    with contextlib.closing(Hosts(folder)) as hosts:
        idle(hosts)
        job = hosts.submit()
        # Nothing is queued behind the first workunits, since nobody knows how long they take.
        wait_until(lambda: all(len(hosts.spans(each)) > SLOTS for each in HOSTS), 300)
        sound, (dispatcher, agents) = hosts.watch(SOUND_SECONDS)
        memory = sum(map(megabytes, hosts.agents())) / len(HOSTS)
        hosts.hang()
        hung, (hung_dispatcher, _) = hosts.watch(HUNG_SECONDS)
        wait_until(lambda: all(hosts.spans(each)[-1][1] > hung[1] for each in SOUND), 300)
        assert all(hosts.spans(each)[-1][1] < hung[0] + 1 for each in HUNG)
        before, after = hosts.rate(*sound), hosts.rate(*hung)
        ideal = len(SOUND) * SLOTS / SLEEP
        report("40 of 50 hosts, with none hung", before, "workunits a second")
        report("  the dispatcher", 100 * dispatcher, "% of a core")
        report("  all agents", 100 * agents, "% of a core")
        report("  one agent", memory, "MB")
        report("the same 40, with ten hung", after, "workunits a second")
        report("  against none hung", 100 * after / before, "%", at_least=97)
        report("  against slots that are never empty", 100 * after / ideal, "%", at_least=95)
        report("  the dispatcher", 100 * hung_dispatcher, "% of a core")
        commands(hosts, job)
