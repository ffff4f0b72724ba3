"""Stand-ins for LSF 10.1's commands, after IBM's manuals and output that others have recorded."""

import json
import os
import re
import sys

from servers.batch_standins import (
    CANCELLED,
    DONE,
    MEMORY,
    ODD,
    RUNNING,
    TIME,
    WAITING,
    BatchStandIns,
    is_alive,
)

_WORDS = {WAITING: "PEND", RUNNING: "RUN", DONE: "DONE", ODD: "NEWSTATE"}
_REASONS = {
    TIME: "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
    MEMORY: "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit",
    CANCELLED: "TERM_OWNER: job killed by owner",
}
QUEUE = """
QUEUE: {name}
  -- For all kinds of job.  {default}

PARAMETERS/STATISTICS
PRIO NICE STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN SSUSP USUSP  RSV
 30   20  {status}       -    -    -    -     0     0     0     0     0    0
Interval for a host to accept two jobs is 0 seconds

{limits}

USERS: all
HOSTS:  {hosts}
"""
GRID = {
    "name": "grid",
    "default": "This is the default queue.",
    "status": "Open:Active",
    "limits": " RUNLIMIT\n 2880.0 min of wn1",
    "hosts": "all",
}


class LsfStandIns(BatchStandIns):
    KIND = "lsf"
    FAILURE_STATUS = 255
    WAITS = "Job slot limit reached: 1 host;"
    UNREACHABLE = "Failed in an LSF library call: Cannot locate master LIM now, try later"
    LOST_ANSWER = "Contacting batch daemon: Communication timeout. Job not submitted."
    REFUSED = "Request aborted by esub. Job not submitted."
    TOO_LARGE = "Job array index too large. Job not submitted."
    TOO_MANY = "User <ana>: Pending job threshold reached. Job not submitted."
    SETTINGS = {  # noqa: RUF012
        "bqueues": QUEUE.format(**GRID),
        "bhosts": "wn1  ok  -  4  0  0  0  0  0",
        "lshosts": "wn1  X86_64  Intel_E5  12.5  4  3.9G  1G  Yes (mg)",
        "gpus": "",
        "groups": "",
        "parameters": "",
        "cleaned": False,  # whether bjobs has forgotten the jobs that have ended
    }

    def job_id(self, array, index):
        return f"{array}[{index}]" if index else str(array)

    def job_variables(self, job):
        return {"LSB_JOBINDEX": str(job["index"] or 0), "LSB_DJOB_NUMPROC": job["slots"]}

    def last_words(self, job):
        return f"{_REASONS[job['state']]}.\n" if job["state"] in _REASONS and job["pid"] else ""

    def command_lsid(self, words):
        print("IBM Spectrum LSF 10.1.0.14\n\nMy cluster name is test\nMy master name is head")

    def command_lsinfo(self, words):
        print("MODEL_NAME  CPU_FACTOR  ARCHITECTURE\nKSI2K  1.00\nIntel_E5  12.50  x6_4400")

    def command_bparams(self, words):
        settings = self.settings
        print(f"\tMAX_JOB_ARRAY_SIZE = {settings['array_size']}\n\t{settings['parameters']}")

    def command_bqueues(self, words):
        print(self.settings["bqueues"])

    def command_bhosts(self, words):
        print(
            f"HOST_NAME  STATUS  JL/U  MAX  NJOBS  RUN  SSUSP  USUSP  RSV\n{self.settings['bhosts']}"
        )

    def command_bmgroup(self, words):
        print(f"GROUP_NAME  HOSTS\n{self.settings['groups']}")

    def command_lshosts(self, words):
        if "-gpu" in words:
            print(f"HOST_NAME  gpu_id  gpu_model  gpu_driver\n{self.settings['gpus']}")
        else:
            print("HOST_NAME  type  model  cpuf ncpus maxmem maxswp server RESOURCES")
            print(self.settings["lshosts"])

    def command_bjobs(self, words):
        jobs = [job for job in self.listed() if is_alive(job) or not self.settings["cleaned"]]
        if not jobs:
            self.fail("Job <gk-*> is not found")
        fields, records = words[words.index("-o") + 1].upper().split(), []
        for job in jobs:
            waits = job["state"] == WAITING
            known = {
                "JOBID": job["array"],
                "JOBINDEX": job["index"] or 0,
                "STAT": "PSUSP" if waits and job["held"] else _WORDS.get(job["state"], "EXIT"),
                "JOB_NAME": self.job_id(job["name"], job["index"]),
                "SLOTS": "" if waits else job["slots"],
                "FIRST_HOST": "" if waits else "wn1",
                "EXIT_CODE": job["status"] or "",
                "EXIT_REASON": _REASONS.get(job["state"], ""),
                "PEND_REASON": job["reason"] if waits else "",
            }
            records.append({field: str(known[field]) for field in fields})
        print(json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2))

    def command_bhist(self, words):
        for job in (job for job in self.listed() if job["id"] in words):
            events = ["Submitted from host <head>, to Queue <grid>", "Starting (Pid 7)"]
            if job["state"] == DONE:
                events.append("Done successfully. The CPU time used is 0.1 seconds")
            elif not is_alive(job):
                events.append(f"Completed <exit>; {_REASONS.get(job['state'], '')}")
            name = self.job_id(job["name"], job["index"])
            lines = [f"Job <{job['id']}>, Job Name <{name}>, User <ana>, Project <default>"]
            for line in lines + [f"Mon Jan  4 18:07:38: {each};" for each in events]:
                print(f"\n{' ' * 21}".join(re.findall(".{1,45}", line)))
            print("-" * 78)

    def command_bkill(self, words):
        jobs = self.jobs()
        ended = [each for each in words if each not in jobs or not self.end(each, CANCELLED)]
        if ended:
            self.fail(f"Job <{ended[0]}>: Job has already finished")

    def command_bsub(self, words):
        after = dict(zip(words, words[1:]))
        name, first, last = re.fullmatch(r"([^[]*)(?:\[(\d+)-(\d+)\])?", after["-J"]).groups()
        assert "LSB_NTRIES" in os.environ, "the real one would try for ever at a limit"
        array = self.submit(
            sys.stdin.read(),
            name,
            lambda index: after["-o"].replace("%I", str(index or 0)),
            range(int(first), int(last) + 1) if first else (),
            held="-H" in words,
            slots=after["-n"],
            words=words,
        )
        print(f"Job <{array}> is submitted to queue <{after['-q']}>.")
