"""A real sshd, by which alice's site reaches accounts that cannot read her files.

Debian's packages: openssh-server, openssh-client and tcsh.
"""

import os

from servers.namespace import ADDRESS, PYTHON, Namespace

PORT, SLOW_PORT = 2222, 2223
FAR_USERS = ("bob", "gk-carol")

_SETTINGS = f"""
ListenAddress {ADDRESS}
Port {PORT}
HostKey $D/host_key
PidFile $D/sshd.pid
AuthorizedKeysFile $D/keys/%u
Banner $D/banner
UsePAM no
StrictModes no
MaxStartups 200
MaxSessions 100
"""
_CONFIG = f"""
Host far slow
    User bob
    HostName {ADDRESS}
    HostKeyAlias far
Host far
    Port {PORT}
Host slow
    Port {SLOW_PORT}
"""
# Holds back what goes each way for half of a round trip, without limiting how much is on its way.
_RELAY = f"""
import queue, socket, sys, threading, time

def read(source, held):
    try:
        while data := source.recv(1 << 20):
            held.put((time.monotonic() + float(sys.argv[1]) / 2, data))
    except OSError:
        pass
    held.put((0, b""))

def write(sink, held):
    try:
        while (item := held.get())[1]:
            time.sleep(max(0, item[0] - time.monotonic()))
            sink.sendall(item[1])
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass

listener = socket.create_server(("{ADDRESS}", {SLOW_PORT}))
while True:
    ends = listener.accept()[0], socket.create_connection(("{ADDRESS}", {PORT}))
    for source, sink in ends, ends[::-1]:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        held = queue.SimpleQueue()
        threading.Thread(target=read, args=(source, held)).start()
        threading.Thread(target=write, args=(sink, held)).start()
"""


class SshHost(Namespace):
    """alice's `far` is bob, whose login prints a banner and some chatter. `slow` is bob too."""

    users = {**Namespace.users, "gk-carol": 4122}  # noqa: RUF012

    def __init__(self, shell="/usr/bin/tcsh"):
        self._shell = shell
        super().__init__("sshd", "ssh", os.path.basename(shell))
        try:
            self.bin = self.install_gridkit()
            self._set_up_keys()
            (self.folder / "banner").write_text("Authorised users only.\n")
            (self.home("bob") / ".cshrc").write_text("echo 'Quota: 3%'; echo -n no newline\n")
            (self.folder / "sshd_config").write_text(_SETTINGS.replace("$D", str(self.folder)))
            self.run("sh", "-c", "mount -t tmpfs tmpfs /run && mkdir /run/sshd")
            self.start("sshd", "/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "sshd_config")
            self._await(PORT)
        except BaseException:
            self.close()
            raise

    def start_relay(self, round_trip):
        """For the host `slow`."""
        self.start("relay", PYTHON, "-c", _RELAY, round_trip)
        self._await(SLOW_PORT)

    def logins(self):
        return (self.folder / "sshd.out").read_text().count("Accepted publickey")

    def processes_of(self, user):
        return self.run("pgrep", "-a", "-r", "R,S,D", "-u", user, status=None).stdout.splitlines()

    def _await(self, port):
        self.wait_for(lambda: self.run("ssh-keyscan", "-p", port, ADDRESS, status=None).stdout)

    def _set_up_keys(self):
        self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host_key")
        make = "mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519"
        self.run("sh", "-c", make, user="alice")
        own = self.home("alice") / ".ssh"
        (own / "known_hosts").write_text(f"far {(self.folder / 'host_key.pub').read_text()}")
        (own / "config").write_text(_CONFIG)
        (self.folder / "keys").mkdir()
        for user in FAR_USERS:
            (self.folder / "keys" / user).write_text((own / "id_ed25519.pub").read_text())
        for user in self.users:
            self.home(user).chmod(0o700)

    def _write_etc(self):
        super()._write_etc()
        etc, login = self.folder / "etc", f"{self.home('bob')}:"
        passwd = (etc / "passwd").read_text().replace(f"{login}/bin/sh", f"{login}{self._shell}")
        (etc / "passwd").write_text(passwd)
        (etc / "shadow").write_text("".join(f"{name}:*:19000::::::\n" for name in self.users))
