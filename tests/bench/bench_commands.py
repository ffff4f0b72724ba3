"""Every command and minishell verb, beside a bare interpreter start and at ten times the size."""

import os
import shlex
import statistics
import subprocess
import sys
import tarfile
import time

from harness import gridkit, report
from scratch_site import ScratchSite

ROUNDS = 9
JOBS = 100  # on the usual site
WORKUNITS = 1000  # in its largest job
JOB = 'Executable = "echo"; Arguments = "run _PARAM_"; Parameters = %d; Requirements = other.GlueCEInfoTotalCPUs > 0;'

# $small is a job of ten workunits and $large the largest, both done. $new is submitted for the purpose.
EVERYDAY = """
    gk-classad --ad job.jdl Parameters*2
    gk-match job.jdl
    gk-match --explain job.jdl
    gk-info
    gk-submit job.jdl
    gk-submit -- echo one
    gk-submit --each 1 2 3 -- echo {}
    gk-submit --after $small job.jdl
    gk-submit script.sh
    gk-run --print-jdl --each 1 2 3 -- echo {}
    gk-status
    gk-status small
    gk-status --state running
    gk-status $small
    gk-status --json $small
    gk-wait $small
    gk-output --dir $fresh $small
    gk-output --stdout $small
    gk-output --table $small
    gk-tail $small 0
    gk-log $small
    gk-queue
    gk-hold $new
    gk-release $new
    gk-priority 3 $new
    gk-cancel $new
    gk-retry $small
    gk-retry --set RequestMemory=1G $new
    gk-hold --state running
    gk-erase $new
    gk-feed --once
    gk-dispatch --once
    gk-admin ce list
    gk-admin scientist set ana --weight 2
    gk-stats
    gk-stats --from 2020-01-01 usage
    gk-timeleft --json
    gk-scratch true
    gk-jobfeatures write --dir $fresh --job-id 1 --wall 3600
    gk-machinefeatures set --root $fresh --hs06-per-core 10
    gk-brokerinfo -f info getCE
    edg-job-list-match job.jdl
    edg-job-submit job.jdl
    edg-job-status $small
    edg-job-cancel --noint $new
    edg-job-get-output --dir $fresh $small
    edg-job-get-logging-info $small
    ssh help
    ssh debug
    ssh profile
    ssh submit <job.tar.gz
    ssh check <job.tar.gz
    ssh list-match <job.jdl
    ssh info
    ssh status
    ssh status last
    ssh rows $small
    ssh tail $small 0
    ssh stats
    ssh wait $small
    ssh log $small
    ssh queue
    ssh next
    ssh output $small
    ssh move 1 $new
    ssh priority 1 $new
    ssh hold $new
    ssh release $new
    ssh retry $small
    ssh retry --set RequestMemory=1G $new
    ssh cancel $new
    ssh clear $small
    ssh erase $new
    ssh settle x
    ssh sql select count(*) from jobs
"""
# A scientist's commands, which start the minishell through a stand-in ssh for each request.
REMOTE = """
    remote gk-submit job.jdl
    remote gk-submit --sandbox -- echo one
    remote gk-info
    remote gk-match job.jdl
    remote gk-status $small
    remote gk-status last
    remote gk-wait $small
    remote gk-tail $small 0
    remote gk-output --dir $fresh $small
    remote gk-output --table $small
    remote gk-stats
    remote gk-cancel $new
"""
# These do work in proportion to what they are given, or start other processes.
BULK = """
    gk-run job.jdl
    gk-run --each 1 2 3 -- echo {}
    gk-run --resume --each 1 2 3 -- echo {}
    gk-status --workunits $large
    gk-output --table $large
    gk-tail $large 7
    gk-tail --all $large
    gk-log $large
    gk-output --dir $fresh $large
    gk-output --stdout $large
    gk-report
    gk-admin check
    gk-admin backup $fresh
    edg-job-status $large
    ssh output $large
    ssh rows $large
    ssh report
    remote gk-output --dir $fresh $large
    remote gk-output --table $large
    ssh sql select count(*) from attempts
"""

_SSH = """#!/bin/sh
for request; do :; done
unset GRIDKIT_BROKER
GRIDKIT_HOME={home} SSH_ORIGINAL_COMMAND=$request exec {shell}
"""


class Scene:
    """A site on which so many jobs have run."""

    def __init__(self, folder, scale):
        self.site = site = ScratchSite(folder)
        for words in ("scientist add ana", "grant ana default", "app add default echo /bin/echo"):
            site.run("gk-admin", *words.split())
        site.write("info", '[ ComputingElement = [ name = "local" ] ]')
        site.write("job.jdl", JOB % 10)
        site.write("script.sh", "#!/bin/sh\necho one\n", 0o755)
        shell = shlex.join(gridkit("gk-shell", "ana"))
        self.ssh = site.write("ssh", _SSH.format(home=site.home, shell=shell), 0o755)
        with tarfile.open(site.folder / "job.tar.gz", "w:gz") as tar:
            tar.add(site.folder / "job.jdl", "job.jdl")
        site.run("gk-jobfeatures", "write", "--dir", "features", "--job-id", 1, "--wall", 10**6)
        site.options["env"]["JOBFEATURES"] = str(site.folder / "features")
        for _ in range(JOBS * scale - 1):
            self.submit()
        self.small = self.submit("--name", "small")
        self.large = site.run(
            "gk-submit", "--owner", "ana", site.write("large.jdl", JOB % (WORKUNITS * scale))
        )
        site.run("gk-dispatch", "--drain")

    def submit(self, *options):
        return self.site.run("gk-submit", "--owner", "ana", *options, "job.jdl")

    def measure(self, line):
        """Seconds and peak megabytes. The site is left as it was."""
        line, _, source = line.partition(" <")
        names = {"small": self.small, "large": self.large, "fresh": os.urandom(4).hex()}
        names["new"] = self.submit() if "$new" in line else ""
        name, *words = (names[word[1:]] if word[0] == "$" else word for word in line.split())
        options = {**self.site.options}
        if name == "ssh":
            options["env"] = {**options["env"], "SSH_ORIGINAL_COMMAND": " ".join(words)}
            name, words = "gk-shell", ["ana"]
        elif name == "remote":
            settings = {"GRIDKIT_BROKER": "site", "GRIDKIT_SSH": str(self.ssh)}
            settings["GRIDKIT_HOME"] = str(self.site.folder / "laptop")
            options["env"] = {**options["env"], **settings}
            name, *words = words
        with open(self.site.folder / source if source else os.devnull, "rb") as stdin:
            result = measure(gridkit(name, *words), stdin=stdin, **options)
        if names["new"] and "erase" not in line:
            self.site.run("gk-erase", names["new"])
        for path in self.site.home.glob("spool/new/*"):
            path.unlink()
        return result


def measure(command, **options):
    start = time.perf_counter()
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    with process.stderr as errors:
        assert process.returncode == 0 or not errors.peek(), (command, errors.read())
    return seconds, usage.ru_maxrss / 1024


def run(folder):
    usual, tenfold = Scene(folder, 1), Scene(folder, 10)
    os.sync()
    for lines, rounds, target in ((EVERYDAY, ROUNDS, 4), (REMOTE, ROUNDS, None), (BULK, 3, None)):
        for line in map(str.strip, lines.strip().splitlines()):
            samples = [
                (
                    measure([sys.executable, "-c", "pass"])[0],
                    *usual.measure(line),
                    *tenfold.measure(line),
                )
                for _ in range(rounds)
            ]
            bare, seconds, memory, more_seconds, more_memory = map(statistics.median, zip(*samples))
            growth = max(more_seconds / seconds, more_memory / memory)
            report(
                f"{line} ({seconds * 1000:.0f} ms, {memory:.0f} MB)",
                seconds / bare,
                "bare starts",
                at_most=target,
            )
            if growth > 1.5:
                report(
                    f"  at ten times the size ({more_seconds * 1000:.0f} ms, {more_memory:.0f} MB)",
                    growth,
                    "times",
                    at_most=10,
                )
