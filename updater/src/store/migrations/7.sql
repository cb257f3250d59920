-- Who belongs to which project. A coordinator has a row for each sub-account too.
CREATE TABLE members (
    user INTEGER NOT NULL, -- names
    cluster INTEGER NOT NULL, -- clusters
    project INTEGER NOT NULL, -- names
    role TEXT NOT NULL, -- 'member' or 'coordinator'
    confirmed INTEGER NOT NULL,
    PRIMARY KEY (user, cluster, project, role)
) STRICT, WITHOUT ROWID;

CREATE INDEX runs_by_user ON runs (user, ended);
CREATE INDEX enhanced_by_user ON enhanced (user) WHERE user IS NOT NULL;
