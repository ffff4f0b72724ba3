"""The whole way on real servers: slapd, the broker, an ARC CE, and two storage servers."""

import shutil
import tempfile
from pathlib import Path

import grids
import pytest
from backends.bed_arc import RealArcBed
from servers import ldap
from servers.arc import NAME, URL, Arc
from servers.storage import StorageServers
from sites import write

pytestmark = pytest.mark.arc

CHOSEN = f"urn:ogf:ComputingShare:{NAME}:grid"
DEAD = "dead.grid.test:2811/nordugrid-SLURM-grid"
CREAM = "cream.grid.test:8443/cream-pbs-long"


class GridBed(RealArcBed):
    def __init__(self, arc):
        self.cluster = self.arc = arc
        self.bin, self._earlier = arc.install_gridkit(), set()
        self.folder = Path(tempfile.mkdtemp(dir=arc.home("alice")))
        shutil.chown(self.folder, arc.users["alice"])
        self.home = self.folder / "home"
        self.shared = self.home / "ces/arc/files"
        self.environment = {"GRIDKIT_HOME": str(self.home), **arc.credentials("alice")}


@pytest.fixture
def site():
    with Arc(hosts=["dead.grid.test", "cream.grid.test"]) as arc:
        site = GridBed(arc).close_local()
        yield site
        site.close()


def publish(arc):
    """Returns the command that asks slapd."""
    rules = ["VO:biomed"]
    first = grids.ce(CREAM, "c", rules, StateFreeCPUs=1) + grids.ce(
        DEAD,
        "c",
        rules,
        ImplementationName="ARC-CE",
        Name="grid",
        InfoContactString="https://dead.grid.test:1/arex",
        StateFreeCPUs=900,
    )
    second = grids.computing_service(NAME, "TEST", rules, door=(URL, "org.nordugrid.arcrest"))
    second += grids.share(NAME, CHOSEN, MappingQueue="grid", FreeSlots=8)
    (folder := arc.folder / "ldap").mkdir()
    server = ldap.Server(2170)
    arc.start("slapd", *ldap.load(folder, first, second), server.url)
    arc.wait_for(lambda: not arc.run(*server.command("o=glue").split(), status=None).returncode)
    return f"{server.command('o=grid')} && {server.command('o=glue')}"


def test_a_job_goes_to_a_published_ce_and_moves_its_data(site):
    arc = site.arc
    storage = StorageServers(arc)
    storage.trust(arc.pki.trusted)
    for path in storage.trusted.iterdir():
        shutil.copy(path, arc.pki.trusted)
    write(storage.path("root", "genes"), "acgt\n")
    settings = f"[information]\ncommand = {publish(arc)}\n[grid]\nvo = biomed\n"
    settings += f"[data]\ntrusted_cas = {arc.pki.trusted}\n"
    write(site.home / "gridkit.conf", settings)
    site.run("gk-info", "--refresh")
    site.run("gk-admin", "ce", "list")
    assert not list(site.home.glob("ces/arc/*"))
    write(site.folder / "upper.sh", "#!/bin/sh\ntr a-z A-Z < genes > big\n", executable=True)
    jdl = write(
        site.folder / "job.jdl",
        f"""Executable = "upper.sh"; VirtualOrganisation = "biomed"; Rank = other.GlueCEStateFreeCPUs;
        InputSandbox = {{"upper.sh", "{storage.url("root", "genes")}"}}; OutputSandbox = "big";
        OutputSandboxDestURI = "{storage.url("davs", "big")}";
        RetryCount = 0; ShallowRetryCount = 0;""",
    )
    listed = site.run("edg-job-list-match", jdl).stdout
    assert listed.index(DEAD) < listed.index(CHOSEN)
    assert site.run("gk-match", jdl).stderr.endswith(f"cannot be sent work: {CREAM}\n")
    said = site.run("edg-job-submit", "--nomsg", jdl).stdout.strip()
    plain = write(site.folder / "plain.jdl", 'Executable = "/bin/true";')
    aimed = site.run("edg-job-submit", "--nomsg", "--vo", "biomed", "-r", CHOSEN, plain).stdout
    assert "dead.grid.test" in site.drain(status=None).stderr
    assert CHOSEN in site.run("edg-job-status", said).stdout
    assert "Done (Success)" in site.run("edg-job-status", aimed.strip()).stdout
    assert storage.path("davs", "big").read_text() == "ACGT\n"
    assert site.leftovers() == []
