"""A workunit's transfers against the bare clients, on real servers. It needs root.

gridkit's time is that of a whole gk-run, less that of one which moves a file of one byte.
The bare client's is taken likewise, and it is told to verify a checksum where it can.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import medians, report
from servers.namespace import PYTHON, Namespace
from servers.storage import HOSTS, PROGRAMS, StorageServers

MIB = int(os.environ.get("GRIDKIT_BENCH_MIB") or 512)
ROUNDS = 3
PEAK = "grep VmHWM /proc/$PPID/status"  # of the runner


class Bench:
    def __init__(self, namespace):
        self.namespace, self.servers = namespace, StorageServers(namespace)
        self.bin, self.home = namespace.install_gridkit(), namespace.home("alice")
        self.peak = 0
        self.run("sh", "-c", f"head -c {MIB}M /dev/urandom > large; printf x > small")
        for scheme in HOSTS:
            self.run("ln", "large", "small", self.servers.path(scheme))

    def run(self, *words):
        start = time.perf_counter()
        done = self.namespace.run(*words, user="alice", env=self.servers.variables, timeout=600)
        return time.perf_counter() - start, done.stdout

    def bare(self, scheme, name, *, up):
        url = self.servers.url(scheme.replace("davs", "https"), "new" if up else name)
        local = self.home / (name if up else "new")
        if scheme == "davs":
            words = ["curl", "-sf", "--capath", self.servers.trusted, "-T" if up else "-o", local]
            words += ["-H", "Want-Digest: adler32", url]
        elif scheme == "root":
            words = ["xrdcp", "-s", "--cksum", "adler32", *[url, local][:: -1 if up else 1]]
        else:
            words = ["globus-url-copy", "-verify-checksum"]  # MD5, since it lacks Adler-32
            words += [url, f"file://{local}"][:: -1 if up else 1]
        return self._tidy(scheme, self.run(*words)[0])

    def gridkit(self, scheme, name, *, up):
        if up:
            body = f"ln {self.home / name} out"
            more = (
                f'OutputSandbox = "out"; OutputSandboxDestURI = "{self.servers.url(scheme, "new")}"'
            )
        else:
            body, more = "true", f'InputSandbox = "{self.servers.url(scheme, name)}"'
        (self.home / "job.jdl").write_text(
            f'Command = {{"sh", "-c", "{body}; {PEAK} > {self.home}/peak"}}; {more}'
        )
        seconds, _ = self.run(PYTHON, self.bin / "gk-run", "job.jdl")
        self.peak = max(self.peak, int((self.home / "peak").read_text().split()[1]) / 1024)
        assert not up or self.servers.path(scheme, "new").exists()
        return self._tidy(scheme, seconds)

    def _tidy(self, scheme, seconds):
        self.run("sh", "-c", f"rm -rf new output-* {self.servers.path(scheme, 'new')}")
        return seconds


def run(_folder):
    if os.geteuid():
        print("bench_storage needs root, for its servers")
        return
    with Namespace(*PROGRAMS, "curl") as namespace:
        bench = Bench(namespace)
        for scheme in HOSTS:
            for up, way in ((False, "download"), (True, "upload")):
                measures = [
                    partial(client, scheme, name, up=up)
                    for client in (bench.bare, bench.gridkit)
                    for name in ("large", "small")
                ]
                bare, bare_start, own, own_start = medians(ROUNDS, *measures)
                bare, own = bare - bare_start, own - own_start
                report(f"{scheme} {way} of {MIB} MiB, bare client", MIB / bare, "MiB/s")
                report(f"{scheme} {way}, gridkit's share of that", bare / own, "x", at_least=0.8)
        report("the runner's peak memory after a download", bench.peak, "MiB", at_most=64)
