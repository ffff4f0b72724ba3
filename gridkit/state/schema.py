"""The store's tables. gridkit-home(5) describes them for those who query."""

from gridkit.state.conditions import CAN_MAKE, HAS_READY, WAITS

_NOTE = "INSERT OR REPLACE INTO changes (subproject) VALUES"

# Today's format. A change here also needs a step in migrations.py.
SCHEMA = f"""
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
    trusted INTEGER NOT NULL DEFAULT 0,
    readable TEXT NOT NULL DEFAULT '',
    writable TEXT NOT NULL DEFAULT '',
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
    institution TEXT NOT NULL DEFAULT '',
    max_cores INTEGER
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
    options TEXT NOT NULL DEFAULT '{{}}',
    strikes INTEGER NOT NULL DEFAULT 0,
    rested_until REAL NOT NULL DEFAULT 0,
    trouble TEXT NOT NULL DEFAULT ''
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
    bytes INTEGER NOT NULL DEFAULT 0,
    barred TEXT NOT NULL DEFAULT '',
    versions TEXT NOT NULL DEFAULT '',
    fetched REAL,
    assimilated INTEGER NOT NULL DEFAULT 0,
    imposed INTEGER NOT NULL DEFAULT 0,
    after TEXT NOT NULL DEFAULT '',
    requests TEXT NOT NULL DEFAULT ''
);
CREATE INDEX jobs_queue ON jobs (subproject, owner, priority DESC, position) WHERE ended IS NULL;
CREATE INDEX jobs_to_tidy ON jobs (key) WHERE state = 'done' AND unpacked;
CREATE INDEX jobs_owner ON jobs (owner, submitted);
CREATE INDEX jobs_ready ON jobs (subproject, owner, ready, stop) WHERE {HAS_READY};
CREATE INDEX jobs_waiting ON jobs (barred, owner, -priority, position) WHERE {WAITS};
CREATE INDEX jobs_unchecked ON jobs (key) WHERE {WAITS} AND NOT checked;
CREATE INDEX jobs_to_make ON jobs (subproject, owner, priority DESC, position) WHERE {CAN_MAKE};
CREATE INDEX jobs_active ON jobs (key) WHERE ended IS NULL;
CREATE INDEX jobs_expiring ON jobs (expires) WHERE ended IS NULL AND expires IS NOT NULL;
CREATE INDEX jobs_after ON jobs (after) WHERE after != '';
CREATE INDEX jobs_awaiting ON jobs (after) WHERE stop = 'awaiting';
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
    checkpoint INTEGER NOT NULL DEFAULT 0,
    barred TEXT NOT NULL DEFAULT '',
    assimilated INTEGER NOT NULL DEFAULT 0,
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
    cpu_seconds REAL NOT NULL DEFAULT 0,
    peak_memory INTEGER NOT NULL DEFAULT 0,
    node TEXT NOT NULL DEFAULT '',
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
    elsewhere TEXT,
    unverified INTEGER NOT NULL DEFAULT 0,
    lanes INTEGER NOT NULL DEFAULT 1,
    outdated INTEGER NOT NULL DEFAULT 0,
    followers TEXT NOT NULL DEFAULT '',
    shared INTEGER,
    place INTEGER NOT NULL DEFAULT 0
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
CREATE TABLE retired_nicks (
    nick TEXT NOT NULL,
    number INTEGER NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (nick, number)
) WITHOUT ROWID;
CREATE TABLE accounting (
    day INTEGER NOT NULL,
    owner TEXT NOT NULL,
    subproject TEXT NOT NULL,
    ce TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    core_seconds REAL NOT NULL DEFAULT 0,
    scored_seconds REAL NOT NULL DEFAULT 0,
    hs06_seconds REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (day, owner, subproject, ce)
) WITHOUT ROWID;
CREATE TABLE sweeps (
    job INTEGER NOT NULL,
    node INTEGER NOT NULL,
    count INTEGER NOT NULL,
    rest INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    PRIMARY KEY (job, node)
) WITHOUT ROWID;
-- The subprojects in the order of their last changes, so that a feeder skips the others.
CREATE TABLE changes (serial INTEGER PRIMARY KEY AUTOINCREMENT, subproject TEXT UNIQUE);
CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN {_NOTE} (NEW.subproject); END;
CREATE TRIGGER job_changed AFTER UPDATE OF ready, due, parked, stop ON jobs
    BEGIN {_NOTE} (NEW.subproject); END;
CREATE TRIGGER subproject_changed AFTER UPDATE ON subprojects BEGIN {_NOTE} (NEW.name); END;
INSERT INTO site VALUES ('id', lower(hex(randomblob(4))));
INSERT INTO subprojects (name) VALUES ('default');
INSERT INTO changes (subproject) VALUES ('default');
INSERT INTO ces (name, backend) VALUES ('local', 'local');
"""

CLOSE_TO_SCIENTISTS = "INSERT OR REPLACE INTO site SELECT 'closed', 'yes' FROM scientists LIMIT 1"
