"""Driving a site through its commands, as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import textwrap
import time
from pathlib import Path

from support import HANG_SECONDS, PATIENCE, command_line, run_command, wait_until


def write(path, text, *, executable=False):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    if executable:
        path.chmod(0o755)
    return path.resolve()


def script(path, body):
    return write(path, "#!/bin/sh\n" + textwrap.dedent(body).strip() + "\n", executable=True)


def shell_job(body, more="", name="job"):
    """A JDL file that runs a shell script."""
    script(f"{name}.sh", body)
    sandbox = "" if "InputSandbox" in more else f'InputSandbox = "{name}.sh";'
    return write(f"{name}.jdl", f'Executable = "{name}.sh"; {sandbox}\n{more}')


def submit(*args):
    return run_command("gk-submit", *args).stdout.strip()


def admin(words, *args, **options):
    return run_command("gk-admin", *words.split(), *args, **options)


def records(name, *args):
    return [json.loads(line) for line in run_command(name, *args, "--json").stdout.splitlines()]


def status(job_id):
    (record,) = records("gk-status", job_id)
    return record


def drain(status=0):
    return run_command("gk-dispatch", "--drain", status=status, timeout=HANG_SECONDS)


def stdout_of(job_id, status=0):
    return run_command("gk-output", "--stdout", job_id, status=status).stdout


def tree(folder):
    """Every file's text, by its path in the folder, without a run's index and record."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    files = (path for path in files if path.name != "index.csv" and path.parent.name != ".gridkit")
    return {str(path.relative_to(folder)): path.read_text(encoding="utf-8") for path in files}


def lines_in(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def install(app="/bin/echo", maker='seq "$1" $(($1 + $2 - 1))', least=10, most=50):
    """A subproject `lab` with an app and a script `make`."""
    admin(f"subproject add lab --min {least} --max {most}")
    admin("app add lab app", app)
    admin("script add lab make", script("make.sh", maker))


def campaign(workunits, *options, more=""):
    return submit(
        *options, write("job.txt", f"proyecto=lab\nscript=make\nnwus={workunits}\n{more}")
    )


def processes_of(home):
    """The command line of every process that works for this site, by process id."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            environment = Path(f"/proc/{pid}/environ").read_bytes()
            if os.fsencode(f"={home}") in environment and int(pid) != os.getpid():
                found[int(pid)] = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
        except OSError:
            continue
    return found


def runners_of(home):
    """Runners are the children of the starter that hold a bundle's lock."""

    def is_a_counter(link):
        try:
            return str(link.readlink()).endswith("/started")
        except OSError:  # closed since it was listed
            return False

    def holds_a_bundle(pid):
        try:
            return any(map(is_a_counter, Path(f"/proc/{pid}/fd").iterdir()))
        except OSError:
            return False

    return [
        pid for pid, line in processes_of(home).items() if "starter" in line and holds_a_bundle(pid)
    ]


def await_last_bundle(home):
    """Before a daemon is stopped. A job is done at its runner's last report, before that ends."""
    wait_until(lambda: not os.listdir(home / "bundles"))


def assert_nothing_left(home):
    wait_until(lambda: not processes_of(home))
    for folder in ("bundles", "spool/partial", "spool/new", "alone"):
        assert os.listdir(home / folder) == []
    findings = admin("check").stdout.splitlines()
    assert [line for line in findings if not line.endswith("MiB free")] == []  # a small test disk


class Background:
    """A command that runs for the length of a `with` block."""

    def __init__(self, name, *args, **options):
        self.process = subprocess.Popen(
            command_line(name, *args),
            **{
                "stdin": subprocess.DEVNULL,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.PIPE,
                **options,
            },
            encoding="utf-8",
        )

    def __enter__(self):
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.stdout, self.stderr = self.process.communicate(timeout=PATIENCE)
        assert "Traceback" not in (self.stderr or ""), self.stderr
        return self.process.returncode

    def __exit__(self, *_):
        if not hasattr(self, "stderr"):
            self.stop()


def dispatch_and_kill(home, chance, seconds):
    """Run a dispatcher for so long, and then kill it with some of the starter and its runners."""
    with Background("gk-dispatch") as dispatcher:
        time.sleep(seconds)
        ours = [pid for pid, line in processes_of(home).items() if "starter" in line]
        for pid in chance.sample(ours, chance.randint(0, len(ours))):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        dispatcher.stop(signal.SIGKILL)


def submission_of(site, path, files=()):
    """A job file as a submission, made in this process. Nothing is stored."""
    from gridkit.base.text import read_text
    from gridkit.flow.intake import submit as intake
    from gridkit.jobs.reading.input_files import InputFiles

    path = str(path)
    sandbox = InputFiles(["", os.path.dirname(path)], files)
    return intake.check(site, intake.new_local_job(), read_text(path, 1 << 30), path, sandbox, None)
