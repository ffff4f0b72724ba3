"""A real sshd on 127.0.0.1 with two brokers, two scientists and their accounts for sudo.

Debian's packages: openssh-server, openssh-client and sudo.
"""

import shlex

from servers.namespace import ADDRESS, PYTHON, Namespace
from support import ROOT

PORT = 2222
BROKERS = ("grid1", "grid2")
SCIENTISTS = ("alice", "bob")

_SETTINGS = f"""
ListenAddress {ADDRESS}
Port {PORT}
HostKey $D/host_key
PidFile $D/sshd.pid
UsePAM no
StrictModes no
MaxStartups 200
Subsystem sftp internal-sftp
"""
# Passes bytes both ways, and hangs up after so many have gone in one of them.
_CUTTER = f"""
import os, select, socket, sys
direction, left = sys.argv[1], int(sys.argv[2])
server = socket.create_connection(("{ADDRESS}", {PORT})).detach()
while left:
    for source in select.select([0, server], [], [])[0]:
        counted = (source == 0) == (direction == "up")
        data = os.read(source, min(left, 4096) if counted else 4096) if left else b""
        if not data:
            sys.exit()
        os.write(server if source == 0 else 1, data)
        left -= len(data) * counted
"""


class Sshd(Namespace):
    """grid1 has gk-shell as its login shell, and grid2 has /bin/sh."""

    users = {**Namespace.users, "grid1": 4110, "grid2": 4111, "gk-alice": 4120, "gk-bob": 4121}  # noqa: RUF012

    def __init__(self):
        super().__init__("sshd", "ssh", "sudo")
        try:
            self.environment["PATH"] = f"{self.bin}:/usr/sbin:/usr/bin:/sbin:/bin"
            self.install_gridkit()
            self._set_up_server()
            for scientist in SCIENTISTS:
                self._set_up_client(scientist)
            self.wait_for(lambda: self.run("ssh-keyscan", "-p", PORT, ADDRESS, status=None).stdout)
        except BaseException:
            self.close()
            raise

    @property
    def bin(self):
        return self.folder / "product/bin"

    def sh(self, user, line, **options):
        return self.run("sh", "-c", line, user=user, **options)

    def cutting(self, direction, count):
        """The environment of a client whose first upload is cut."""
        proxy = shlex.join([PYTHON, f"{self.folder}/cutter.py", direction, str(count)])
        first = f'case "$*" in *" submit "*) rmdir cut 2>&- && exec ssh -o{shlex.quote(f"ProxyCommand={proxy}")} "$@";; esac'
        return {"GRIDKIT_SSH": shlex.join(["sh", "-c", f'{first}; exec ssh "$@"', "ssh"])}

    def _write_etc(self):
        super()._write_etc()
        etc = self.folder / "etc"
        login = f"{self.home('grid1')}:"
        passwd = (
            (etc / "passwd").read_text().replace(f"{login}/bin/sh", f"{login}{self.bin}/gk-shell")
        )
        (etc / "passwd").write_text(passwd)
        (etc / "shadow").write_text(
            "".join(f"{name}:*:19000::::::\n" for name in ("root", *self.users))
        )
        with open(etc / "group", "a") as group:
            group.write("gridkit-jobs:x:4130:gk-alice,gk-bob\n")
        rule = (ROOT / "conf/sudoers/gridkit").read_text()
        (etc / "sudoers").write_text(
            rule.replace("/usr/bin/gk-", f"{self.bin}/gk-").replace("\ngridkit ALL", "\ngrid1 ALL")
        )
        (etc / "sudoers").chmod(0o440)

    def _set_up_server(self):
        (self.folder / "cutter.py").write_text(_CUTTER)
        block = (
            (ROOT / "conf/ssh/gridkit.conf").read_text().replace("User gridkit", "User grid1,grid2")
        )
        (self.folder / "sshd_config").write_text(_SETTINGS.replace("$D", str(self.folder)) + block)
        self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host_key")
        self.run(
            "sh",
            "-c",
            "mount -t tmpfs tmpfs /run && mkdir /run/sshd && mount -t tmpfs tmpfs /var/tmp",
        )
        self.start("sshd", "/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "sshd_config")

    def _set_up_client(self, scientist):
        self.sh(scientist, "mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519")
        host_key = (self.folder / "host_key.pub").read_text()
        (self.home(scientist) / ".ssh/known_hosts").write_text(f"[{ADDRESS}]:{PORT} {host_key}")
        hosts = "".join(f"Host {name}\n User {name}\n" for name in BROKERS)
        common = f"Host grid?\n HostName {ADDRESS}\n Port {PORT}\n BatchMode yes\n KexAlgorithms curve25519-sha256\n"
        (self.home(scientist) / ".ssh/config").write_text(hosts + common)
