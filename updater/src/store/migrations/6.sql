-- Another id that a run's series may carry in place of its job id: Slurm's SLUID.
ALTER TABLE runs ADD COLUMN alias TEXT;
CREATE INDEX runs_by_alias ON runs (alias) WHERE alias IS NOT NULL;

-- The change in what a node meter has counted and the accounts have yet to be given.
ALTER TABLE node_slots ADD COLUMN carried_mj INTEGER NOT NULL DEFAULT 0;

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
