"""Stand-ins for the commands of OpenPBS and Torque, which answer as the real ones were seen to."""

import getopt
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

_UNKNOWN_JOB = 153
_WIDTH = 78


def described(heading, attributes):
    """A record of qstat -f, whose long lines are wrapped in the middle of words."""
    lines = [f"    {name} = {value}" for name, value in attributes.items() if value is not None]
    wrapped = (
        "\n\t".join(line[at : at + _WIDTH] for at in range(0, len(line), _WIDTH)) for line in lines
    )
    return "\n".join([heading, *wrapped, "", ""])


class _Family(BatchStandIns):
    """The setting `history` says whether the server remembers jobs that have ended."""

    SETTINGS = {"history": True}  # noqa: RUF012
    WAITS = "Not Running: Insufficient amount of resource: ncpus"

    def job_id(self, array, index):
        return str(array) if index is None else f"{array}[{index}]"

    def last_words(self, job):
        over = {TIME: "walltime 64 exceeded limit 60", MEMORY: "mem 9000kb exceeded limit 8000kb"}
        return f"=>> PBS: job killed: {over[job['state']]}\n" if job["state"] in over else ""

    def command_qsub(self, words):
        given, rest = getopt.getopt(words, self.QSUB_OPTIONS)
        assert not rest
        given = dict(given)
        if given["-q"] != "grid":
            self.fail("qsub: Unknown queue")
        first, _, last = given.get(self.ARRAY_OPTION, "").partition("-")
        indexes = range(int(first), int(last) + 1) if last else ()
        self.check(given, indexes)
        array = self.submit(
            sys.stdin.read(),
            given["-N"],
            lambda index: given["-o"] if index is None else self.element_log(given["-o"], index),
            indexes,
            held="-h" in given,
        )
        print(f"{array}{'[]' if indexes else ''}.head")

    def check(self, given, indexes):
        pass

    def command_qstat(self, words):
        given, ids = getopt.getopt(words, self.QSTAT_OPTIONS, ["version"])
        given = dict(given)
        if "--version" in given:
            print(self.VERSION)
        elif "-B" in given:
            most = {self.ARRAY_SIZE: self.settings["array_size"]}
            print(described("Server: head", {"default_queue": "grid", **most}))
        elif "-Q" in given:
            said = {"queue_type": "Execution", "enabled": True, "started": True}
            print(described("Queue: grid", {**said, "resources_max.walltime": "02:00:00"}))
        elif "-u" in given:
            print("\nhead: \nJob ID Username Queue Jobname SessID NDS TSK Memory Time S Time")
            for job in self.shown().values():
                start = f"{job['id']}.head {given['-u']} grid {self.name(job)[:14]}*"
                print(f"{start} -- 1 1 -- -- {self.letter(job)}   -- ")
        else:
            self.describe(ids, "-x" in given)

    def describe(self, ids, with_history):
        jobs = self.shown(with_history)
        for job in filter(None, map(jobs.get, ids)):
            said = {"Job_Name": self.name(job), "job_state": self.letter(job)}
            said["Hold_Types"] = "u" if job["held"] else "n"
            said["comment"] = job["reason"] or None if job["state"] == WAITING else "Job run at 9"
            said["exec_host"] = "node1/0" if job["state"] != WAITING else None
            if not is_alive(job):
                status = self.STATUSES.get(job["state"], job["status"] or 1)
                said[self.EXIT_STATUS] = status
                said["comment"] += self.DELETED if job["state"] == CANCELLED else ""
            print(described(f"Job Id: {job['id']}.head", said))
        if set(ids) - jobs.keys():
            print("qstat: Unknown Job Id", file=sys.stderr)
            sys.exit(_UNKNOWN_JOB)

    def name(self, job):
        return job["name"]

    def letter(self, job):
        waits = "H" if job["held"] else "Q"
        return {WAITING: waits, RUNNING: "R", ODD: "Z"}.get(job["state"], self.ended_letter(job))

    def command_qdel(self, words):
        status = 0
        for word in words:
            named = [each for each in self.jobs() if word in (each, re.sub(r"\[\d+", "[", each))]
            ended = [self.end(each, CANCELLED) for each in named]
            status = status if any(ended) else self.HAS_ENDED if named else _UNKNOWN_JOB
        sys.exit(status)


class PbsStandIns(_Family):
    KIND = "pbs"
    UNREACHABLE = "Connection refused\nqstat: cannot connect to server head (errno=15010)"
    LOST_ANSWER = "qsub: End of File"
    REFUSED = "qsub: Access to queue is denied"
    TOO_LARGE = "qsub: Array job exceeds server or queue size limit"
    TOO_MANY = "qsub: would exceed queue generic's per-user limit"
    VERSION = "pbs_version = 23.06.06"
    QSUB_OPTIONS, ARRAY_OPTION, QSTAT_OPTIONS = "A:C:fhj:J:l:m:N:o:p:P:q:r:W:", "-J", "BfQtu:wx"
    ARRAY_SIZE, EXIT_STATUS, HAS_ENDED = "max_array_size", "Exit_status", 35
    STATUSES = {DONE: 0, CANCELLED: 271, TIME: -29, MEMORY: -27}  # noqa: RUF012
    DELETED = " and terminated by root@head"

    def job_variables(self, job):
        return {"NCPUS": "1"} | (
            {} if job["index"] is None else {"PBS_ARRAY_INDEX": str(job["index"])}
        )

    def check(self, given, indexes):
        if len(indexes) == 1 or (indexes and given["-r"] == "n"):
            self.fail("qsub: illegal -J value")

    def element_log(self, path, index):
        return path.replace("^array_index^", str(index))

    def ended_letter(self, job):
        return "F" if job["index"] is None else "X"

    def shown(self, with_history=False):
        """An element that has ended is shown for as long as its array lives."""
        jobs = self.listed()
        arrays = {each["array"] for each in jobs if is_alive(each)}
        return {each["id"]: each for each in jobs if with_history or each["array"] in arrays}

    def describe(self, ids, with_history):
        if with_history and not self.settings["history"]:
            print("qstat: PBS is not configured to maintain job history", file=sys.stderr)
        else:
            super().describe(ids, with_history)

    def command_qdel(self, words):
        """Of several elements it skips the last, and says nothing."""
        super().command_qdel(words[:-1] if sum("[" in each for each in words) > 1 else words)

    def command_pbsnodes(self, _):
        has = {"resources_available.ncpus": 4, "resources_available.mem": "4096000kb"}
        print(described("node1", {"state": "free", **has}))


class TorqueStandIns(_Family):
    KIND = "torque"
    UNREACHABLE = "qstat: cannot connect to server head (errno=111) Connection refused"
    LOST_ANSWER = "qsub: submit error (End of File)"
    REFUSED = "qsub: submit error (Access to queue is denied)"
    TOO_LARGE = "qsub: submit error (Bad Job Array Request MSG=Requested array size too large)"
    TOO_MANY = "qsub: submit error (Maximum number of jobs already in queue for user MSG=total)"
    VERSION = "Version: 6.1.3"
    QSUB_OPTIONS, ARRAY_OPTION, QSTAT_OPTIONS = "A:C:hj:l:m:nN:o:p:q:r:t:W:", "-t", "BfQtu:"
    ARRAY_SIZE, EXIT_STATUS, HAS_ENDED = "max_job_array_size", "exit_status", 170
    STATUSES = {DONE: 0, CANCELLED: 271, TIME: -11, MEMORY: -10}  # noqa: RUF012
    DELETED = ""

    def job_variables(self, job):
        return {"PBS_NUM_PPN": "1"} | (
            {} if job["index"] is None else {"PBS_ARRAYID": str(job["index"])}
        )

    def element_log(self, path, index):
        return f"{path}-{index}"

    def name(self, job):
        return job["name"] if job["index"] is None else f"{job['name']}-{job['index']}"

    def command_qdel(self, words):
        assert words[0] == "-a", "the real one may then never return"
        super().command_qdel(words[1:])

    def ended_letter(self, _):
        return "C"

    def shown(self, _=False):
        keeps = self.settings["history"]
        return {each["id"]: each for each in self.listed() if keeps or is_alive(each)}

    def command_pbsnodes(self, _):
        print(described("node1", {"state": "free", "np": 4, "status": "physmem=4096000kb,ncpus=4"}))
