"""A private machine for servers under test: only loopback, its own name, hosts and users."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from support import HANG_SECONDS, ROOT, copy_code, wait_until

HOST = "wn1"
ADDRESS = "127.0.0.1"
USERS = {"alice": 4100, "bob": 4101}
PYTHON = "/usr/bin/python3"  # the one that runs the tests may be closed to other users
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Slurm resolves no address at all unless one besides 127.0.0.1 is configured.
_SET_UP = f"""
    set -e
    ip link set lo up
    ip addr add 127.0.0.2/8 dev lo
    hostname {HOST}
    mount -t overlay overlay -o "lowerdir=$0/etc:/etc" /etc
    echo ready
    while read -r _; do :; done
"""


class Namespace:
    """Needs root. Everything started in it ends with it, and with the process that made it.

    `folder` is open to all users, and each of USERS has a home in it. `environment` is what every
    command starts with.
    """

    users = USERS

    def __init__(self, *programs):
        assert os.geteuid() == 0, "this test bed needs root"
        for name in ("unshare", "nsenter", "setpriv", "ip", *programs):
            assert shutil.which(name, path=PATH), f"{name} is not installed"
        self.folder = Path(tempfile.mkdtemp(prefix="gk-bed-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.environment = {"PATH": PATH}
        self._write_etc()
        self._daemons = []
        # The shell is process 1 in there, so when its input closes the kernel ends all the rest.
        self._holder = subprocess.Popen(
            ["unshare", "-nmupf", "--mount-proc", "sh", "-c", _SET_UP, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.environment,
        )
        if self._holder.stdout.readline() != b"ready\n":
            self.close()
            raise AssertionError("the namespaces could not be made")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def home(self, user):
        return self.folder / "home" / user

    def install_gridkit(self):
        """Copy the product to where every user can run it with PYTHON. Returns its bin folder."""
        for name in ("bin", "gridkit"):
            copy_code(ROOT / name, self.folder / "product" / name)
        self.run(PYTHON, "-m", "compileall", "-q", "product/gridkit")
        self.run("chmod", "-R", "a+rX", "product")
        return self.folder / "product" / "bin"

    def command(self, *words, user=None, cwd=None):
        """The command line that runs `words` inside."""
        spaces = f"/proc/{self._holder.pid}/ns"
        line = ["nsenter", f"--net={spaces}/net", f"--mount={spaces}/mnt", f"--uts={spaces}/uts"]
        line += [f"--pid={spaces}/pid_for_children"]
        if user:
            line += ["setpriv", f"--reuid={self.users[user]}", f"--regid={self.users[user]}"]
            line += ["--clear-groups", "env", f"HOME={self.home(user)}", f"USER={user}"]
        folder = cwd or (self.home(user) if user else self.folder)
        return [*line, "env", "-C", *map(str, (folder, *words))]

    def run(self, *words, user=None, cwd=None, env=None, stdin="", status=0, timeout=HANG_SECONDS):
        """Run a command inside, and check its exit status (any, if `status` is None)."""
        done = subprocess.run(
            self.command(*words, user=user, cwd=cwd),
            env={**self.environment, **(env or {})},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            check=False,
        )
        assert status in (None, done.returncode), f"{words}: {done.stdout}{done.stderr}"
        return done

    def start(self, name, *words):
        """Start a daemon that stays in the foreground. Its output goes to NAME.out."""
        with open(self.folder / f"{name}.out", "ab") as log:
            daemon = subprocess.Popen(
                self.command(*words),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._daemons.append(daemon)
        return daemon

    def stop(self, daemon):
        """Kill what `start` gave."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(daemon.pid, signal.SIGKILL)
        daemon.wait(30)
        self._daemons.remove(daemon)

    def wait_for(self, condition, seconds=HANG_SECONDS):
        """A failure shows what the daemons said."""
        try:
            return wait_until(condition, seconds)
        except AssertionError as error:
            logs = (f"{log}:\n{log.read_text()[-2000:]}" for log in self.folder.glob("*.out"))
            raise AssertionError("\n".join([str(error), *logs])) from None

    def close(self):
        self._holder.communicate(timeout=60)
        for daemon in self._daemons:
            daemon.wait(30)
        shutil.rmtree(self.folder)

    def _write_etc(self):
        etc = self.folder / "etc"
        etc.mkdir()
        passwd, group = (Path("/etc", name).read_text() for name in ("passwd", "group"))
        for name, number in self.users.items():
            self.home(name).mkdir(parents=True)
            os.chown(self.home(name), number, number)
            passwd = f"{name}:x:{number}:{number}::{self.home(name)}:/bin/sh\n{passwd}"
            group = f"{name}:x:{number}:\n{group}"
        (etc / "passwd").write_text(passwd)
        (etc / "group").write_text(group)
        (etc / "hosts").write_text(f"{ADDRESS} {HOST} localhost\n")
