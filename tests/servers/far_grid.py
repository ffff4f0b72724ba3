"""A laptop, and four places that it reaches only through real sshds, all in one namespace.

    desk   a workstation, with tcsh, a banner and a chatty start-up file
    lab    a workstation behind the jump host `gate`
    hpc    the login node of a Slurm cluster
    pool   the submit host of an HTCondor pool that has no shared folder

Each is an account of that name. None can read another's home, or the laptop's copy of gridkit.
The laptop's connections go through a relay for each place; see cutting_relay.py.
"""

import json
import shutil
from collections import namedtuple
from pathlib import Path

from servers import htcondor
from servers.namespace import ADDRESS, PYTHON
from servers.slurm import Slurm

LAPTOP = "laptop"
PLACES = ("desk", "lab", "hpc", "pool")

_PORTS = {"desk": 2201, "lab": 2202, "hpc": 2203, "pool": 2204, "gate": 2205}
_RELAYED = 100  # is added to the port
_BATCH_DAEMONS = ("slurmstepd", "condor_master")
_SSHD = """
ListenAddress {address}:{port}
HostKey {folder}/host_key
PidFile none
AuthorizedKeysFile {folder}/keys/%u
AllowUsers {host} {host}-*
UsePAM no
StrictModes no
"""
_MORE = {
    "desk": "Banner {folder}/banner",
    "hpc": "SetEnv SLURM_CONF={folder}/slurm.conf",
    "gate": f"PermitOpen {ADDRESS}:{_PORTS['lab']}\nForceCommand /bin/false",
}

Process = namedtuple("Process", "pid parent user command")


class FarGrid(Slurm):
    users = {name: 4140 + at for at, name in enumerate((LAPTOP, *_PORTS))}  # noqa: RUF012

    def __init__(self):
        assert shutil.which("tcsh"), "tcsh is not installed"
        super().__init__()
        try:
            self.pool = htcondor.Pool(self)
            self._bin = self.install_gridkit()
            self._set_up_hosts()
            self._set_up_laptop()
        except BaseException:
            self.close()
            raise

    def gk_words(self, name, *words):
        site = f"GRIDKIT_HOME={self.home(LAPTOP)}/site"
        return ["env", "-u", "SLURM_CONF", site, PYTHON, self._bin / name, *words]

    def gk(self, name, *words, **options):
        """Run one of gridkit's commands on the laptop."""
        done = self.run(*self.gk_words(name, *words), user=LAPTOP, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def start_dispatcher(self):
        become = ("setpriv", *(f"--re{each}id={self.users[LAPTOP]}" for each in "ug"))
        words = self.gk_words("gk-dispatch")
        return self.start("dispatcher", *become, "--clear-groups", *words)

    def far_home(self, place):
        return self.pool.homes / place if place == "pool" else self.home(place)

    def plan_cuts(self, place, up, down):
        draft = self.folder / "cuts.new"
        draft.write_text(json.dumps({"up": up, "down": down}))
        draft.rename(self.folder / f"{place}.cuts")

    def events(self, place):
        """What its relay has seen."""
        return (self.folder / f"relay-{place}.out").read_text().splitlines()

    def logins(self, host):
        return (self.folder / f"sshd-{host}.out").read_text().count("Accepted publickey")

    def processes(self):
        listing = self.run("ps", "-eww", "-o", "stat=,pid=,ppid=,ruser:20=,args=").stdout
        rows = (line.split(None, 4) for line in listing.splitlines())
        return [Process(*row) for state, *row in rows if not state.startswith("Z")]

    def outside_batch_jobs(self, *users):
        """The processes of these accounts that no batch system has started."""
        by_pid = {each.pid: each for each in self.processes()}

        def is_batch(each):
            return each is not None and (
                each.command.startswith(_BATCH_DAEMONS) or is_batch(by_pid.get(each.parent))
            )

        return [each for each in by_pid.values() if each.user in users and not is_batch(each)]

    def kill(self, processes):
        """Some may have ended since they were listed."""
        self.run(
            "sh", "-c", 'kill -KILL "$@"', "sh", *(each.pid for each in processes), status=None
        )

    def stop_sshd(self, host):
        """With its sessions, as in a reboot."""
        self.stop(self.daemons.pop(host))
        self.kill(each for each in self.processes() if each.command.startswith(f"sshd: {host}"))

    def start_sshd(self, host):
        settings = self.folder / f"{host}.conf"
        text = f"{_SSHD}{_MORE.get(host, '')}\n"
        settings.write_text(
            text.format(address=ADDRESS, port=_PORTS[host], folder=self.folder, host=host)
        )
        self.daemons[host] = self.start(f"sshd-{host}", "/usr/sbin/sshd", "-De", "-f", settings)
        self.wait_for(lambda: self.run("ss", "-Hltn", f"sport = {_PORTS[host]}").stdout)

    def _set_up_hosts(self):
        self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host_key")
        make = "mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519"
        self.run("sh", "-c", make, user=LAPTOP)
        key = (self.home(LAPTOP) / ".ssh/id_ed25519.pub").read_text()
        (self.folder / "keys").mkdir()
        (self.folder / "banner").write_text("Authorised users only.\n")
        (self.home("desk") / ".cshrc").write_text("echo 'Quota: 3%'; echo -n no newline\n")
        self.run("sh", "-c", "mount -t tmpfs tmpfs /run && mkdir /run/sshd")
        for user in self.users:
            self.home(user).chmod(0o700)
            (self.folder / "keys" / user).write_text(key)
        for host in _PORTS.keys() - {"pool"}:
            self.start_sshd(host)
        self._pool_key = self.pool.start_sshd(key, "pool", _PORTS["pool"]).partition(" ")[2]
        relay = shutil.copy(Path(__file__).with_name("cutting_relay.py"), self.folder)
        for place in PLACES:
            port = _PORTS["gate" if place == "lab" else place]
            address = htcondor.ADDRESS if place == "pool" else ADDRESS
            plan = self.folder / f"{place}.cuts"
            self.start(f"relay-{place}", PYTHON, "-IS", relay, port + _RELAYED, address, port, plan)
        self.wait_for(lambda: all(map(self.events, PLACES)))

    def _set_up_laptop(self):
        own, key = self.home(LAPTOP) / ".ssh", (self.folder / "host_key.pub").read_text()
        config = known = ""
        for host, port in _PORTS.items():
            route = f"{port}\n ProxyJump gate" if host == "lab" else port + _RELAYED
            config += f"Host {host}\n User {host}\n HostKeyAlias {host}\n Port {route}\n"
            known += f"{host} {self._pool_key if host == 'pool' else key}"
        common = f"Host *\n HostName {ADDRESS}\n KexAlgorithms curve25519-sha256\n"
        (own / "config").write_text(config + common)
        (own / "known_hosts").write_text(known)
        shutil.chown(self._bin.parent, self.users[LAPTOP])
        self._bin.parent.chmod(0o700)

    def _write_etc(self):
        super()._write_etc()
        etc, login = self.folder / "etc", f"{self.home('desk')}:"
        passwd = (etc / "passwd").read_text().replace(f"{login}/bin/sh", f"{login}/usr/bin/tcsh")
        (etc / "passwd").write_text(passwd)
        (etc / "shadow").write_text("".join(f"{name}:*:19000::::::\n" for name in self.users))
