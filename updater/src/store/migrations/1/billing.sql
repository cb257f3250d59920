-- The site that a cluster is billed under, as the configuration last had it.
CREATE TABLE cluster_sites (
    cluster INTEGER PRIMARY KEY,
    site TEXT NOT NULL
) STRICT;

-- Each form that a tariff has had.
CREATE TABLE tariffs (
    id INTEGER PRIMARY KEY,
    definition TEXT NOT NULL UNIQUE -- JSON; rates are in billionths
) STRICT;

-- Each row holds until the cluster's next.
CREATE TABLE tariff_periods (
    cluster INTEGER NOT NULL,
    since INTEGER NOT NULL,
    tariff INTEGER, -- tariffs; NULL is none
    PRIMARY KEY (cluster, since)
) STRICT, WITHOUT ROWID;

-- What the runs that retention has deleted came to, unrounded.
CREATE TABLE expired_charges (
    cluster INTEGER NOT NULL,
    month TEXT NOT NULL, -- such as '2026-01'
    project TEXT NOT NULL,
    item TEXT NOT NULL,
    tariff INTEGER NOT NULL, -- tariffs; -1 is none
    rule INTEGER NOT NULL, -- its place in the tariff; -1 is none
    currency TEXT NOT NULL,
    sum BLOB NOT NULL,
    PRIMARY KEY (cluster, month, project, item, tariff, rule, currency)
) STRICT, WITHOUT ROWID;

CREATE TABLE closed_months (
    site TEXT NOT NULL,
    month TEXT NOT NULL,
    since INTEGER NOT NULL,
    until INTEGER NOT NULL,
    PRIMARY KEY (site, month)
) STRICT, WITHOUT ROWID;

-- Each is kept as it was printed, so that no later release prints it otherwise.
CREATE TABLE statements (
    number INTEGER PRIMARY KEY,
    site TEXT NOT NULL,
    month TEXT NOT NULL,
    project TEXT NOT NULL,
    json TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;

-- What each statement has billed. `month` is that of the use, so an adjustment's is earlier.
CREATE TABLE statement_lines (
    statement INTEGER NOT NULL,
    line INTEGER NOT NULL,
    cluster INTEGER NOT NULL,
    month TEXT NOT NULL,
    project TEXT NOT NULL,
    item TEXT NOT NULL,
    tariff INTEGER NOT NULL,
    rule INTEGER NOT NULL,
    currency TEXT NOT NULL,
    quantity BLOB NOT NULL,
    amount INTEGER NOT NULL, -- in the currency's minor unit
    PRIMARY KEY (statement, line)
) STRICT, WITHOUT ROWID;

-- How far an unfinished `recompute` has come with a cluster.
CREATE TABLE recomputes (
    cluster INTEGER PRIMARY KEY,
    progress BLOB NOT NULL
) STRICT;

-- The factors from before it began.
CREATE TABLE recompute_factors (
    cluster INTEGER PRIMARY KEY,
    headlines BLOB NOT NULL
) STRICT;

-- Closing writes lines, then their statement, then the month: each seals what came before.
CREATE TRIGGER tariffs_not_replaced BEFORE INSERT ON tariffs
WHEN EXISTS (SELECT 1 FROM tariffs WHERE id = new.id OR definition = new.definition)
BEGIN SELECT raise(ABORT, 'a version of a tariff never changes'); END;
CREATE TRIGGER months_close_in_order BEFORE INSERT ON closed_months
WHEN EXISTS (SELECT 1 FROM closed_months WHERE site = new.site AND month >= new.month)
BEGIN SELECT raise(ABORT, 'a closed month never changes'); END;
CREATE TRIGGER statements_not_added BEFORE INSERT ON statements
WHEN new.number != coalesce((SELECT max(number) FROM statements), 0) + 1
    OR EXISTS (SELECT 1 FROM closed_months WHERE site = new.site AND month >= new.month)
BEGIN SELECT raise(ABORT, 'a closed month never changes'); END;
CREATE TRIGGER statement_lines_not_added BEFORE INSERT ON statement_lines
WHEN new.statement != coalesce((SELECT max(number) FROM statements), 0) + 1
BEGIN SELECT raise(ABORT, 'a closed month never changes'); END;
CREATE TRIGGER tariffs_not_updated BEFORE UPDATE ON tariffs
BEGIN SELECT raise(ABORT, 'a version of a tariff never changes'); END;
CREATE TRIGGER tariffs_not_deleted BEFORE DELETE ON tariffs
BEGIN SELECT raise(ABORT, 'a version of a tariff never changes'); END;
CREATE TRIGGER closed_months_not_updated BEFORE UPDATE ON closed_months
BEGIN SELECT raise(ABORT, 'a closed month never changes'); END;
CREATE TRIGGER closed_months_not_deleted BEFORE DELETE ON closed_months
BEGIN SELECT raise(ABORT, 'a closed month never changes'); END;
CREATE TRIGGER statements_not_updated BEFORE UPDATE ON statements
BEGIN SELECT raise(ABORT, 'a closed month never changes'); END;
CREATE TRIGGER statements_not_deleted BEFORE DELETE ON statements
BEGIN SELECT raise(ABORT, 'a closed month never changes'); END;
CREATE TRIGGER statement_lines_not_updated BEFORE UPDATE ON statement_lines
BEGIN SELECT raise(ABORT, 'a closed month never changes'); END;
CREATE TRIGGER statement_lines_not_deleted BEFORE DELETE ON statement_lines
BEGIN SELECT raise(ABORT, 'a closed month never changes'); END;
