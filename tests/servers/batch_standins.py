"""What the stand-ins for any batch system's commands share: jobs, faults and recorded calls.

A system's subclass has a method `command_NAME(words)` for each command, which prints its answer.
`install` makes a folder of those commands. A job starts at once, unless the settings say `waits`.
"""

import fcntl
import json
import os
import signal
import sys
import time

# A job's states. Tests may end a job in any other state that its system's subclass knows.
WAITING, RUNNING = "waiting", "running"
DONE, FAILED, CANCELLED, TIME, MEMORY = "done", "failed", "cancelled", "time", "memory"
ODD = "odd"  # only `listed` gives it: show a word that the real system has never used

_SETTINGS = {
    "array_size": 1000,
    "submit_limit": 10000,  # of jobs and elements that have not ended
    "waits": "",  # the reason why new jobs do not start
    "fault": "",  # unreachable, hangs, refuses, or loses-answer
    "refusals": {},  # what any command says when it is given one of these words
    "listing": "",  # empty, or odd
    "bells": "",  # rung when a job ends, so that no test sits out a dispatcher's rest
}


class BatchStandIns:
    """The system has a queue `grid`, with 4 idle cores and 4000 MiB on one node."""

    KIND: str  # as --backend takes it
    CE_OPTIONS = ()  # what else `ce add` needs
    SETTINGS = {}  # noqa: RUF012 (its own, and changed defaults)
    WAITS: str  # an ordinary reason for a job to wait
    # What its commands say as they fail.
    UNREACHABLE: str
    LOST_ANSWER: str  # though the job was taken
    REFUSED: str  # for good
    TOO_LARGE: str  # an array
    TOO_MANY: str
    FAILURE_STATUS = 1

    def __init__(self, folder):
        self.folder = str(folder)

    def job_id(self, array, index):
        """As the scheduler's `element_id` has it. `index` is None outside an array."""
        raise NotImplementedError

    def job_variables(self, job):
        """What the system adds to a job's environment."""
        raise NotImplementedError

    def last_words(self, job):
        """What the system adds to the log of a job that has ended."""
        return ""

    def install(self, **settings):
        os.makedirs(f"{self.folder}/jobs")
        self._write("settings", {**_SETTINGS, **self.SETTINGS, **settings})
        kind = type(self)
        program = (
            f"#!{sys.executable} -IS\nimport sys\n"
            f"sys.path.append({os.path.dirname(os.path.dirname(__file__))!r})\n"
            f"from {kind.__module__} import {kind.__name__}\n"
            f"{kind.__name__}({self.folder!r}).main()\n"
        )
        for name in (name[8:] for name in dir(self) if name.startswith("command_")):
            with open(f"{self.folder}/{name}", "w") as file:
                file.write(program)
            os.chmod(f"{self.folder}/{name}", 0o755)
        return self

    @property
    def settings(self):
        return self._read("settings")

    def set(self, **settings):
        self._write("settings", {**self.settings, **settings})

    def calls(self, name):
        """The arguments and the environment of each call."""
        with open(f"{self.folder}/calls") as file:
            calls = (json.loads(line) for line in file if line.endswith("\n"))  # or is half written
            return [(words[1:], environment) for words, environment in calls if words[0] == name]

    def jobs(self):
        """Every job and element by its id, in the order of submission."""
        names = os.listdir(f"{self.folder}/jobs")
        found = (self._read(f"jobs/{name}") for name in names)
        return {job["id"]: job for job in sorted(found, key=lambda j: (j["array"], j["index"]))}

    def listed(self):
        """The jobs that a listing or a history may show. Those that have ended are among them."""
        listing = self.settings["listing"]
        return [
            {**job, "state": ODD} if listing == "odd" and is_alive(job) else job
            for job in self.jobs().values()
            if listing != "empty"
        ]

    def change(self, job_id, only_if=lambda job: True, **fields):
        """Returns the changed job, or None."""
        with self._lock():
            job = self._read(f"jobs/{job_id}")
            if only_if(job):
                self._write(f"jobs/{job_id}", job := {**job, **fields})
                return job
        return None

    def forget(self, job_id):
        os.remove(f"{self.folder}/jobs/{job_id}")

    def end(self, job_id, state, number=signal.SIGTERM, **fields):
        """Returns whether the job was still alive."""
        job = self.change(job_id, is_alive, state=state, ended=int(time.time()), **fields)
        if not job:
            return False
        if (text := self.last_words(job)) and os.path.isdir(os.path.dirname(job["log"])):
            with open(job["log"], "a") as file:
                file.write(text)
        try:
            if job["pid"] and number:
                os.kill(job["pid"], number)
        except ProcessLookupError:
            pass
        return True

    def main(self):
        name, words = os.path.basename(sys.argv[0]), sys.argv[1:]
        with open(f"{self.folder}/calls", "a") as file:
            file.write(json.dumps([[name, *words], dict(os.environ)]) + "\n")
        while (settings := self.settings)["fault"] == "hangs":
            time.sleep(0.01)
        if settings["fault"] == "unreachable":
            self.fail(self.UNREACHABLE)
        for word in settings["refusals"].keys() & words:
            self.fail(settings["refusals"][word])
        getattr(self, f"command_{name}")(words)

    def fail(self, text):
        print(text, file=sys.stderr)
        sys.exit(self.FAILURE_STATUS)

    def admit(self, indexes=()):
        """Fail if such a job would be refused."""
        settings = self.settings
        if settings["fault"] == "refuses":
            self.fail(self.REFUSED)
        if len(indexes) > settings["array_size"]:
            self.fail(self.TOO_LARGE)
        if (
            sum(map(is_alive, self.jobs().values())) + (len(indexes) or 1)
            > settings["submit_limit"]
        ):
            self.fail(self.TOO_MANY)

    def submit(self, script, name, log, indexes=(), held=False, **fields):
        """Take a job or array, and return its number.

        `log` gives the path of an element's log from its index. `fields` are kept in each job.
        """
        self.admit(indexes)
        with self._lock():
            settings, jobs = self.settings, []
            array = 1 + sum(each.startswith("script.") for each in os.listdir(self.folder))
            with open(path := f"{self.folder}/script.{array}", "w") as file:
                file.write(script)
            for index in indexes or [None]:
                job = {"id": self.job_id(array, index), "array": array, "index": index}
                job.update(name=name, state=WAITING, reason=settings["waits"])
                job.update(held=held, pid=0, status=None)
                job.update(at=int(time.time()), script=path, log=log(index), **fields)
                self._write(f"jobs/{job['id']}", job)
                jobs.append(job)
        for job in jobs:
            if not settings["waits"] and not held and not os.fork():
                self._run(job)
        if settings["fault"] == "loses-answer":
            self.fail(self.LOST_ANSWER)
        return array

    def start_script(self, job):
        """Returns the id of the job's process."""
        environment = {**os.environ, **self.job_variables(job)}
        return os.posix_spawn("/bin/sh", ["sh", job["script"]], environment)

    def _run(self, job):
        os.setsid()
        log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        pid = self.start_script(job)
        if not self.change(job["id"], is_alive, state=RUNNING, pid=pid):
            os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self.end(job["id"], FAILED if status else DONE, 0, status=status)
        bells = self.settings["bells"]
        for name in os.listdir(bells) if bells else ():
            try:
                os.write(os.open(f"{bells}/{name}", os.O_WRONLY | os.O_NONBLOCK), b".")
            except OSError:
                continue
        os._exit(0)

    def _lock(self):
        file = open(f"{self.folder}/lock", "w")  # noqa: SIM115 (the caller closes it)
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def _read(self, name):
        with open(f"{self.folder}/{name}") as file:
            return json.load(file)

    def _write(self, name, value):
        draft = f"{self.folder}/draft.{os.getpid()}"
        with open(draft, "w") as file:
            json.dump(value, file)
        os.rename(draft, f"{self.folder}/{name}")


def is_alive(job):
    return job["state"] in (WAITING, RUNNING, ODD)
