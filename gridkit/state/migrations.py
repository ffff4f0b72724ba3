"""How a store of an older format is brought to the tables in schema.py."""

from gridkit.state.conditions import CAN_MAKE, HAS_READY, WAITS

_NOTE = "INSERT OR REPLACE INTO changes (subproject) VALUES (NEW.{});"

# The statements that turn each format into the next.
MIGRATIONS = {
    1: [
        "ALTER TABLE workunits ADD COLUMN checkpoint INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE workunits ADD COLUMN barred TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE jobs ADD COLUMN barred TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE bundles ADD COLUMN unverified INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE ces ADD COLUMN trouble TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE jobs ADD COLUMN versions TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE scientists ADD COLUMN max_cores INTEGER",
        "ALTER TABLE programs ADD COLUMN trusted INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE programs ADD COLUMN readable TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE programs ADD COLUMN writable TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE jobs ADD COLUMN fetched REAL",
        "ALTER TABLE jobs ADD COLUMN assimilated INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE jobs ADD COLUMN imposed INTEGER NOT NULL DEFAULT 0",
        # Format 1 had only the reason, which expiry overwrote. The job's log still has it.
        """UPDATE jobs SET imposed = 1 WHERE 'held by the administrator' IN (reason, (
    SELECT detail FROM events WHERE job = key AND event IN ('held', 'released', 'retried')
    ORDER BY rowid DESC LIMIT 1
))""",
        """CREATE TABLE retired_nicks (
    nick TEXT NOT NULL,
    number INTEGER NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (nick, number)
) WITHOUT ROWID""",
        """CREATE TABLE accounting (
    day INTEGER NOT NULL,
    owner TEXT NOT NULL,
    subproject TEXT NOT NULL,
    ce TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    core_seconds REAL NOT NULL DEFAULT 0,
    scored_seconds REAL NOT NULL DEFAULT 0,
    hs06_seconds REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (day, owner, subproject, ce)
) WITHOUT ROWID""",
        # Attempts are cut at each midnight. Their cores follow from their job's core time there.
        """WITH RECURSIVE parts(job, ce, day, start, finish) AS (
    SELECT job, ce, CAST(started / 86400 AS INTEGER), started, started + seconds FROM attempts
    UNION ALL
    SELECT job, ce, day + 1, (day + 1) * 86400, finish FROM parts WHERE finish > (day + 1) * 86400
), days AS (
    SELECT job, ce, day, sum(finish <= (day + 1) * 86400) AS ended,
           sum(min(finish, (day + 1) * 86400) - start) AS seconds
    FROM parts GROUP BY job, ce, day
), cores AS (
    SELECT job, ce, coalesce((
        SELECT sum(core_seconds) FROM runs WHERE runs.job = attempts.job AND runs.ce = attempts.ce
    ) / sum(seconds), 1) AS cores FROM attempts GROUP BY job, ce
)
INSERT INTO accounting (day, owner, subproject, ce, attempts, core_seconds)
SELECT day, owner, subproject, ce, sum(days.ended), sum(seconds * cores)
FROM days JOIN cores USING (job, ce) JOIN jobs ON key = job GROUP BY day, owner, subproject, ce""",
        # A cap is now named by whoever reads the job, so that the reason is never stale.
        "UPDATE jobs SET reason = '' WHERE stop IS NULL AND reason LIKE owner || '% the %cap of %'",
        "DROP INDEX jobs_ready",
        "DROP INDEX jobs_unchecked",
        f"CREATE INDEX jobs_ready ON jobs (subproject, owner, ready, stop) WHERE {HAS_READY}",
        f"CREATE INDEX jobs_waiting ON jobs (barred, owner, -priority, position) WHERE {WAITS}",
        f"CREATE INDEX jobs_unchecked ON jobs (key) WHERE {WAITS} AND NOT checked",
        "CREATE INDEX jobs_to_make ON jobs (subproject, owner, priority DESC, position)"
        f" WHERE {CAN_MAKE}",
        "CREATE INDEX jobs_active ON jobs (key) WHERE ended IS NULL",
        "CREATE INDEX jobs_expiring ON jobs (expires) WHERE ended IS NULL AND expires IS NOT NULL",
        "CREATE TABLE changes (serial INTEGER PRIMARY KEY AUTOINCREMENT, subproject TEXT UNIQUE)",
        "INSERT INTO changes (subproject) SELECT name FROM subprojects",
        f"CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN {_NOTE.format('subproject')} END",
        "CREATE TRIGGER job_changed AFTER UPDATE OF ready, due, parked, stop ON jobs"
        f" BEGIN {_NOTE.format('subproject')} END",
        "CREATE TRIGGER subproject_changed AFTER UPDATE ON subprojects"
        f" BEGIN {_NOTE.format('name')} END",
    ],
    2: [
        "ALTER TABLE bundles ADD COLUMN lanes INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE attempts ADD COLUMN cpu_seconds REAL NOT NULL DEFAULT 0",
        "ALTER TABLE attempts ADD COLUMN peak_memory INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE attempts ADD COLUMN node TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE jobs ADD COLUMN after TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX jobs_after ON jobs (after) WHERE after != ''",
        "CREATE INDEX jobs_awaiting ON jobs (after) WHERE stop = 'awaiting'",
        """CREATE TABLE sweeps (
    job INTEGER NOT NULL,
    node INTEGER NOT NULL,
    count INTEGER NOT NULL,
    rest INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    PRIMARY KEY (job, node)
) WITHOUT ROWID""",
        "ALTER TABLE bundles ADD COLUMN outdated INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE bundles ADD COLUMN followers TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE bundles ADD COLUMN shared INTEGER",
        "ALTER TABLE bundles ADD COLUMN place INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE jobs ADD COLUMN requests TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE workunits ADD COLUMN assimilated INTEGER NOT NULL DEFAULT 0",
    ],
}
