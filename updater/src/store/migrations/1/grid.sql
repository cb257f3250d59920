-- What a kilowatt-hour of a cluster's slot is multiplied by.
CREATE TABLE factors (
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

-- The embodied carbon of a cluster's nodes, for the runs that start before its next row.
CREATE TABLE node_types (
    cluster INTEGER NOT NULL, -- clusters
    since INTEGER NOT NULL,
    types BLOB NOT NULL,
    PRIMARY KEY (cluster, since)
) STRICT, WITHOUT ROWID;

-- The file that a feed last stored whole.
CREATE TABLE grid_files (
    feed TEXT PRIMARY KEY,
    digest TEXT NOT NULL -- SHA-256 of its bytes, and of how they were read
) STRICT, WITHOUT ROWID;
