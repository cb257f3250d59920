-- What a resized run held over time. Its row in `runs` has the largest allocation.
CREATE TABLE resizes (
    run INTEGER PRIMARY KEY,
    allocations BLOB NOT NULL
) STRICT;

-- The embodied carbon of a cluster's nodes, for the runs that start before its next row.
DROP TABLE node_types;
CREATE TABLE node_types (
    cluster INTEGER NOT NULL, -- clusters
    since INTEGER NOT NULL,
    types BLOB NOT NULL,
    PRIMARY KEY (cluster, since)
) STRICT, WITHOUT ROWID;

ALTER TABLE expired_usage ADD COLUMN market_based_micrograms INTEGER;
ALTER TABLE expired_usage ADD COLUMN embodied_micrograms INTEGER;

-- What the clock said when retention last ran, and before and after its last leap.
CREATE TABLE retention_clocks (
    cluster INTEGER PRIMARY KEY,
    seen INTEGER NOT NULL,
    leapt_from INTEGER,
    leapt_to INTEGER
) STRICT;

-- The file that a feed last stored whole.
CREATE TABLE grid_files (
    feed TEXT PRIMARY KEY,
    digest TEXT NOT NULL -- SHA-256 of its bytes, and of how they were read
) STRICT, WITHOUT ROWID;
