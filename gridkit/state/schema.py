"""The store's tables. gridkit-home(5) describes them for those who query."""

from gridkit.state.conditions import CAN_MAKE, HAS_READY, WAITS

SCHEMA = """
CREATE TABLE subprojects (
    name TEXT PRIMARY KEY,
    min INTEGER NOT NULL DEFAULT 1000,
    max INTEGER NOT NULL DEFAULT 10000,
    timeout INTEGER NOT NULL DEFAULT 30,
    verifier TEXT,
    assimilator TEXT,
    CHECK (1 <= min AND min <= max)
);
CREATE TABLE programs (
    key INTEGER PRIMARY KEY,
    subproject TEXT NOT NULL REFERENCES subprojects ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('app', 'script')),
    name TEXT NOT NULL,
    path TEXT NOT NULL,
    UNIQUE (subproject, kind, name)
);
CREATE TABLE scientists (
    nick TEXT PRIMARY KEY,
    weight INTEGER NOT NULL DEFAULT 1,
    max_jobs INTEGER,
    max_disk INTEGER,
    max_daily INTEGER,
    vos TEXT NOT NULL DEFAULT '',
    account TEXT UNIQUE,
    name TEXT NOT NULL DEFAULT '',
    email TEXT NOT NULL DEFAULT '',
    institution TEXT NOT NULL DEFAULT ''
);
CREATE TABLE keys (
    fingerprint TEXT PRIMARY KEY,
    nick TEXT NOT NULL REFERENCES scientists ON DELETE CASCADE,
    line TEXT NOT NULL
);
CREATE TABLE site (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
CREATE TABLE grants (
    nick TEXT NOT NULL REFERENCES scientists ON DELETE CASCADE,
    subproject TEXT NOT NULL REFERENCES subprojects ON DELETE CASCADE,
    PRIMARY KEY (nick, subproject)
);
CREATE TABLE usage (
    owner TEXT PRIMARY KEY,
    seconds REAL NOT NULL DEFAULT 0,
    at REAL NOT NULL DEFAULT 0,
    day INTEGER NOT NULL DEFAULT 0,
    made INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE ces (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    backend TEXT NOT NULL,
    options TEXT NOT NULL DEFAULT '{}',
    strikes INTEGER NOT NULL DEFAULT 0,
    rested_until REAL NOT NULL DEFAULT 0
);
CREATE TABLE jobs (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    subproject TEXT NOT NULL,
    owner TEXT NOT NULL,
    priority INTEGER NOT NULL,
    position REAL NOT NULL,
    submitted REAL NOT NULL,
    started REAL,
    ended REAL,
    expires REAL,
    cleared REAL,
    state TEXT NOT NULL DEFAULT 'queued',
    stop TEXT,
    reason TEXT NOT NULL DEFAULT '',
    total INTEGER NOT NULL,
    waves INTEGER NOT NULL,
    cursor INTEGER NOT NULL DEFAULT 0,
    offset INTEGER NOT NULL DEFAULT 0,
    blocked INTEGER NOT NULL DEFAULT 0,
    due INTEGER NOT NULL DEFAULT 0,
    ready INTEGER NOT NULL DEFAULT 0,
    parked INTEGER NOT NULL DEFAULT 0,
    sent INTEGER NOT NULL DEFAULT 0,
    done INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    unassimilated INTEGER NOT NULL DEFAULT 0,
    mean_seconds REAL NOT NULL DEFAULT 0,
    samples INTEGER NOT NULL DEFAULT 0,
    recent_good REAL NOT NULL DEFAULT 0,
    recent_bad REAL NOT NULL DEFAULT 0,
    rate REAL NOT NULL DEFAULT 0,
    rate_at REAL NOT NULL DEFAULT 0,
    script_faults INTEGER NOT NULL DEFAULT 0,
    hook_faults INTEGER NOT NULL DEFAULT 0,
    checked INTEGER NOT NULL DEFAULT 0,
    batch_limit INTEGER,
    unpacked INTEGER NOT NULL DEFAULT 0,
    notify TEXT NOT NULL DEFAULT '',
    bytes INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX jobs_queue ON jobs (subproject, owner, priority DESC, position) WHERE ended IS NULL;
CREATE INDEX jobs_ready ON jobs (owner, priority DESC, position) WHERE ready > 0 AND stop IS NULL;
CREATE INDEX jobs_unchecked ON jobs (key) WHERE ready > 0 AND stop IS NULL AND NOT checked;
CREATE INDEX jobs_to_tidy ON jobs (key) WHERE state = 'done' AND unpacked;
CREATE INDEX jobs_owner ON jobs (owner, submitted);
CREATE TABLE waves (
    job INTEGER NOT NULL,
    number INTEGER NOT NULL,
    total INTEGER NOT NULL DEFAULT 0,
    done INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (job, number)
) WITHOUT ROWID;
CREATE TABLE workunits (
    job INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    line TEXT NOT NULL,
    state INTEGER NOT NULL,
    wave INTEGER NOT NULL DEFAULT 1,
    attempts INTEGER NOT NULL DEFAULT 0,
    deep INTEGER NOT NULL DEFAULT 0,
    shallow INTEGER NOT NULL DEFAULT 0,
    bundle INTEGER,
    entries INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (job, idx)
) WITHOUT ROWID;
CREATE INDEX workunits_undone ON workunits (job, state, idx) WHERE state != 0;
CREATE TABLE attempts (
    job INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    number INTEGER NOT NULL,
    wave INTEGER NOT NULL,
    ce TEXT NOT NULL,
    started REAL NOT NULL,
    seconds REAL NOT NULL,
    verdict TEXT NOT NULL,
    status INTEGER,
    cause TEXT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (job, idx, number)
) WITHOUT ROWID;
CREATE TABLE causes (
    job INTEGER NOT NULL,
    failure INTEGER NOT NULL,
    cause TEXT NOT NULL,
    count INTEGER NOT NULL,
    examples TEXT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (job, failure, cause)
) WITHOUT ROWID;
CREATE TABLE to_assimilate (
    job INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    PRIMARY KEY (job, idx)
) WITHOUT ROWID;
CREATE TABLE bundles (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    ce INTEGER NOT NULL,
    cpus INTEGER NOT NULL,
    created REAL NOT NULL,
    size INTEGER NOT NULL,
    attempted INTEGER NOT NULL DEFAULT 0,
    unreported INTEGER NOT NULL,
    pending TEXT NOT NULL,
    elsewhere TEXT
);
CREATE TABLE events (
    job INTEGER NOT NULL,
    at REAL NOT NULL,
    event TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX events_job ON events (job);
CREATE TABLE notices (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    tried REAL,
    due REAL
);
CREATE INDEX notices_due ON notices (due);
CREATE TABLE runs (
    job INTEGER NOT NULL,
    app TEXT NOT NULL,
    ce TEXT NOT NULL,
    good INTEGER NOT NULL,
    bad INTEGER NOT NULL,
    core_seconds REAL NOT NULL,
    PRIMARY KEY (job, app, ce)
) WITHOUT ROWID;
CREATE TABLE throughput (
    step INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    subproject TEXT NOT NULL,
    owner TEXT NOT NULL,
    good INTEGER NOT NULL,
    bad INTEGER NOT NULL,
    PRIMARY KEY (step, slot, subproject, owner)
) WITHOUT ROWID;
CREATE TABLE levels (
    subproject TEXT NOT NULL,
    owner TEXT NOT NULL,
    step INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    last INTEGER NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (subproject, owner, step, slot)
) WITHOUT ROWID;
INSERT INTO site VALUES ('id', lower(hex(randomblob(4))));
INSERT INTO subprojects (name) VALUES ('default');
INSERT INTO ces (name, backend) VALUES ('local', 'local')
"""

CLOSE_TO_SCIENTISTS = "INSERT OR REPLACE INTO site SELECT 'closed', 'yes' FROM scientists LIMIT 1"

_NOTE = "INSERT OR REPLACE INTO changes (subproject) VALUES (NEW.{});"

# The statements that turn each format into the next. A new store goes through them too.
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
        # The subprojects in the order of their last changes, so that a feeder skips the others.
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
    ],
}
