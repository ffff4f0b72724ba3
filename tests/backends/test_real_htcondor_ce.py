"""An HTCondor-CE, played by a real schedd that is reached by SSL and takes spooled files."""

import shutil
from pathlib import Path

import pytest
from backends.batch_beds import BatchBed
from backends.bed_htcondor import PoolBed
from servers.arc_pki import Authority
from servers.htcondor import ADDRESS, Pool
from servers.namespace import HOST as NODE
from servers.namespace import Namespace
from sites import write
from support import HANG_SECONDS, wait_until

pytestmark = pytest.mark.htcondor

HOST = "ce.grid.test"  # HTCondor wants a dot in it

_SETTINGS = f"""
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, SSL
AUTH_SSL_SERVER_CERTFILE = /pool/pki/{HOST}.pem
AUTH_SSL_SERVER_KEYFILE = /pool/pki/{HOST}.key
AUTH_SSL_SERVER_CADIR = /pool/pki/trusted
AUTH_SSL_ALLOW_CLIENT_PROXY = True
CERTIFICATE_MAPFILE = /pool/map
CERTIFICATE_MAPFILE_ASSUME_HASH_KEYS = False
NETWORK_HOSTNAME = {HOST}
"""


def _certify(pool):
    pki = Authority(pool.namespace.folder / "pki")
    pki.host(HOST)
    pki.proxy("alice", pool.shared / "proxy")
    shutil.chown(pool.shared / "proxy", pool.namespace.users["alice"])
    pool.namespace.run("cp", "-r", pki.folder, pool.root / "pool/pki")
    pool.write("/pool/map", 'SSL "/O=Test/CN=alice" bob\n')
    pool.write("/etc/hosts", f"127.0.0.1 localhost\n{ADDRESS} {HOST} {NODE}\n")


class RemoteBed(PoolBed):
    """The site is alice's, and the CE runs her jobs as bob."""

    def __init__(self, pool):
        self.pool, self.bin = pool, pool.install_gridkit()
        self.folder = Path(pool.make_folder(pool.shared, "alice"))
        self.home = Path(pool.make_folder(pool.homes / "alice", "alice"), "site")
        self.shared = self.home / "ces/htcondor-ce/files"
        self.ce_options = ("--remote", f"{HOST}:9618", "--proxy", pool.shared / "proxy")

    def add(self, name, *options, status=0):
        words = (*self.words_to_add(name), "--poll", 1, *options)
        return self.run("gk-admin", "ce", *words, status=status)

    def close(self):
        self.kill_agents()
        BatchBed.close(self)


@pytest.fixture
def site():
    with Namespace("chroot") as namespace:
        site = RemoteBed(Pool(namespace, _SETTINGS, _certify))
        yield site
        site.close()


def test_jobs_are_spooled_fetched_and_removed(site):
    site.run("gk-admin", "ce", "remove", "local")
    strangers = Authority(site.pool.shared / "other", "other-ca").trusted
    assert "SSL" in site.add("ce", "--trusted-cas", strangers, status=2).stderr
    site.add("ce", "--trusted-cas", "/pool/pki/trusted")
    body = 'echo "$1 $(id -un)" > out.txt'
    job = site.submit(body, 'Arguments = "_PARAM_"; Parameters = 3; OutputSandbox = "out.txt";')
    site.drain()
    assert site.output(job) == {f"{at}/out.txt": f"{at} bob\n" for at in range(3)}
    wait_until(lambda: not site.pool.jobs("JobStatus"), HANG_SECONDS)
    jdl = write(site.folder / "long.jdl", 'Executable = "/bin/sleep"; Arguments = "1000";')
    endless = site.run("gk-submit", jdl).stdout.strip()
    site.passes_until(lambda: ["2"] in [each[1:] for each in site.pool.jobs("JobStatus")])
    site.run("gk-cancel", endless)
    site.drain()
    wait_until(lambda: not site.pool.jobs("JobStatus"), HANG_SECONDS)
    assert site.leftovers() == []
