"""Files out and back over a real sshd, against GNU parallel and `ssh cat`. It needs root."""

import os
import shutil
import sys
import time

from harness import ROOT, medians, report

sys.path.append(str(ROOT / "tests"))
from servers.namespace import PYTHON
from servers.ssh_host import SshHost

FILES, PEER_FILES = 3000, 100
LARGE = 500 << 20
ROUND_TRIP = 0.05
ROUNDS = 3

_JOB = """
Executable = "/bin/cp"; Arguments = "_PARAM_.in _PARAM_.out"; Parameters = {count};
InputSandbox = "{folder}/_PARAM_.in"; OutputSandbox = "_PARAM_.out";
"""
# The agent's own calls, from the login to the synced file. A job would add copies at each end.
_ONE_FILE = """
import os, sys
sys.path.insert(0, sys.argv[1])
from gridkit.backends.batch.place import SharedPaths, no_progress
from gridkit.backends.batch.tree_stream import write_trees
from gridkit.backends.interface import BackendPaths
from gridkit.backends.ssh.far_host import FarHost
from gridkit.backends.ssh.link import Link
from gridkit.backends.ssh.login import Login
from gridkit.base.files import sync_all

far = FarHost(Link(Login(BackendPaths(common="ces/any"), {"ssh": "far"})))
paths = SharedPaths(sys.argv[2], "bench")
if sys.argv[3] == "out":
    far.prepare(paths, create=True)
    far.put(paths, {f"{paths.inputs}/back": "large"}, no_progress)
else:
    sync_all(write_trees(".", far.get(paths.inputs, ["back"], "partial", no_progress)))
far.link.close()
"""


def timed(host, *words, **options):
    start = time.perf_counter()
    host.run(*words, user="alice", timeout=300, **options)
    return time.perf_counter() - start


def make_inputs(host, count):
    """A folder of files with new contents, so that the far store has none of them."""
    folder = host.home("alice") / f"in-{os.urandom(4).hex()}"
    host.run("mkdir", folder, user="alice")
    for number in range(count):
        (folder / f"{number}.in").write_bytes(os.urandom(1000))
    return folder


def parallel_rate(host):
    folder = make_inputs(host, PEER_FILES)
    line = "ls | parallel --will-cite --sshlogin far --controlmaster --trc {.}.out cp {} {.}.out"
    seconds = timed(host, "sh", "-c", line, cwd=folder)
    assert len(list(folder.glob("*.out"))) == PEER_FILES
    return PEER_FILES / seconds


def gridkit_rate(host, destination):
    """Of gk-run, from its start and a new login until the results are in the caller's folder."""
    folder = make_inputs(host, FILES)
    options = {"cwd": folder, "env": {"GRIDKIT_HOME": f"{folder}-site"}}
    timed(host, PYTHON, host.bin / "gk-admin", "ce", "add", "far", "--ssh", destination, **options)
    timed(host, PYTHON, host.bin / "gk-admin", "ce", "remove", "local", **options)
    host.wait_for(lambda: not host.processes_of("alice"))
    (folder / "job.jdl").write_text(_JOB.format(count=FILES, folder=folder))
    seconds = timed(host, PYTHON, host.bin / "gk-run", "job.jdl", **options)
    results = list(folder.glob("output-*/*/*.out"))
    assert len(results) == FILES
    assert all(each.read_bytes() == (folder / f"{each.stem}.in").read_bytes() for each in results)
    host.wait_for(lambda: not host.processes_of("alice"))
    return FILES / seconds


def small_files(host):
    peer = parallel_rate(host)
    near, slow = medians(
        ROUNDS, lambda: gridkit_rate(host, "far"), lambda: gridkit_rate(host, "slow")
    )
    report("GNU parallel --sshlogin --controlmaster --trc", peer, "files a second")
    report(f"{FILES:,} files out and back over ssh", near, "files a second")
    report("  against GNU parallel", near / peer, "times", at_least=30)
    report("  with 50 ms of round trip added", 100 * slow / near, "%", at_least=70)


def large_file(host):
    """Both sides sync what they write, since a copy that a power cut can take is no copy."""
    own, far = host.home("alice"), host.home("bob")
    with open(own / "large", "wb") as file:
        for _ in range(LARGE >> 20):
            file.write(os.urandom(1 << 20))
        os.fsync(file.fileno())

    def ours(way):
        shutil.rmtree(far / "shared" if way == "out" else own / "partial", ignore_errors=True)
        (own / "back").unlink(missing_ok=True)
        return timed(host, PYTHON, "-c", _ONE_FILE, host.bin.parent, far / "shared", way)

    def cat(line, target):
        target.unlink(missing_ok=True)
        return timed(host, "sh", "-c", line)

    cat_out, out, cat_back, back = medians(
        ROUNDS,
        lambda: cat("ssh far 'cat > copy && sync copy' < large", far / "copy"),
        lambda: ours("out"),
        lambda: cat("ssh far cat copy > copy && sync copy", own / "copy"),
        lambda: ours("back"),
    )
    host.run("cmp", own / "large", own / "back")
    report(f"ssh cat of {LARGE >> 20} MiB", (LARGE >> 20) / cat_out, "MiB a second")
    report("  one large input, against it", 100 * cat_out / out, "%", at_least=80)
    report("  one large result, against it", 100 * cat_back / back, "%", at_least=80)


def run(folder):
    if os.geteuid() or not shutil.which("parallel"):
        print("left out: it needs root and GNU parallel")
        return
    with SshHost("/bin/sh") as host:
        host.start_relay(ROUND_TRIP)
        small_files(host)
        large_file(host)
