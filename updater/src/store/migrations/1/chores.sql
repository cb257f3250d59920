-- Work that an updater does on each run of a cluster: an operator's 'queries', or a 'purge'.
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    cluster INTEGER NOT NULL, -- clusters
    updater TEXT NOT NULL,
    kind TEXT NOT NULL,
    rank INTEGER NOT NULL, -- the updater's place in the cluster's list
    since INTEGER NOT NULL,
    done_until INTEGER NOT NULL,
    last_run INTEGER NOT NULL -- runs up to this id have been put into `task_runs`
) STRICT;
CREATE UNIQUE INDEX tasks_by_key ON tasks (cluster, updater, kind);

-- The runs that a task has not finished with.
CREATE TABLE task_runs (
    task INTEGER NOT NULL,
    run INTEGER NOT NULL,
    slot INTEGER NOT NULL, -- the next to query
    was_running INTEGER NOT NULL, -- whether it had no end when the slot before was queried
    PRIMARY KEY (task, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX task_runs_by_slot ON task_runs (task, slot);

-- What an operator's queries gave for a run: all settled slots merged, and apart from them the
-- provisional time since.
CREATE TABLE sampled (
    run INTEGER NOT NULL,
    task INTEGER NOT NULL,
    field INTEGER NOT NULL, -- names
    sub_name INTEGER NOT NULL, -- names
    provisional INTEGER NOT NULL,
    value REAL NOT NULL,
    weight_ms INTEGER NOT NULL,
    PRIMARY KEY (run, task, field, sub_name, provisional)
) STRICT, WITHOUT ROWID;

-- The sums of the runs that retention has deleted. A run counts on the day that it ended, and its
-- energy on the days that it was spent.
CREATE TABLE expired_usage (
    cluster INTEGER NOT NULL, -- clusters
    day TEXT NOT NULL, -- in the site's time zone, such as '2026-01-31'
    project INTEGER NOT NULL, -- names
    user INTEGER NOT NULL, -- names
    partition INTEGER NOT NULL, -- names
    currency TEXT NOT NULL,
    runs INTEGER NOT NULL,
    elapsed_ms INTEGER NOT NULL,
    allocated_cpu_ms INTEGER NOT NULL,
    allocated_gpu_ms INTEGER NOT NULL,
    host_mj INTEGER,
    gpu_mj INTEGER,
    overhead_mj INTEGER,
    emissions_micrograms INTEGER, -- by the headline provider
    cost_millionths INTEGER,
    market_based_micrograms INTEGER,
    embodied_micrograms INTEGER,
    PRIMARY KEY (cluster, day, project, user, partition, currency)
) STRICT, WITHOUT ROWID;

-- What the clock said when retention last ran, and before and after its last leap.
CREATE TABLE retention_clocks (
    cluster INTEGER PRIMARY KEY,
    seen INTEGER NOT NULL,
    leapt_from INTEGER,
    leapt_to INTEGER
) STRICT;
