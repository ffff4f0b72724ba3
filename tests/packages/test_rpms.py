"""The RPMs, each in an empty root with only those that it requires."""

import json
import os
import shlex
import sys
from pathlib import Path

import minishell
import pytest
from installing import call, copy_of_the_source, litter, make
from parsers import COMMANDS
from servers.namespace import Namespace
from sites import Background, admin, drain, tree, write
from support import ROOT

pytestmark = [pytest.mark.packages, pytest.mark.usefixtures("gk")]

NEEDS = {"common": [], "node": ["common"], "client": ["common"]}
NEEDS["server"] = list(NEEDS)


def query(package, *words):
    return call("rpm", "-qp", *words, package).splitlines()


class Root:
    def __init__(self, rpms, name):
        self.path = Path("root").resolve()
        self.commands = {
            Path(path).name for path in query(rpms[name], "--list") if path.startswith("/usr/bin/")
        }
        self.unused = set(self.commands)
        where = ["--root", self.path, "--dbpath", "/var/lib/rpm"]
        files = [rpms[each] for each in (name, *NEEDS[name])]
        call("rpm", "-i", *where, "--nodeps", "--noscripts", "--notriggers", *files)

    def run(self, line, **options):
        name, *words = shlex.split(line)
        self.unused.discard(name)
        return call(self.path / "usr/bin" / name, *words, **options)


def test_rpmlint_finds_only_the_exceptions_that_have_reasons(rpms):
    said = call("rpmlint", "--strict", "-c", ROOT / "conf/packaging/rpmlint.toml", *rpms.values())
    assert "4 packages and 0 specfiles checked; 0 errors, 0 warnings" in said


def test_they_need_only_python_and_each_other(rpms):
    assert rpms.keys() == NEEDS.keys()
    required = {
        line.partition(" = ")[0]
        for package in rpms.values()
        for line in query(package, "--requires")
        if not line.startswith(("rpmlib(", "config(", "/bin/sh"))
    }
    ours = {f"gridkit-{name}" for name in NEEDS["server"]}
    assert required == {"/usr/bin/python3", "python3 >= 3.9", *ours}
    assert all(package.name.endswith(".noarch.rpm") for package in rpms.values())


def test_each_command_comes_with_its_page_and_completion(rpms):
    shipped = []
    for package in rpms.values():
        paths = query(package, "--list")
        for name in (Path(path).name for path in paths if path.startswith("/usr/bin/")):
            shipped.append(name)
            assert f"/usr/share/bash-completion/completions/{name}" in paths
            assert {f"/usr/share/man/man{n}/{name}.{n}.gz" for n in "18"} & set(paths), name
    assert sorted(shipped) == COMMANDS


def test_the_interpreter_is_selectable(tmp_path):
    source = copy_of_the_source(tmp_path)
    make(source, "rpm", "INTERPRETER=/usr/bin/python3.9")
    assert litter(source) == ["?? dist/"]
    built = {path.name.split("-")[1]: path for path in source.glob("dist/*.rpm")}
    python = [line for line in query(built["common"], "--requires") if "python" in line]
    assert python == ["/usr/bin/python3.9"]
    root = Root(built, "server").path
    assert (root / "usr/bin/gk-run").read_text().startswith("#!/usr/bin/python3.9\n")
    folders = ("etc", "usr/bin", "usr/share/gridkit/examples", "usr/share/gridkit/sudoers")
    others = call("grep", "-rlE", r"(/usr/bin/|env )python3( |$)", *folders, cwd=root, status=1)
    assert others == ""


@pytest.mark.parametrize("name", NEEDS)
def test_every_command_starts(rpms, name):
    root = Root(rpms, name)
    assert root.commands
    for command in root.commands:
        assert root.run(f"{command} --help").startswith(f"usage: {command}")


@pytest.mark.parametrize("name", NEEDS)
def test_every_module_finds_those_that_it_imports(rpms, name):
    library = Root(rpms, name).path / "usr/share/gridkit/lib"
    paths = (path.relative_to(library).with_suffix("") for path in library.rglob("*.py"))
    modules = [".".join(path.parts).removesuffix(".__init__") for path in paths]
    call(sys.executable, "-ESc", f"import {', '.join(modules)}", cwd=library)


def test_a_node_writes_features_and_serves_a_job(rpms, monkeypatch):
    node = Root(rpms, "node")
    node.run(f"gk-machinefeatures set --root {node.path} --hs06-per-core 10 --cpus 4")
    machine = node.path / "var/lib/gridkit/machinefeatures"
    assert float((machine / "hs06").read_text()) == 40
    assert float((node.path / "etc/machinefeatures/hs06").read_text()) == 10
    monkeypatch.setenv("MACHINEFEATURES", str(machine))
    settings = f"--config {node.path}/etc/gridkit/node.conf"
    job = node.run(f"gk-jobfeatures write {settings} --dir job --job-id 7 --wall 1h --cores 2")
    monkeypatch.setenv("JOBFEATURES", job.strip())
    assert float(Path("job/hs06_job").read_text()) == 20
    assert 0 < int(node.run("gk-timeleft")) <= 3600
    assert not os.path.exists(node.run("gk-scratch pwd").strip())
    write("lab.needs", "[tag VO-lab]\nprograms = sh\n")
    assert node.run("gk-node-check lab.needs") == "VO-lab\n"
    write(".BrokerInfo", '[ComputingElement = [name = "farm"]]')
    assert node.run("gk-brokerinfo getCE") == "farm\n"
    Path("gridkit-left").mkdir()
    node.run(f"gk-runner clean {Path.cwd()}/gridkit-left")
    assert not Path("gridkit-left").exists()
    assert "name a MyProxy server" in node.run("gk-proxy-renew --proxy proxy", status=2, env={})
    assert node.unused == set()


def test_a_client_does_everything_through_a_remote_broker(rpms, home, monkeypatch):
    client = Root(rpms, "client")
    assert not (client.path / "usr/share/gridkit/lib/gridkit/flow").exists()
    for words in ("scientist add ana", "grant ana default", "app add default echo /bin/echo"):
        admin(words)
    monkeypatch.setenv("BROKERS", str(home.parent))
    monkeypatch.setenv("GRIDKIT_SSH", shlex.join([sys.executable, minishell.__file__]))
    write(
        "job.jdl",
        'Executable = "echo"; Arguments = "hello"; StdOutput = "out"; OutputSandbox = "out";',
    )

    def ask(line, **options):
        own = {"GRIDKIT_HOME": f"{Path.cwd()}/own", "GRIDKIT_BROKER": f"ana@{home.name}"}
        return client.run(line, env={**os.environ, **own}, **options)

    assert "FAILED" not in ask("icivis_debug")
    assert "ana" in ask("icivis_profile")
    assert ask("gk-match job.jdl") == "local\n"
    assert ask("gk-info --ids") == "local\n"
    assert "local" in ask("edg-job-list-match job.jdl")
    job = ask("gk-submit job.jdl").strip()
    for command in ("gk-hold", "gk-release", "gk-priority 3", "gk-cancel", "gk-retry --cancelled"):
        ask(f"{command} {job}")
    assert job[:22] in ask("gk-queue") and job[:22] in ask("icivis_queue_status")
    unwanted = ask("icivis_send_job ana 0 job.jdl").strip()
    ask(f"edg-job-cancel --noint {unwanted}")
    assert "cancelled" in ask(f"icivis_status_job {unwanted}")
    ask(f"icivis_erase_job {unwanted}")
    ask("edg-job-submit -o ids job.jdl")
    drain()
    ask(f"gk-wait {job}")
    assert json.loads(ask(f"gk-status --json {job}"))["state"] == "done"
    assert "submitted" in ask(f"gk-log {job}")
    ask(f"gk-output --dir fetched {job}")
    assert tree("fetched")["0/out"] == "hello\n"
    assert ask(f"gk-tail {job}") == "hello\n"
    assert "Done (Success)" in ask("edg-job-status -i ids")
    assert "RegJob" in ask("edg-job-get-logging-info -i ids")
    ask("edg-job-get-output --dir edg -i ids")
    assert "hello\n" in tree("edg").values()
    assert "ana" in ask("gk-report") and "ana" in ask("gk-stats --json")
    ask(f"gk-erase {job}")
    with Background("gk-dispatch"):
        ask("gk-run --output ran job.jdl")
    assert tree("ran")["0/out"] == "hello\n"
    assert client.unused == set()


def test_a_client_with_no_broker_says_so_and_still_matches_against_a_file(rpms):
    client = Root(rpms, "client")
    write("job.jdl", 'Executable = "/bin/true"; Rank = 1;')
    for command in ("gk-run", "gk-submit", "gk-match", "edg-job-submit", "edg-job-list-match"):
        assert "no broker is configured" in client.run(f"{command} job.jdl", status=2)
    for command in ("gk-status", "gk-queue", "gk-stats", "edg-job-status --all"):
        assert "no broker is configured" in client.run(command, status=2)
    write("ces.ad", '[GlueCEUniqueID = "farm"; GlueCEStateStatus = "Production"]')
    assert client.run("gk-match --resources ces.ad job.jdl") == "farm\n"
    write("data.jdl", 'InputData = "lfn:/run7"; DataAccessProtocol = "rfio";')
    assert "--catalogue" in client.run("gk-match --resources ces.ad data.jdl", status=1)


def test_a_server_runs_a_scientists_job(rpms):
    server = Root(rpms, "server")
    write("ana.pub", minishell.public_key("ana"))
    for words in (
        "scientist add ana --key ana.pub",
        "grant ana default",
        "app add default echo /bin/echo",
    ):
        server.run(f"gk-admin {words}")
    assert f"{server.path}/usr/bin/gk-shell ana" in server.run("gk-admin authorized-keys")
    Path("job.tgz").write_bytes(
        minishell.packed({"job.jdl": 'Executable = "echo"; Arguments = "hello";'})
    )
    shell = f"SSH_ORIGINAL_COMMAND=submit {server.path}/usr/bin/gk-shell ana < job.tgz"
    job = call("sh", "-c", shell).strip()
    assert server.run("gk-info --ids") == "local\n"
    server.run("gk-feed --once")
    server.run("gk-dispatch --drain")
    assert server.run(f"gk-output --stdout {job}") == "hello\n"


@pytest.fixture
def machine():
    """A root that has this machine's programs, over which the RPMs' scripts can really run."""
    with Namespace("rpm", "chroot") as space:
        space.run("sh", "-ec", _LAYERED_ROOT)
        yield space


_LAYERED_ROOT = """
    mkdir m; mount -t tmpfs tmpfs m; cd m
    mkdir -p upper work root/usr root/etc root/dev root/proc root/tmp root/var/tmp root/home
    mount -t overlay overlay -o lowerdir=/usr,upperdir=$PWD/upper,workdir=$PWD/work root/usr
    mount --rbind /dev root/dev; mount -t proc proc root/proc
    for link in bin sbin lib lib64; do ln -s usr/$link root/$link; done
    cp /etc/passwd /etc/group root/etc
"""


def test_an_upgrade_keeps_edits_and_erasing_keeps_results(rpms, machine, tmp_path):
    def rpm(*words):
        where = ["--root", machine.folder / "m/root", "--dbpath", "/var/lib/rpm", "--nodeps"]
        assert "scriptlet failed" not in machine.run("rpm", *where, *words).stderr

    def inside(line):
        return machine.run("chroot", "m/root", "env", "HOME=/home", "sh", "-ec", line).stdout

    rpm("-i", *rpms.values())
    job = inside("gk-submit /usr/share/gridkit/examples/primes/primes.jdl").strip()
    edited = inside("find /etc/gridkit /etc/cron.d /etc/profile.d -type f").split()
    inside(f"gk-dispatch --drain; sed -i '$a # edited' {' '.join(edited)}")

    source = copy_of_the_source(tmp_path)
    for path in (source / "conf/node/node.conf", source / "conf/cron/gridkit-server.cron"):
        path.write_text(f"{path.read_text()}# newer\n")
    write(source / "gridkit/__init__.py", '__version__ = "99"\n')
    make(source, "rpm")
    # Bytecode that is in no package stands for that of another Python.
    inside("touch /usr/share/gridkit/lib/gridkit/flow/__pycache__/feed.cpython-38.pyc")
    inside("echo > /usr/share/gridkit/lib/probe.py")
    rpm("-U", *source.glob("dist/*.rpm"))
    assert inside("gk-status --version") == "gridkit 99\n"
    assert inside(f"grep -l '^# edited' {' '.join(edited)}").split() == edited
    assert "# newer" in inside("cat /etc/gridkit/node.conf.rpmnew")
    assert "probe" in inside("cd /usr/share/gridkit/lib; rm probe.py; ls __pycache__")
    assert len(inside(f"gk-output --stdout {job}").split()) == 100

    listing = "find /home -type f -exec cksum {} + | sort"
    before = inside(listing)
    rpm("-e", *(f"gridkit-{name}" for name in rpms))
    assert inside(listing) == before
    assert inside("find /usr/share/ /usr/bin/ -maxdepth 1 -name gridkit -o -name 'gk-*'") == ""
