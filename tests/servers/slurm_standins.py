"""Stand-ins for sbatch, squeue, sinfo, scancel and scontrol, that answer as Slurm 22.05's do.

`install` makes a folder of them. A job starts at once, unless the settings say `waits`.
"""

import json
import os
import signal
import sys
import time

ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "OUT_OF_MEMORY")
SETTINGS = {
    "sinfo": "grid*|up|2-00:00:00|0/4/0/4|4|4000\nlong|up|infinite|0/4/0/4|4|4000\n",
    "others": "",  # squeue's lines for other people's jobs
    "hidden": [],  # the jobs that squeue leaves out
    "array_size": 1001,
    "job_count": 10000,
    "submit_limit": 10000,
    "waits": False,
    "fault": "",  # unreachable, hangs, refuses, or loses-answer
    "refusals": {},  # what sbatch says when it is given one of these words
    "bells": "",  # rung when a job ends, so that no test sits out a dispatcher's rest
}
_FAILED = "sbatch: error: Batch job submission failed: "
_UNREACHABLE = "Unable to contact slurm controller (connect failure)"


class StandIns:
    def __init__(self, folder):
        self.folder = str(folder)

    def install(self, **settings):
        os.makedirs(f"{self.folder}/jobs")
        self._write("settings", {**SETTINGS, **settings})
        for name in ("sbatch", "squeue", "sinfo", "scancel", "scontrol"):
            with open(f"{self.folder}/{name}", "w") as file:
                file.write(f"#!{sys.executable} -IS\nimport sys\n")
                file.write(f"sys.path.append({os.path.dirname(__file__)!r})\n")
                file.write(
                    f"from slurm_standins import StandIns\nStandIns({self.folder!r}).main()\n"
                )
            os.chmod(f"{self.folder}/{name}", 0o755)
        return self

    def set(self, **settings):
        self._write("settings", {**self._read("settings"), **settings})

    def calls(self, name):
        """The arguments and the environment of each call."""
        with open(f"{self.folder}/calls") as file:
            calls = map(json.loads, file)
            return [(words[1:], environment) for words, environment in calls if words[0] == name]

    def jobs(self):
        names = (name for name in os.listdir(f"{self.folder}/jobs") if "." not in name)
        return {name: self._read(f"jobs/{name}") for name in sorted(names)}

    def end(self, job_id, state, number=signal.SIGTERM):
        job = self._read(f"jobs/{job_id}")
        if job["state"] not in ENDED:
            self._write(f"jobs/{job_id}", {**job, "state": state})
            try:
                if job["pid"]:
                    os.kill(job["pid"], number)
            except ProcessLookupError:
                pass

    def main(self):
        name, words = os.path.basename(sys.argv[0]), sys.argv[1:]
        with open(f"{self.folder}/calls", "a") as file:
            file.write(json.dumps([[name, *words], dict(os.environ)]) + "\n")
        while (settings := self._read("settings"))["fault"] == "hangs":
            time.sleep(0.01)
        if settings["fault"] == "unreachable":
            sys.exit(f"{_FAILED if name == 'sbatch' else 'slurm_load_jobs error: '}{_UNREACHABLE}")
        getattr(self, f"_{name}")(settings, words)

    def _scontrol(self, settings, words):
        print(f"MaxArraySize            = {settings['array_size']}")
        print(f"MaxJobCount             = {settings['job_count']}")
        print("SchedulerParameters     = (null)\nSlurmctldHost[0]        = head(127.0.0.1)")

    def _sinfo(self, settings, words):
        for line in settings["sinfo"].splitlines():
            print(line + "|NO|1|(null)" * (line.count("|") == 5))

    def _squeue(self, settings, words):
        if not any(word.startswith("--user=") for word in words):
            print(settings["others"], end="")
            return
        for job_id, job in self.jobs().items():
            if job_id in settings["hidden"]:
                continue
            array, _, index = job_id.partition("_")
            node, reason = ("", job["reason"]) if job["state"] == "PENDING" else ("wn1", "None")
            fields = (array, index or "N/A", job["state"], job["cpus-per-task"])
            print(*fields, node, reason, f"{job['job-name']:>28}", sep="|")

    def _scancel(self, settings, words):
        for job_id in self.jobs().keys() & words:
            self.end(job_id, "CANCELLED")

    def _sbatch(self, settings, words):
        options = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
        first, _, last = options.get("array", "").partition("-")
        indexes = [*map(str, range(int(first), int(last) + 1))] if first else [""]
        jobs = self.jobs()
        if settings["fault"] == "refuses":
            sys.exit(f"{_FAILED}Invalid account or account/partition combination specified")
        for word in settings["refusals"].keys() & words:
            sys.exit(settings["refusals"][word])
        if int(indexes[-1] or -1) >= settings["array_size"]:
            sys.exit(f"{_FAILED}Invalid job array specification")
        active = sum(job["state"] not in ENDED for job in jobs.values())
        if active + len(indexes) > settings["submit_limit"]:
            policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
            sys.exit(f"sbatch: error: AssocMaxSubmitJobLimit\n{_FAILED}{policy}")
        if "test-only" in options:
            return
        array = len(self.calls("sbatch"))
        with open(script := f"{self.folder}/script.{array}", "w") as file:
            file.write(sys.stdin.read())
        for index in indexes:
            job_id = f"{array}_{index}" if index else str(array)
            job = {**options, "state": "PENDING", "at": int(time.time()), "pid": 0}
            job["reason"] = settings["waits"]
            self._write(f"jobs/{job_id}", job)
            if not settings["waits"] and not os.fork():
                self._run(job_id, job, script, index, settings["bells"])
        if settings["fault"] == "loses-answer":
            sys.exit(f"{_FAILED}Socket timed out on send/recv operation")
        print(array)

    def _run(self, job_id, job, script, index, bells):
        os.setsid()
        log = os.open(job["output"].replace("%a", index), os.O_WRONLY | os.O_CREAT)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        environment = {**os.environ, "SLURM_ARRAY_TASK_ID": index}
        pid = os.posix_spawn("/bin/sh", ["sh", script], environment)
        self._write(f"jobs/{job_id}", {**job, "state": "RUNNING", "pid": pid})
        status = os.waitpid(pid, 0)[1]
        if self._read(f"jobs/{job_id}")["state"] == "RUNNING":
            self._write(f"jobs/{job_id}", {**job, "state": "FAILED" if status else "COMPLETED"})
        for name in os.listdir(bells) if bells else ():
            try:
                os.write(os.open(f"{bells}/{name}", os.O_WRONLY | os.O_NONBLOCK), b".")
            except OSError:
                continue
        os._exit(0)

    def _read(self, name):
        with open(f"{self.folder}/{name}") as file:
            return json.load(file)

    def _write(self, name, value):
        draft = f"{self.folder}/{name}.{os.getpid()}"
        with open(draft, "w") as file:
            json.dump(value, file)
        os.rename(draft, f"{self.folder}/{name}")
