"""Stand-ins for HTCondor's commands, that answer and carry files as 23.9's do."""

import os
import re
import shlex
import shutil
import signal
import sys

from servers.batch_standins import (
    CANCELLED,
    DONE,
    FAILED,
    MEMORY,
    ODD,
    RUNNING,
    TIME,
    WAITING,
    BatchStandIns,
    is_alive,
)

_STATUS = {WAITING: 1, RUNNING: 2, CANCELLED: 3, DONE: 4, FAILED: 4, MEMORY: 5, TIME: 5, ODD: 9}
_HOLDS = {
    MEMORY: (21, "Error from slot1_4@wn1: memory usage exceeded request_memory"),
    TIME: (47, "The job exceeded allowed execute duration of 05:00"),
}
_OVER = "ERROR: Failed to create proc\nNumber of submitted jobs would exceed MAX_JOBS_PER_"


class CondorStandIns(BatchStandIns):
    KIND = "htcondor"
    WAITS = "no match found"
    UNREACHABLE = "ERROR: Can't find address of local schedd"
    LOST_ANSWER = "ERROR: Failed to commit job submission into the queue."
    REFUSED = f"{LOST_ANSWER}\nERROR: must name an interconnect"
    TOO_LARGE = f"{_OVER}SUBMISSION"
    TOO_MANY = f"{_OVER}OWNER"

    def job_id(self, array, index):
        return f"{array}.{index}"

    def command_condor_config_val(self, words):
        known = {
            "MAX_JOBS_PER_SUBMISSION": self.settings["array_size"],
            "MAX_JOBS_SUBMITTED": 2**31 - 1,
        }
        print(*(known.get(word, "wn1") for word in words), sep="\n")

    def command_condor_status(self, words):
        print("0\t0" if "-schedd" in words else "Partitionable\tUnclaimed\t4\t4\t4000\t0")

    def command_condor_q(self, words):
        for job in self.listed():
            if job["state"] not in (DONE, FAILED, CANCELLED) and not job.get("is_removed"):
                self._print(job, words)

    def command_condor_history(self, words):
        for job in self.listed():
            has_left = job["state"] in (DONE, FAILED, CANCELLED) or job.get("is_removed")
            if job["id"] in words and has_left:
                self._print(job, words)

    def _print(self, job, words):
        ad = {"ClusterId": job["array"], "ProcId": job["index"], "JobBatchName": job["name"]}
        ad.update(JobStatus=_STATUS[job["state"]], NumJobStarts=int(job["state"] != WAITING))
        ad.update(GridkitElements=job["lines"].get("+GridkitElements"), ExitCode=job["status"])
        ad.update(
            RequestCpus=job["lines"]["request_cpus"], LastRejMatchReason=job["reason"] or None
        )
        ad["HoldReasonCode"], ad["HoldReason"] = _HOLDS.get(job["state"], (None, None))
        ad["RemoteHost"] = None if job["state"] == WAITING else "slot1_1@wn1"
        if job.get("is_removed") or job["state"] == CANCELLED:
            ad.update(JobStatus=3, RemoveReason="via condor_rm (by user alice)")
        values = (ad.get(word.split()[0]) for word in words[words.index("-af:t") + 1 :])
        print(*("undefined" if each is None else each for each in values), sep="\t")

    def command_condor_rm(self, words):
        if "-constraint" in words:
            assert "NumJobStarts == 0" in words[-1]
            waiting = [job["id"] for job in self.jobs().values() if job["state"] == WAITING]
            if not (words := [x for x in re.findall(r"\d+\.\d+", words[-1]) if x in waiting]):
                self.fail("Couldn't find/remove all jobs matching constraint")
        missing = []
        for word in words:
            named = [job for job in self.jobs().values() if word in (job["id"], str(job["array"]))]
            for job in named:
                if job["state"] in _HOLDS:
                    self.change(job["id"], is_removed=True)
                elif not self.end(job["id"], CANCELLED):
                    missing.append(f"Job {word} not found")
        if missing:
            self.fail("\n".join(missing))

    def command_condor_submit(self, words):
        *lines, queue = sys.stdin.read().splitlines()
        lines = dict(line.split(" = ", 1) for line in lines)
        count = int(queue.removeprefix("queue") or 1)

        def log(index):
            return _expanded(lines, "error", index) if "error" in lines else os.devnull

        name = lines.get("+JobBatchName", "").strip('"')
        array = self.submit("", name, log, range(count), held="hold" in lines, lines=lines)
        print(f"{array}.0 - {array}.{count - 1}")

    def start_script(self, job):
        """A starter, which gives the job an empty folder and only the files that it asks for."""
        if pid := os.fork():
            return pid
        lines, scratch = job["lines"], f"{self.folder}/execute/{job['id']}"
        home = _expanded(lines, "initialdir", job["index"])
        os.makedirs(scratch)
        os.chdir(scratch)
        if name := lines.get("transfer_input_files"):
            shutil.copytree(f"{home}/{name}", name, copy_function=shutil.copyfile)
        output = os.path.join(home, _expanded(lines, "output", job["index"]))
        os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
        words = shlex.split(_expanded(lines, "arguments", job["index"])[1:-1].replace('""', '"'))
        environment = {"_CONDOR_SCRATCH_DIR": scratch, "TMPDIR": scratch}
        pid = os.posix_spawn(lines["executable"], ["sh", *words], environment)
        signal.signal(signal.SIGTERM, lambda number, _: os.kill(pid, number))
        status = os.waitpid(pid, 0)[1]
        if (name := lines.get("transfer_output_files")) and is_alive(self.jobs()[job["id"]]):
            try:
                os.mkdir(f"{home}/{name}")
                for each in os.listdir(name):
                    shutil.copyfile(f"{name}/{each}", f"{home}/{name}/{each}")
            except FileNotFoundError:
                status = 1
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(bool(status))


def _expanded(lines, name, index):
    def value(found):
        if found[1]:
            return str(sum(map(int, _expanded(lines, found[2], index).split("+"))))
        return {"Process": str(index), "DOLLAR": "$"}[found[2]]

    return re.sub(r"\$(INT)?\((\w+)\)", value, lines[name])
