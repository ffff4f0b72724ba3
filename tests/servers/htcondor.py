"""A real HTCondor pool of one machine, in the Debian 13 root that `make .tools/trixie` builds.

    with Namespace() as outside:
        pool = Pool(outside)
        pool.run("condor_status")
        port = pool.start_sshd(public_key)

The pool has the namespace's network and users, and a throwaway layer over the built root. Of the
namespace's files it has only `homes` and `shared`, at the same paths. Its jobs see only `shared`.
"""

import os
from pathlib import Path

from servers.namespace import HOST
from support import ROOT, copy_code

TRIXIE = Path(os.environ.get("GRIDKIT_TOOLS") or ROOT / ".tools", "trixie")
ADDRESS = "127.0.0.2"
CORES = 8

_SETTINGS = f"""
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = /pool
CONDOR_HOST = {ADDRESS}
NETWORK_INTERFACE = {ADDRESS}
BIND_ALL_INTERFACES = False
ENABLE_IPV6 = False
UID_DOMAIN = {HOST}
TRUST_UID_DOMAIN = True
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = condor@* root@*
ALLOW_NEGOTIATOR = $(ALLOW_DAEMON)
ALLOW_ADMINISTRATOR = $(ALLOW_DAEMON)
NUM_CPUS = {CORES}
MEMORY = 16000
RUNBENCHMARKS = False
BASE_CGROUP =
MAIL = /bin/true
CONDOR_DEVELOPERS_COLLECTOR = NONE
MOUNT_UNDER_SCRATCH = "$HOMES"
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2
POLLING_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 1
STARTER_INITIAL_UPDATE_INTERVAL = 1
SHADOW_QUEUE_UPDATE_INTERVAL = 2
PERIODIC_EXPR_INTERVAL = 1
PROCD_MAX_SNAPSHOT_INTERVAL = 1
use POLICY : Hold_If_Memory_Exceeded
"""
_MOUNT = """
    set -e
    mount -t overlay overlay -o "lowerdir=$1,upperdir=$0/upper,workdir=$0/work" "$0/root"
    mount -t proc proc "$0/root/proc"
    mount --rbind /dev "$0/root/dev"
    for path in "$0/home" "$0/shared"; do
        mkdir -p "$0/root$path"
        mount --bind "$path" "$0/root$path"
    done
"""
_PREPARE = """
    set -e
    mkdir -p /run/sshd /pool/log /pool/spool /pool/execute /pool/lock /pool/run
    chown -R condor:condor /pool
    while [ $# != 0 ]; do
        echo "$1:x:$2:$2::$0/$1:/bin/sh" >> /etc/passwd
        echo "$1:x:$2:" >> /etc/group
        echo "$1:*:19000::::::" >> /etc/shadow
        install -d -o "$2" -g "$2" "$0/$1"
        shift 2
    done
"""


class Pool:
    """It ends with `namespace`. `settings` are more lines of HTCondor's configuration."""

    def __init__(self, namespace, settings="", before_start=None):
        assert TRIXIE.is_dir(), f"there is no {TRIXIE}: make it"
        self.namespace = namespace
        self.folder = namespace.folder / "pool"
        self.root, self.homes = self.folder / "root", self.folder / "home"
        self.shared = self.folder / "shared"
        for name in ("upper", "work", "root", "home", "shared"):
            (self.folder / name).mkdir(parents=True)
        self.shared.chmod(0o1777)
        namespace.run("sh", "-c", _MOUNT, self.folder, TRIXIE.resolve())
        self.run("sh", "-c", _PREPARE, self.homes, *sum(namespace.users.items(), ()))
        self.write("/etc/hosts", f"127.0.0.1 localhost\n{ADDRESS} {HOST}\n")
        settings = _SETTINGS.replace("$HOMES", str(self.homes)) + settings
        self.write("/etc/condor/condor_config", f"{settings}\n")
        if before_start:
            before_start(self)
        namespace.start("condor_master", *self.words("condor_master", "-f"))
        namespace.wait_for(self._is_ready)

    def words(self, *words, user=None, cwd=None):
        """The command that runs `words` in the pool's root, when it is run in the namespace."""
        line = ["chroot", self.root]
        if user:
            number = self.namespace.users[user]
            line += ["setpriv", f"--reuid={number}", f"--regid={number}", "--clear-groups"]
            line += ["env", f"HOME={self.homes / user}", f"USER={user}"]
        return [*line, "env", "-C", cwd or (self.homes / user if user else "/"), *words]

    def run(self, *words, user=None, cwd=None, **options):
        """See Namespace.run."""
        return self.namespace.run(*self.words(*words, user=user, cwd=cwd), **options)

    def write(self, path, text, user=None):
        self.run("tee", path, stdin=text, user=user)

    def install_gridkit(self):
        """Returns its bin folder, which jobs see too."""
        product = self.shared / "product"
        for name in ("bin", "gridkit"):
            copy_code(ROOT / name, product / name)
        self.run("python3", "-m", "compileall", "-q", product / "gridkit")
        self.run("chmod", "-R", "a+rX", product)
        return product / "bin"

    def make_folder(self, parent, user):
        return self.run("mktemp", "-d", "-p", parent, user=user).stdout.strip()

    def jobs(self, *attributes, command="condor_q"):
        """The id and these attributes of every job."""
        everybody = ["-allusers"] if command == "condor_q" else []
        lines = self.run(command, *everybody, "-af:jt", *attributes).stdout.splitlines()
        return [line.split("\t") for line in lines]

    def start_sshd(self, public_key, user="alice", port=2223):
        """Let the key log in at ADDRESS. Returns the line for the client's known_hosts."""
        self.run("mkdir", "-p", ".ssh", user=user)
        self.write(".ssh/authorized_keys", public_key, user)
        self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "/pool/host_key")
        settings = (f"ListenAddress={ADDRESS}:{port}", "HostKey=/pool/host_key", "UsePAM=no")
        options = ("-D", "-e", "-f", "/dev/null", *(f"-o{each}" for each in settings))
        self.namespace.start("pool-sshd", *self.words("/usr/sbin/sshd", *options))
        scan = ("ssh-keyscan", "-t", "ed25519", "-p", port, ADDRESS)
        self.namespace.wait_for(lambda: self.run(*scan, status=None).returncode == 0)
        return f"[{ADDRESS}]:{port} {self.run('cat', '/pool/host_key.pub').stdout}"

    def _is_ready(self):
        states = self.run("condor_status", "-af", "State", status=None).stdout
        return "Unclaimed" in states and self.run("condor_q", status=None).returncode == 0
