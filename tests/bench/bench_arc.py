"""Bundles against one arcsub each, on a real ARC CE. It needs root."""

import json
import os
import re
import sys
import time

from harness import ROOT, gridkit, report

sys.path.append(str(ROOT / "tests"))
from servers.arc import SLOTS, URL, Arc

WORKUNITS = 1000
POLL = 2  # seconds, for both


def one_arcsub_each(arc, count):
    """Seconds until all have finished. The listing is ARC's quickest way to tell; none is fetched."""
    (arc.folder / "job.xrsl").write_text('&(executable="/bin/true")(queue="grid")')
    submit = f"arcsub -C {URL} -T arcrest -Q NONE job.xrsl"  # its quickest: it asks nothing first
    environment = {**arc.credentials("alice"), "HOME": str(arc.folder)}
    environment["X509_USER_PROXY"] = str(arc.pki.proxy("alice", arc.folder / "proxy"))
    loop, start = f"for i in $(seq {count}); do {submit}; done", time.perf_counter()
    said = arc.run("sh", "-ec", loop, env=environment, timeout=900).stdout
    ids = re.findall(r"/jobs/(\w+)", said)
    assert len(ids) == count, said
    while not all(map(arc.ask("jobs?state=FINISHED").__contains__, ids)):
        assert "FAILED" not in (failed := arc.ask("jobs?state=FAILED")), failed
        assert time.perf_counter() < start + 900
        time.sleep(POLL)
    return time.perf_counter() - start


def in_bundles(arc):
    """Seconds from the submission until every result has been committed."""
    environment = {**arc.credentials("alice"), "GRIDKIT_HOME": str(arc.folder / "site")}

    def run(name, *args):
        return arc.run(*gridkit(name, *args), env=environment, timeout=900).stdout.strip()

    options = ("--backend", "arc", "--url", URL, "--queue", "grid", "--poll", POLL)
    run("gk-admin", "ce", "add", "far", *options)
    run("gk-admin", "ce", "remove", "local")
    (arc.folder / "job.jdl").write_text(f'Executable = "/bin/true"; Parameters = {WORKUNITS};')
    start = time.perf_counter()
    job = run("gk-submit", "job.jdl")
    run("gk-dispatch", "--drain")
    seconds = time.perf_counter() - start
    assert json.loads(run("gk-status", "--json", job))["counts"]["done"] == WORKUNITS
    return seconds


def run(folder):
    if os.geteuid():
        print("left out: the test CE needs root")
        return
    with Arc() as arc:
        rate = WORKUNITS / in_bundles(arc)
        report(f"{WORKUNITS:,} /bin/true in bundles, on {SLOTS} slots", rate, "a second")
        plain = SLOTS / one_arcsub_each(arc, SLOTS)
        report(f"one arcsub for each /bin/true, on {SLOTS} slots", plain, "a second")
        report("  bundles against that", rate / plain, "times", at_least=50)
        flooded = 5 * SLOTS / one_arcsub_each(arc, 5 * SLOTS)
    report(f"one arcsub each, {5 * SLOTS} at once with no limit on slots", flooded, "a second")
    report("  bundles against that", rate / flooded, "times")
