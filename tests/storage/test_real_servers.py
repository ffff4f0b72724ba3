"""Jobs that read and write real XRootD, WebDAV and GridFTP servers."""

import json
import os
import random
import shutil
import time

import pytest
from minishell import packed, public_key
from servers.namespace import PYTHON, Namespace
from servers.storage import HOSTS, PROGRAMS, StorageServers

pytestmark = pytest.mark.storage

SCHEMES = list(HOSTS)


@pytest.fixture(scope="module")
def servers():
    with Namespace(*PROGRAMS, "gfal-copy") as namespace:
        servers = StorageServers(namespace)
        servers.bin = namespace.install_gridkit()
        yield servers


class Alice:
    """A user with a site of her own, and a folder of her own on each server."""

    def __init__(self, servers):
        self.servers, self.namespace, self.name = servers, servers.namespace, os.urandom(4).hex()
        self.folder = self.namespace.home("alice") / self.name
        self.home = self.folder / "site"
        folders = [self.path(scheme) for scheme in SCHEMES]
        self.namespace.run("mkdir", self.folder, *folders, user="alice")
        self.variables = {**servers.variables, "GRIDKIT_HOME": str(self.home)}
        self.run("gk-admin", "ce", "add", "here", "--backend", "local", "--slots", "2")

    def url(self, scheme, name=""):
        return self.servers.url(scheme, f"{self.name}/{name}")

    def path(self, scheme, name=""):
        return self.servers.path(scheme, f"{self.name}/{name}")

    def run(self, name, *words, status=0):
        command = (PYTHON, self.servers.bin / name, *words)
        options = {"user": "alice", "cwd": self.folder, "env": self.variables}
        return self.namespace.run(*command, status=status, **options).stdout

    def submit(self, body, more):
        command = json.dumps(["/bin/sh", "-c", body])[1:-1]
        (self.folder / "job.jdl").write_text(f"Command = {{{command}}}; {more}")
        return self.run("gk-submit", "job.jdl").strip()

    def start_dispatcher(self):
        words = ["setpriv", "--reuid=alice", "--regid=alice", "--clear-groups", "env"]
        words += [f"{name}={value}" for name, value in self.variables.items()]
        words += [PYTHON, self.servers.bin / "gk-dispatch", "--drain"]
        return self.namespace.start("dispatcher", *words)

    def status(self, job_id):
        return json.loads(self.run("gk-status", "--json", job_id, status=None))

    def finish(self, job_id):
        self.run("gk-dispatch", "--drain", status=None)
        return self.status(job_id)

    def catalogue(self):
        return (self.home / "uploaded-replicas").read_text().splitlines()


@pytest.fixture
def alice(servers):
    return Alice(servers)


def causes(record):
    return [each["cause"] for each in record["failures"]]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_sweep_reads_and_writes_a_server(alice, scheme):
    data = random.Random(1).randbytes(3 << 20)
    alice.path(scheme, "big").write_bytes(data)
    for value in ("a b", "c"):
        alice.path(scheme, f"in {value}").write_text(value)
    job = alice.submit(
        'cat big in* > "out $ParameterValue"; echo x >> big',
        f"""Parameters = {{"a b", "c"}}; InputSandbox = {{"big", "in _PARAM_"}};
        InputSandboxBaseURI = "{alice.url(scheme)}"; OutputSandbox = "out _PARAM_";
        OutputSandboxBaseDestURI = "{alice.url(scheme, "new/deep")}";""",
    )
    record = alice.finish(job)
    assert (record["state"], record["failures"]) == ("done", [])
    stored = {path.name: path.read_bytes() for path in alice.path(scheme, "new/deep").iterdir()}
    assert stored == {"out a b": data + b"a b", "out c": data + b"c"}
    urls = [alice.url(scheme, f"new/deep/out%20{name}") for name in ("a%20b", "c")]
    assert sorted(line.split("\t")[1] for line in alice.catalogue()) == urls
    alice.run("gk-output", "--dir", "got", job)
    assert sorted(os.listdir(alice.folder / "got/1")) == [f"DSUpload_{job}.out", "stderr", "stdout"]
    assert urls[1] in (alice.folder / f"got/1/DSUpload_{job}.out").read_text()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_missing_forbidden_and_taken_are_told_apart(alice, scheme):
    alice.path(scheme, "secret").touch(0o600)
    alice.path(scheme, "theirs").write_text("abba")
    writes = 'OutputSandbox = "out"; OutputSandboxDestURI = '
    cases = {
        "an input is missing": f'InputSandbox = "{alice.url(scheme, "proxy")}"',
        "an input is forbidden": f'InputSandbox = "{alice.url(scheme, "secret")}"',
        "an output is forbidden": f'{writes}"{alice.servers.url(scheme, "out", "ro")}"',
        "an output would replace another file": f'{writes}"{alice.url(scheme, "theirs")}"',
    }
    # These bytes have the size and the Adler-32 of that file.
    jobs = {cause: alice.submit("printf baab > out", more) for cause, more in cases.items()}
    assert {cause: causes(alice.finish(job)) for cause, job in jobs.items()} == {
        cause: [cause] for cause in cases
    }
    assert sorted(os.listdir(alice.path(scheme))) == ["secret", "theirs"]
    assert alice.path(scheme, "theirs").read_text() == "abba"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_server_that_is_down_is_named_and_its_restart_is_waited_for(alice, scheme):
    servers, settings = alice.servers, alice.home / "gridkit.conf"
    alice.path(scheme, "in").write_text("data")
    reads = f'InputSandbox = "{alice.url(scheme, "in")}"; ShallowRetryCount = 0;'
    servers.stop(scheme)
    try:
        settings.write_text("[data]\nretry_for = 1s\n")
        (cause,) = causes(alice.finish(alice.submit("true", reads)))
        assert cause.startswith("an input is on a server that is down")
        settings.write_text("[data]\nretry_for = 2m\n")
        job = alice.submit(
            "cp in out",
            f'{reads} OutputData = [OutputFile = "out"; StorageElement = "{alice.url(scheme, "o")}"]',
        )
        alice.start_dispatcher()
        alice.namespace.wait_for(lambda: alice.status(job)["counts"]["running"])
    finally:
        servers.start(scheme)
    assert alice.finish(job)["state"] == "done"
    assert alice.path(scheme, "o").read_text() == "data"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_later_attempt_replaces_the_file_of_one_that_was_rejected(alice, scheme):
    verifier = alice.folder / "verify"
    verifier.write_text(f"#!/bin/sh\n! mkdir {alice.folder}/seen\n")
    verifier.chmod(0o755)
    alice.run("gk-admin", "subproject", "set", "default", "--verifier", verifier)
    job = alice.submit(
        f"ls -d {alice.folder}/see* > out; echo $$ | tee -a out",
        f'OutputSandbox = "out"; OutputSandboxDestURI = "{alice.url(scheme, "out")}";',
    )
    assert alice.finish(job)["state"] == "done"
    printed = alice.run("gk-output", "--stdout", job)
    assert alice.path(scheme, "out").read_text() == f"{alice.folder}/seen\n{printed}"
    assert len(alice.catalogue()) == 1


def test_kills_of_the_dispatcher_leave_each_file_stored_and_catalogued_once(alice):
    alice.path("root", "in").write_text("data")
    job = alice.submit(
        "echo $(cat in) $$ | tee out",
        f"""Parameters = 30; InputSandbox = "{alice.url("root", "in")}";
        OutputData = [OutputFile = "out"; LogicalFileName = "lfn:/run/_PARAM_";
                      StorageElement = "{alice.url("davs")}"];""",
    )
    dice = random.Random(2)
    for _ in range(6):
        dispatcher = alice.start_dispatcher()
        time.sleep(dice.uniform(0.3, 1))
        alice.namespace.stop(dispatcher)
    assert alice.finish(job)["state"] == "done"
    stored = "".join(alice.path("davs", f"run/{at}").read_text() for at in range(30))
    assert stored == alice.run("gk-output", "--stdout", job)
    expected = [f"lfn:/run/{at}\t{alice.url('davs', f'run/{at}')}" for at in range(30)]
    assert sorted(alice.catalogue()) == sorted(expected)


def test_gfal_copy_serves_where_it_is_the_only_client(alice):
    tools = alice.folder / "tools"
    tools.mkdir()
    for name in ("gfal-copy", "python3", "which", "cp", "setpriv", "env", "nsenter"):
        (tools / name).symlink_to(shutil.which(name, path="/usr/bin:/bin"))
    alice.variables["PATH"] = str(tools)
    alice.path("gsiftp", "in").write_text("data")
    job = alice.submit(
        "cp in out",
        f"""InputSandbox = "{alice.url("gsiftp", "in")}"; OutputSandbox = "out";
        OutputSandboxDestURI = "{alice.url("gsiftp", "new/out")}";""",
    )
    assert alice.finish(job)["failures"] == []
    assert alice.path("gsiftp", "new/out").read_text() == "data"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_workunits_inputs_together_must_be_within_its_owners_disk_cap(alice, scheme):
    for name in "ab":
        alice.path(scheme, name).write_bytes(bytes(3 << 20))
    reads = f'InputSandboxBaseURI = "{alice.url(scheme)}"; InputSandbox = '
    one, both = (alice.submit("true", reads + names) for names in ('"a"', '{"a", "b"}'))
    alice.run("gk-admin", "scientist", "add", "alice", "--max-disk", "5M")
    assert alice.finish(one)["state"] == "done"
    assert causes(alice.finish(both)) == ["an input is over the disk cap"]


def test_xrdcp_follows_no_redirect_for_a_remote_scientist(alice):
    servers = alice.servers
    servers.path("davs", "moved").mkdir()
    servers.path("davs", "moved/in").write_text("data")
    alice.path("root", "in").write_text("data")
    (alice.home / "gridkit.conf").write_text(f"[data]\nhosts = {HOSTS['root']}\n")
    (alice.folder / "ann.pub").write_text(public_key("ann"))
    for words in ("app add default cat /bin/cat", "scientist add ann --key ann.pub"):
        alice.run("gk-admin", *words.split())
    alice.run("gk-admin", "grant", "ann", "default")
    alice.variables["SSH_ORIGINAL_COMMAND"] = "submit"

    def send(url):
        text = f'Executable = "cat"; Arguments = "in"; InputSandbox = "{url}"'
        (alice.folder / "sent").write_bytes(packed({"job.jdl": text}))
        words = ("sh", "-c", f"{PYTHON} {servers.bin}/gk-shell ann < sent")
        options = {"user": "alice", "cwd": alice.folder, "env": alice.variables}
        return alice.namespace.run(*words, **options).stdout.strip()

    moved = servers.url("root", "moved/in")
    assert alice.finish(send(alice.url("root", "in")))["state"] == "done"
    (failure,) = alice.finish(send(moved))["failures"]
    assert "it redirects" in failure["detail"]
    assert alice.finish(alice.submit("cat in", f'InputSandbox = "{moved}"'))["state"] == "done"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_odd_names_go_there_and_back_as_they_are(alice, scheme):
    names = ["-f #1&a=b;c", "é 'q' \"r\" \\", "100%41+ ", "café"]
    (alice.folder / "made").mkdir()
    for name in names:
        (alice.folder / "made" / name).write_text(name)
    (alice.folder / "job.jdl").write_text(
        f"""Type = "dag"; Nodes = [
        a = [Command = {{"cp", "-r", "{alice.folder}/made", "d"}};
             OutputSandboxBaseDestURI = "{alice.url(scheme)}"];
        b = [Command = {{"diff", "-r", "{alice.folder}/made", "d"}}; InputSandbox = "node:a/d"]]"""
    )
    record = alice.finish(alice.run("gk-submit", "job.jdl").strip())
    assert (record["state"], record["failures"]) == ("done", [])
    assert sorted(os.listdir(alice.path(scheme, "d"))) == sorted(names)


def test_a_name_that_a_server_would_shorten_replaces_no_other_file(alice):
    alice.path("davs", "out").write_text("theirs")
    to = f'OutputSandbox = "out"; OutputSandboxDestURI = "{alice.url("davs", "out%3Fx")}"'
    record = alice.finish(alice.submit("echo ours > out", to))
    assert alice.path("davs", "out").read_text() == "theirs"
    assert causes(record) == ["an output was refused by its server"]


_TAKE_TURNS = """
import os, sys
sys.path.insert(0, sys.argv[1])
from gridkit.storage.access import Access
from gridkit.storage.faults import TransferFailed
from gridkit.storage.mover import Mover
from gridkit.storage.upload import Upload
from gridkit.storage.urls import Url

url, proxy, cas = Url(sys.argv[2]), os.environ["X509_USER_PROXY"], os.environ["X509_CERT_DIR"]
server = Mover(Access(proxy=proxy, trusted_cas=cas)).protocol(url)
first, second, again = (
    Upload(os.path.abspath(name), url, name, attempt, os.path.abspath("spare"))
    for name, attempt in (("one", 1), ("two", 1), ("one", 2))
)
first.stage(server)
first._take_turn(server)  # and is killed
try:
    second.publish(server)
except TransferFailed as error:
    print(error.kind)
    second.withdraw(server)
again.publish(server)
server.remove(again.receipt)
"""


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_name_is_kept_for_the_workunit_whose_turn_it_is(alice, scheme):
    for name in ("one", "two"):
        (alice.folder / name).write_text(name)
    words = (PYTHON, "-c", _TAKE_TURNS, alice.servers.bin.parent, alice.url(scheme, "out"))
    done = alice.namespace.run(*words, user="alice", cwd=alice.folder, env=alice.variables)
    assert done.stdout == "is being written by another workunit\n"
    assert {each.name: each.read_text() for each in alice.path(scheme).iterdir()} == {"out": "one"}
