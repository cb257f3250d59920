-- Each form that an enhancer's code and parameters have run in.
CREATE TABLE enhancer_versions (
    id INTEGER PRIMARY KEY,
    enhancer TEXT NOT NULL,
    number INTEGER NOT NULL,
    digest TEXT NOT NULL, -- SHA-256 of the kind, the settings and the code
    first_used INTEGER NOT NULL,
    kind TEXT NOT NULL,
    declared TEXT, -- what the code calls its version
    settings TEXT NOT NULL, -- JSON, without secrets
    code TEXT NOT NULL,
    UNIQUE (enhancer, digest)
) STRICT;
CREATE TRIGGER versions_never_change BEFORE UPDATE ON enhancer_versions
BEGIN SELECT raise(ABORT, 'a version of an enhancer never changes'); END;
CREATE TRIGGER versions_stay BEFORE DELETE ON enhancer_versions
BEGIN SELECT raise(ABORT, 'a version of an enhancer is never deleted'); END;

-- What enhancers made of a run. A field that is NULL is as the scheduler gave it.
CREATE TABLE enhanced (
    run INTEGER PRIMARY KEY,
    versions INTEGER NOT NULL, -- names: a JSON array of enhancer_versions, in running order
    input INTEGER, -- a hash of what they were given; NULL while they await data
    user INTEGER, -- names
    user_group INTEGER, -- names
    project INTEGER, -- names
    partition INTEGER, -- names
    qos INTEGER, -- names
    reservation INTEGER, -- names
    wckey INTEGER, -- names
    state INTEGER, -- names
    gpu_type INTEGER, -- names
    name TEXT,
    workdir TEXT,
    comment TEXT,
    custom TEXT, -- a JSON object, by the columns' names without `Cust_`
    custom_cut INTEGER NOT NULL,
    cost REAL,
    currency INTEGER NOT NULL, -- names
    energy_mj INTEGER,
    energy_source INTEGER NOT NULL, -- names
    energy_coverage REAL
) STRICT;
CREATE INDEX enhanced_by_user ON enhanced (user) WHERE user IS NOT NULL;

-- The runs that enhancers have yet to finish with.
CREATE TABLE enhancer_queue (
    run INTEGER PRIMARY KEY,
    cluster INTEGER NOT NULL, -- clusters
    revision INTEGER NOT NULL DEFAULT 0, -- rises whenever the run changes
    due INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    enhancer TEXT, -- the one that failed last
    cause TEXT
) STRICT;

-- The runs as every query sees them.
CREATE VIEW enhanced_runs AS SELECT
    id, cluster, job_id, started, ended, queued_ms, suspended_ms, time_limit_s, manager_cluster,
    coalesce(enhanced.user, runs.user) AS user,
    coalesce(enhanced.user_group, runs.user_group) AS user_group,
    coalesce(enhanced.project, runs.project) AS project,
    coalesce(enhanced.partition, runs.partition) AS partition,
    coalesce(enhanced.qos, runs.qos) AS qos,
    coalesce(enhanced.reservation, runs.reservation) AS reservation,
    coalesce(enhanced.wckey, runs.wckey) AS wckey,
    coalesce(enhanced.state, runs.state) AS state,
    coalesce(enhanced.gpu_type, runs.gpu_type) AS gpu_type,
    coalesce(enhanced.name, runs.name) AS name,
    coalesce(enhanced.workdir, runs.workdir) AS workdir,
    coalesce(enhanced.comment, runs.comment) AS comment,
    exit_code, uid, gid, nodes, cpus, memory_bytes, gpus, billing, scheduler_mj, scheduler_source,
    display_id, node_list, custom, runs.user AS scheduler_user
FROM runs LEFT JOIN enhanced ON enhanced.run = runs.id;
