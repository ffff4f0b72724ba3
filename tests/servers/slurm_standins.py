"""Stand-ins for sbatch, squeue, sinfo, scancel and scontrol, that answer as Slurm 22.05's do.

A test may also end a job in one of Slurm's own states, such as NODE_FAIL.
"""

import os
import shlex
import sys

from servers import batch_standins as states
from servers.batch_standins import BatchStandIns

_FAILED = "sbatch: error: Batch job submission failed: "
_POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
_WORDS = {
    states.WAITING: "PENDING",
    states.DONE: "COMPLETED",
    states.TIME: "TIMEOUT",
    states.MEMORY: "OUT_OF_MEMORY",
}


class StandIns(BatchStandIns):
    KIND = "slurm"
    SETTINGS = {  # noqa: RUF012
        "sinfo": "grid*|up|2-00:00:00|0/4/0/4|4|4000\nlong|up|infinite|0/4/0/4|4|4000\n",
        "others": "",  # squeue's lines for other people's jobs
        "hidden": [],  # the jobs that squeue leaves out
        "job_count": 10000,
    }
    WAITS = "Priority"
    UNREACHABLE = "error: Unable to contact slurm controller (connect failure)"
    LOST_ANSWER = f"{_FAILED}Socket timed out on send/recv operation"
    REFUSED = f"{_FAILED}Invalid account or account/partition combination specified"
    TOO_LARGE = f"{_FAILED}Invalid job array specification"
    TOO_MANY = f"sbatch: error: AssocMaxSubmitJobLimit\n{_FAILED}{_POLICY}"

    def job_id(self, array, index):
        return str(array) if index is None else f"{array}_{index}"

    def job_variables(self, job):
        return {} if job["index"] is None else {"SLURM_ARRAY_TASK_ID": str(job["index"])}

    def command_scontrol(self, words):
        print(f"MaxArraySize            = {self.settings['array_size']}")
        print(f"MaxJobCount             = {self.settings['job_count']}")
        print("SchedulerParameters     = (null)\nSlurmctldHost[0]        = head(127.0.0.1)")

    def command_sinfo(self, words):
        """A line of the setting may leave out the sharing, the count of nodes and their GPUs."""
        asked = next(word for word in words if word.startswith("--format=")).count("|") + 1
        for line in self.settings["sinfo"].splitlines():
            print(*f"{line}|NO|1|(null)".split("|")[:asked], sep="|")

    def command_squeue(self, words):
        settings = self.settings
        if "--states=all" not in words:
            print(settings["others"], end="")
            return
        layout = next(word for word in words if word.startswith("--format="))
        letters = [field[-1] for field in layout.split("|")]
        for job in (each for each in self.listed() if each["id"] not in settings["hidden"]):
            waits = job["state"] == states.WAITING
            fields = {
                "F": job["array"],
                "K": "N/A" if job["index"] is None else job["index"],
                "T": _WORDS.get(job["state"], job["state"].upper()),
                "P": job["partition"],
                "C": job["cpus-per-task"],
                "V": job["at"],
                "U": os.getuid(),
                "N": "" if waits else "wn1",
                "r": job["reason"] if waits else "None",
                "j": f"{job['name']:>28}",
            }
            print(*map(fields.get, letters), sep="|")

    def command_scancel(self, words):
        for job_id in self.jobs().keys() & words:
            self.end(job_id, states.CANCELLED)

    def command_sbatch(self, words):
        options = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
        spans = [each.split("-") for each in options.pop("array", "").split(",") if each]
        indexes = [at for span in spans for at in range(int(span[0]), int(span[-1]) + 1)]
        if "test-only" in options:
            self.admit()
            open(f"{self.folder}/script.0", "w").close()  # a dry run takes a job id too
            return

        def log(index):
            return options["output"].replace("%a", str(index))

        named = [word for word in words if not word.startswith("--")]
        script = f"exec sh {shlex.join(named)}" if named else sys.stdin.read()
        print(self.submit(script, options["job-name"], log, indexes, **options))
