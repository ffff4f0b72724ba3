"""Feeding beside bare inserts, and a store of ten million workunits beside one of ten thousand."""

import os
import sqlite3
import time
from pathlib import Path

from harness import medians, report
from scratch_site import ScratchSite

ROWS = 1_000_000
SEQ = "seq $1 $(($1 + $2 - 1))"
AWK = r"""awk -v a=$1 -v n=$2 'BEGIN { for (i = a; i < a + n; i++) print "--seed", i, "\"run " i "\"" }'"""


def feed(folder, maker):
    site = ScratchSite(folder)
    site.install(maker, most=ROWS)
    job = site.campaign(10**9)
    seconds = site.timed("gk-feed", "--once")
    assert site.status(job)["counts"]["unsent"] == ROWS
    return seconds


def bare_inserts(folder):
    """The same rows into the same table, with no index beside its key, in one durable commit."""
    site = ScratchSite(folder)
    rows = [(1, at, str(at), 1) for at in range(ROWS)]
    db = sqlite3.connect(site.home / "store.db")
    db.executescript("PRAGMA synchronous = FULL; DROP INDEX workunits_undone")
    start = time.perf_counter()
    with db:
        db.executemany("INSERT INTO workunits (job, idx, line, state) VALUES (?, ?, ?, ?)", rows)
    seconds = time.perf_counter() - start
    db.close()
    return seconds


def site_with(folder, done):
    """A campaign of which so many workunits have run."""
    site = ScratchSite(folder)
    site.install(SEQ)
    site.job = site.campaign(10**9)
    site.run("gk-feed", "--once")
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {done})"
    db = sqlite3.connect(site.home / "store.db")
    db.executescript(f"""
        DELETE FROM workunits;
        {numbers} INSERT INTO workunits (job, idx, line, state, attempts) SELECT 1, i, i, 0, 1 FROM n;
        {numbers} INSERT INTO attempts SELECT 1, i, 1, 1, 'local', 1e9, 1, 'done', 0, '', '',
            0, 0, '' FROM n;
        UPDATE jobs SET cursor = {done}, done = {done}, ready = 0, started = 1e9, state = 'running';
    """)
    db.close()
    return site


def refill(site):
    db = sqlite3.connect(site.home / "store.db")
    db.executescript("""
        DELETE FROM workunits WHERE job = 1 AND idx >= (SELECT done FROM jobs);
        UPDATE jobs SET cursor = done, ready = 0;
    """)
    db.close()
    return site.timed("gk-feed", "--once")


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def daemons(site):
    with site.start("gk-dispatch") as dispatcher, site.start("gk-feed") as feeder:
        pids = (dispatcher.pid, feeder.pid)
        time.sleep(10)
        site.run("gk-hold", site.job)
        time.sleep(3)
        before = sum(map(cpu_seconds, pids))
        time.sleep(10)
        idle = (sum(map(cpu_seconds, pids)) - before) / 10
        memory = max(map(peak_megabytes, pids))
        dispatcher.terminate()
        feeder.terminate()
    report("the larger daemon's peak memory, on that store", memory, "MB", at_most=100)
    report("both daemons, idle", 100 * idle, "% of a core", at_most=0.5)


def run(folder):
    bare, seq, awk = medians(
        3, lambda: bare_inserts(folder), lambda: feed(folder, SEQ), lambda: feed(folder, AWK)
    )
    report("1,000,000 rows by a bare executemany", bare, "s")
    report("  gk-feed from seq", ROWS / seq, "workunits/s", at_least=100_000)
    report("    against the bare inserts", seq / bare, "times", at_most=3)
    report(
        "  gk-feed from awk, with quotes, against the bare inserts", awk / bare, "times", at_most=3
    )
    small, large = site_with(folder, 10_000), site_with(folder, 10_000_000)
    os.sync()
    for title, measure in (
        ("a feeder pass that refills", refill),
        ("gk-status", lambda site: site.timed("gk-status", site.job)),
        ("gk-queue", lambda site: site.timed("gk-queue")),
    ):
        few, many = medians(9, *(lambda s=site, m=measure: m(s) for site in (small, large)))
        report(f"{title}: 10 million workunits against 10,000", many / few, "times", at_most=2)
    daemons(large)
