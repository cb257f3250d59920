-- The days whose rows in `node_slots` are summed under their first slot. They leave no gaps.
CREATE TABLE thinned_days (
    last_slot INTEGER PRIMARY KEY,
    first_slot INTEGER NOT NULL
) STRICT;

CREATE INDEX ledgers_by_reading ON ledgers (read_until);

DROP INDEX series_without_run;
CREATE INDEX series_without_run ON series (ledger, started) WHERE run IS NULL;
