"""A real ARC CE in a namespace of its own, since it listens on every address.

    with Arc() as arc:
        arc.run("arcinfo", "-c", URL, user="alice", env=arc.credentials("alice"))

It forks each job as its owner. Debian's packages: nordugrid-arc-arex, nordugrid-arc-client,
nordugrid-arc-plugins-needed and openssl, and for arcsub nordugrid-arc-plugins-arcrest.
"""

import os

from servers.arc_pki import Authority
from servers.namespace import ADDRESS, HOST, PYTHON, Namespace

NAME = "ce.grid.test"  # ARC wants a dot in it
URL = f"https://{NAME}:443/arex"
QUEUES = ("grid", "short")
SLOTS = 8

_SETTINGS = f"""
[common]
hostname = {NAME}
x509_host_key = $D/pki/{NAME}.key
x509_host_cert = $D/pki/{NAME}.pem
x509_cert_dir = $D/pki/trusted
[authgroup:alice]
subject = /O=Test/CN=alice
[authgroup:bob]
subject = /O=Test/CN=bob
[mapping]
map_to_user = alice alice:alice
map_to_user = bob bob:bob
[lrms]
lrms = fork
[arex]
controldir = $D/control
sessiondir = $D/sessions
wakeupperiod = 2
[arex/ws]
wsurl = {URL}
[arex/ws/jobs]
allowaccess = alice bob
[infosys]
[infosys/glue2]
admindomain_name = TEST-SITE
[infosys/cluster]
advertisedvo = biomed
nodememory = 4000
[queue:grid]
totalcpus = $SLOTS
[queue:short]
totalcpus = $SLOTS
maxwalltime = 1800
"""
# ARC takes a job for running until its process has been reaped, and leaves that to process 1.
_REAPER = """import ctypes, os, sys
ctypes.CDLL(None).prctl(36, 1)
os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
try:
    while os.wait(): pass
except ChildProcessError: pass
"""
_ASK = f"""import http.client, ssl, sys
context = ssl.create_default_context(capath=sys.argv[1])
context.load_cert_chain(sys.argv[2])
connection = http.client.HTTPSConnection("{NAME}", context=context, timeout=30)
connection.request("GET", "/arex/rest/1.0/" + sys.argv[3], headers={{"Accept": "application/json"}})
print(connection.getresponse().read().decode())
"""
_DAEMONS = {"arc-arex-start": "arched-arex", "arc-arex-ws-start": "arched-arex-ws"}


class Arc(Namespace):
    """`hosts` are more names for loopback. `pki` signs for other servers too."""

    def __init__(self, hosts=(), slots=SLOTS):
        self._hosts, self._slots = hosts, slots
        super().__init__("arched", "arcsub", "openssl")
        try:
            self._configure()
            self.start_server()
        except BaseException:
            self.close()
            raise

    def credentials(self, user):
        """The variables that name a user's proxy."""
        proxy = self.home(user) / "proxy"
        return {"X509_USER_PROXY": str(proxy), "X509_CERT_DIR": str(self.pki.trusted)}

    def ask(self, path, user="alice"):
        """The answer to a GET under the REST interface; empty if there is none."""
        words = (PYTHON, "-c", _ASK, self.pki.trusted, self.home(user) / "proxy", path)
        return self.run(*words, status=None).stdout.strip()

    def job_ids(self):
        return sorted(path.name.split(".")[1] for path in self.folder.glob("control/job.*.local"))

    def start_server(self):
        for script in _DAEMONS:
            settings = f"ARC_CONFIG={self.folder}/arc.conf"
            self.start(script, "env", settings, PYTHON, "-c", _REAPER, f"/usr/share/arc/{script}")
        self.wait_for(lambda: "ComputingShare" in self.ask("info"))

    def kill_server(self):
        """Its jobs go on."""
        for name in _DAEMONS.values():
            self.run("sh", "-c", f"kill -KILL $(cat /run/{name}.pid) && rm /run/{name}.pid")

    def _configure(self):
        self.run("hostname", NAME)
        for folder in ("/run", "/var/log", "/var/spool"):
            self.run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
        self.run("mkdir", "/var/log/arc", "/var/spool/arc", "control", "sessions")
        self.pki = Authority(self.folder / "pki")
        self.pki.host(NAME)
        for user, number in self.users.items():
            os.chown(self.pki.proxy(user, self.home(user) / "proxy"), number, number)
        # A standard group, or ARC would search for a prime of its own for minutes.
        group = ("-algorithm", "DH", "-pkeyopt", "group:ffdhe2048")
        self.run("openssl", "genpkey", "-genparam", *group, "-out", "control/dhparam.pem")
        text = _SETTINGS.replace("$D", str(self.folder)).replace("$SLOTS", str(self._slots))
        (self.folder / "arc.conf").write_text(text)

    def _write_etc(self):
        super()._write_etc()
        names = " ".join((NAME, HOST, "localhost", *self._hosts))
        (self.folder / "etc/hosts").write_text(f"{ADDRESS} {names}\n")
