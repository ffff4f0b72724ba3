"""A real myproxy-server on loopback, with a CA of its own. It needs no root.

Debian's packages: myproxy, myproxy-server and openssl.
"""

import os
import shutil
import socket
import subprocess

from support import wait_until

ROBOT = "/O=Test/CN=robot"

_PATH = f"{os.environ['PATH']}:/usr/sbin"
_EXTENSIONS = """basicConstraints=critical,CA:FALSE
keyUsage=critical,digitalSignature,keyEncipherment
subjectAltName=DNS:localhost
"""
_POLICY = """access_id_CA X509 '/O=Test/CN=ca'
pos_rights globus CA:sign
cond_subjects globus '"/O=Test/*"'
"""
_SETTINGS = """accepted_credentials "/O=Test/*"
authorized_retrievers "*"
default_retrievers "*"
trusted_retrievers "*"
default_trusted_retrievers "none"
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class MyProxy:
    """It sets no limit on a proxy's lifetime, so that the client's own limit shows."""

    def __init__(self, folder):
        for name in ("myproxy-server", "myproxy-init", "myproxy-logon", "openssl"):
            assert shutil.which(name, path=_PATH), f"{name} is not installed"
        self.folder = folder
        self.trusted = folder / "trusted"
        self.port = free_port()
        self.address = f"localhost:{self.port}"
        self._make_ca()
        for name in ("localhost", "robot", "alice", "bob"):
            self._make_certificate(name)
        (folder / "store").mkdir(0o700)
        (folder / "settings").write_text(f"{_SETTINGS}cert_dir {self.trusted}\n")
        command = f"myproxy-server -l 127.0.0.1 -p {self.port} -c {folder}/settings"
        self._run(f"{command} -s {folder}/store -P {folder}/pid", who="localhost")
        self._pid = wait_until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())

    def store(self, person, user, hours=168, pass_phrase=None):
        """Leave a credential that the robot may fetch, or anyone who has the pass phrase."""
        command = f"myproxy-init -s localhost -p {self.port} -l {user} -c {hours} -t {hours}"
        access = "-S" if pass_phrase else f"-n -x -Z {ROBOT}"
        self._run(f"{command} {access}", who=person, stdin=f"{pass_phrase}\n")

    def settings(self, *servers):
        """A proxy.conf for the robot."""
        return (
            f"servers = {', '.join(servers or [self.address])}\ntrusted_cas = {self.trusted}\n"
            f"certificate = {self.folder}/robot.pem\nkey = {self.folder}/robot.key\n"
        )

    def close(self):
        os.kill(int(self._pid), 15)

    def _make_ca(self):
        self._run(
            "openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /O=Test/CN=ca"
            " -keyout ca.key -out ca.pem -addext keyUsage=critical,keyCertSign"
        )
        name = self._run("openssl x509 -in ca.pem -noout -subject_hash").strip()
        self.trusted.mkdir()
        shutil.copy(self.folder / "ca.pem", self.trusted / f"{name}.0")
        (self.trusted / f"{name}.signing_policy").write_text(_POLICY)
        (self.folder / "extensions").write_text(_EXTENSIONS)

    def _make_certificate(self, name):
        subject = f"-subj /O=Test/CN={name}"
        request = self._run(f"openssl req -newkey rsa:2048 -nodes {subject} -keyout {name}.key")
        signer = "-CA ca.pem -CAkey ca.key -CAcreateserial -extfile extensions"
        self._run(f"openssl x509 -req -days 30 {signer} -out {name}.pem", stdin=request)
        (self.folder / f"{name}.key").chmod(0o600)

    def _run(self, line, who="", stdin=""):
        environment = {
            "PATH": _PATH,
            "X509_CERT_DIR": str(self.trusted),
            "X509_USER_CERT": f"{self.folder}/{who}.pem",
            "X509_USER_KEY": f"{self.folder}/{who}.key",
        }
        done = subprocess.run(
            line.split(),
            cwd=self.folder,
            env=environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert done.returncode == 0, f"{line}: {done.stdout}{done.stderr}"
        return done.stdout
