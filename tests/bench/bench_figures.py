"""gk-report and gk-stats, as the workunits and the jobs in the store grow."""

import sqlite3
import sys
from functools import partial

from harness import medians, report, timed
from scratch_site import ScratchSite

COUNT = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {})"
FILL = """
{jobs} INSERT INTO jobs (id, name, subproject, owner, priority, position, submitted, started, ended,
        state, total, waves, cursor, done, samples)
    SELECT printf('20270101-%013d', i), 'job ' || i, 'default', 'user' || (i % 10), 0, i,
        {now} - 90000, {now} - 90000, {now} - i, 'done', {size}, 0, {size}, {size}, 1 FROM n;
{each} INSERT INTO workunits (job, idx, line, state) SELECT key, i, '', 0 FROM jobs CROSS JOIN n;
INSERT INTO attempts SELECT job, idx, 1, 1, 'local', 0, 1, 'done', 0, '', '', 0, 0, ''
    FROM workunits;
INSERT INTO runs SELECT key, 'app', 'local', total, 0, total FROM jobs;
{minutes} INSERT INTO throughput SELECT 60, ({now} / 60 - i) * 60, 'default', 'user0', i, 1 FROM n;
{minutes} INSERT INTO levels SELECT 'default', '', 60, ({now} / 60 - i) * 60, i, i, i, 0 FROM n;
"""


def filled(folder, jobs, workunits):
    """With rows as finished jobs leave them, and a day of history."""
    site, size = ScratchSite(folder), workunits // jobs
    store = sqlite3.connect(site.home / "store.db")
    counts = {"jobs": jobs, "each": size, "minutes": 1440}
    series = {name: COUNT.format(count) for name, count in counts.items()}
    store.executescript(FILL.format(now="strftime('%s')", size=size, **series))
    store.close()
    return site


def run(folder):
    sizes = ((100, 10_000), (100, 10_000_000), (3000, 30_000), (30_000, 30_000))
    sites = [filled(folder, *size) for size in sizes]
    bare = partial(timed, [sys.executable, "-c", "pass"])
    for command in ("gk-report", "gk-stats"):
        start, *times = medians(15, bare, *(partial(site.timed, command) for site in sites))
        for (jobs, workunits), seconds in zip(sizes, times):
            report(f"{command}, {jobs:,} jobs of {workunits:,} workunits in all", seconds, "s")
        report("  the first, against a bare interpreter", times[0] / start, "x")
        report("  a thousand times the workunits", times[1] / times[0], "x", at_most=1.2)
