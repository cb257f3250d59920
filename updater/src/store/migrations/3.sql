-- What a kilowatt-hour of a cluster's slot is multiplied by.
CREATE TABLE new_factors (
    cluster INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    kind TEXT NOT NULL, -- 'pue', 'price', or in gCO2e 'carbon', 'market_carbon' or 'marginal_carbon'
    rank INTEGER NOT NULL, -- 0 is the headline
    provider INTEGER NOT NULL, -- names
    value REAL, -- NULL while the provider has none
    currency INTEGER NOT NULL, -- names
    origin INTEGER NOT NULL, -- names: the data and edition behind the value
    provisional INTEGER NOT NULL,
    feed INTEGER NOT NULL, -- names: the grid values whose revisions it follows
    PRIMARY KEY (cluster, slot, kind, rank)
) STRICT, WITHOUT ROWID;
INSERT INTO new_factors SELECT *, 0, 0 FROM factors;
DROP TABLE factors;
ALTER TABLE new_factors RENAME TO factors;
CREATE INDEX provisional_factors ON factors (cluster, rank, slot) WHERE provisional;

-- What providers have published, at their own resolution. A feed's values never overlap.
CREATE TABLE grid_values (
    feed INTEGER NOT NULL, -- names: the provider and what it was asked for
    until INTEGER NOT NULL,
    since INTEGER NOT NULL,
    per_kwh REAL NOT NULL,
    currency INTEGER NOT NULL, -- names
    origin INTEGER NOT NULL, -- names: the source and the basis
    standing TEXT NOT NULL, -- 'provisional', 'revisable' or 'definitive'
    PRIMARY KEY (feed, until)
) STRICT, WITHOUT ROWID;

-- The UTC days that a provider has answered for.
CREATE TABLE grid_days (
    feed INTEGER NOT NULL, -- names
    day INTEGER NOT NULL,
    due INTEGER, -- when to ask again; NULL for never
    PRIMARY KEY (feed, day)
) STRICT, WITHOUT ROWID;

-- Services and feeds that must be left alone for a while.
CREATE TABLE grid_waits (
    subject TEXT PRIMARY KEY,
    until INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    cause TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The embodied carbon of each cluster's nodes, as the configuration last had it.
CREATE TABLE node_types (
    cluster INTEGER NOT NULL, -- clusters
    rank INTEGER NOT NULL,
    nodes TEXT, -- a host list; NULL for any node
    since INTEGER,
    cpus INTEGER NOT NULL,
    grams_per_node_hour REAL NOT NULL,
    grams_per_gpu_hour REAL NOT NULL,
    PRIMARY KEY (cluster, rank)
) STRICT, WITHOUT ROWID;
