-- Times are Unix milliseconds, energies millijoules without PUE, and a slot is a quarter hour
-- counted from 1970. NULL means unknown. docs/updater.md explains the tables.

-- Text that many rows share. The empty text has the id 0.
CREATE TABLE names (
    id INTEGER PRIMARY KEY,
    text TEXT NOT NULL UNIQUE
) STRICT;
INSERT INTO names VALUES (0, '');

CREATE TABLE clusters (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    manager TEXT NOT NULL,
    -- The scheduler's own name for the cluster, as last reported.
    manager_cluster TEXT NOT NULL DEFAULT '',
    since INTEGER NOT NULL,
    cursor TEXT,
    read_until INTEGER,
    -- Runs that ended before this have been deleted, and are not taken in again.
    expired_until INTEGER
) STRICT;

CREATE TABLE updaters (
    name TEXT PRIMARY KEY,
    since INTEGER NOT NULL,
    settled_until INTEGER NOT NULL,
    read_until INTEGER
) STRICT;

-- As the configuration last had them.
CREATE TABLE cluster_updaters (
    cluster INTEGER NOT NULL,
    updater TEXT NOT NULL,
    PRIMARY KEY (cluster, updater)
) STRICT, WITHOUT ROWID;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    cluster INTEGER NOT NULL, -- clusters
    job_id TEXT NOT NULL,
    started INTEGER NOT NULL,
    ended INTEGER,
    queued_ms INTEGER,
    suspended_ms INTEGER NOT NULL,
    time_limit_s INTEGER,
    manager_cluster INTEGER NOT NULL, -- names
    user INTEGER NOT NULL, -- names
    user_group INTEGER NOT NULL, -- names
    project INTEGER NOT NULL, -- names
    partition INTEGER NOT NULL, -- names
    qos INTEGER NOT NULL, -- names
    reservation INTEGER NOT NULL, -- names
    wckey INTEGER NOT NULL, -- names
    state INTEGER NOT NULL, -- names
    exit_code INTEGER NOT NULL, -- names
    gpu_type INTEGER NOT NULL, -- names
    uid INTEGER,
    gid INTEGER,
    nodes INTEGER NOT NULL,
    cpus INTEGER NOT NULL,
    memory_bytes INTEGER,
    gpus INTEGER NOT NULL,
    billing INTEGER,
    scheduler_mj INTEGER,
    scheduler_source INTEGER NOT NULL, -- names
    display_id TEXT,
    node_list TEXT NOT NULL,
    name TEXT NOT NULL,
    workdir TEXT NOT NULL,
    comment TEXT NOT NULL,
    -- Another id that a run's series may carry in place of its job id: Slurm's SLUID.
    alias TEXT
) STRICT;
CREATE UNIQUE INDEX runs_by_job ON runs (job_id, cluster, started);
CREATE INDEX runs_by_end ON runs (ended);
CREATE INDEX runs_by_user ON runs (user, ended);
CREATE INDEX runs_by_alias ON runs (alias) WHERE alias IS NOT NULL;

-- What a resized run held over time. Its row in `runs` has the largest allocation.
CREATE TABLE resizes (
    run INTEGER PRIMARY KEY,
    allocations BLOB NOT NULL
) STRICT;

-- One epoch of one node's exporter.
CREATE TABLE ledgers (
    id INTEGER PRIMARY KEY,
    hostname TEXT NOT NULL,
    manager_cluster TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    since INTEGER NOT NULL,
    settled_until INTEGER NOT NULL,
    read_until INTEGER NOT NULL,
    -- The last booked values.
    state BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX ledgers_by_key ON ledgers (hostname, manager_cluster, epoch);
CREATE INDEX ledgers_by_time ON ledgers (settled_until);
CREATE INDEX ledgers_by_reading ON ledgers (read_until);

-- The clusters whose updaters have read a ledger: only their runs can own its series.
CREATE TABLE ledger_clusters (
    ledger INTEGER NOT NULL,
    cluster INTEGER NOT NULL,
    has_runs INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (ledger, cluster)
) STRICT, WITHOUT ROWID;

-- What one run counted on one node.
CREATE TABLE series (
    id INTEGER PRIMARY KEY,
    job_id TEXT NOT NULL,
    ledger INTEGER NOT NULL,
    started INTEGER NOT NULL,
    manager INTEGER NOT NULL, -- names
    cgroup_host INTEGER NOT NULL, -- names
    run INTEGER, -- runs; NULL until one fits
    ambiguous INTEGER NOT NULL,
    read_ms INTEGER NOT NULL, -- from `started` to the last reading
    ended INTEGER NOT NULL, -- whether that reading was final
    gap_ms INTEGER NOT NULL,
    host_mj INTEGER,
    gpu_mj INTEGER,
    cpu_ms INTEGER,
    memory_kib_s INTEGER,
    peak_memory_bytes INTEGER,
    gpu_busy_ms INTEGER,
    -- The same energy, and its time, by source.
    sources BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX series_by_job ON series (job_id, ledger, started, manager, cgroup_host);
CREATE INDEX series_without_run ON series (ledger, started) WHERE run IS NULL;

-- A series' host and GPU energy in each slot of one UTC day.
CREATE TABLE series_days (
    series INTEGER NOT NULL,
    day INTEGER NOT NULL,
    slots BLOB NOT NULL,
    PRIMARY KEY (series, day)
) STRICT, WITHOUT ROWID;

CREATE TABLE node_slots (
    slot INTEGER NOT NULL,
    ledger INTEGER NOT NULL,
    metered_mj INTEGER NOT NULL,
    jobs_host_mj INTEGER NOT NULL,
    jobs_gpu_mj INTEGER NOT NULL,
    idle_host_mj INTEGER NOT NULL,
    idle_gpu_mj INTEGER NOT NULL,
    system_host_mj INTEGER NOT NULL,
    system_gpu_mj INTEGER NOT NULL,
    measured_ms INTEGER NOT NULL,
    modelled_ms INTEGER NOT NULL,
    unresolved_ms INTEGER NOT NULL,
    gap_ms INTEGER NOT NULL,
    -- The change in what a node meter has counted and the accounts have yet to be given.
    carried_mj INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (slot, ledger)
) STRICT, WITHOUT ROWID;

-- The days whose rows in `node_slots` are summed under their first slot. They leave no gaps.
CREATE TABLE thinned_days (
    last_slot INTEGER PRIMARY KEY,
    first_slot INTEGER NOT NULL
) STRICT;

-- Ledgers that report what this version cannot book. Nothing of theirs after `slot` is booked.
CREATE TABLE held_ledgers (
    updater TEXT NOT NULL,
    hostname TEXT NOT NULL,
    manager_cluster TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    cause TEXT NOT NULL,
    PRIMARY KEY (updater, hostname, manager_cluster, epoch)
) STRICT, WITHOUT ROWID;

-- Who belongs to which project. A coordinator has a row for each sub-account too.
CREATE TABLE members (
    user INTEGER NOT NULL, -- names
    cluster INTEGER NOT NULL, -- clusters
    project INTEGER NOT NULL, -- names
    role TEXT NOT NULL, -- 'member' or 'coordinator'
    confirmed INTEGER NOT NULL,
    PRIMARY KEY (user, cluster, project, role)
) STRICT, WITHOUT ROWID;
