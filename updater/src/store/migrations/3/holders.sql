-- The user or project of a cloud whose runs are booked under a name. A name never changes hands.
CREATE TABLE holders (
    kind TEXT NOT NULL, -- 'user' or 'project'
    name TEXT NOT NULL,
    cluster INTEGER NOT NULL, -- clusters
    id TEXT NOT NULL, -- Keystone's id, or a namespace's UID
    UNIQUE (kind, name, cluster)
) STRICT;
