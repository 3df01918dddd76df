-- One schema for SQLite and Postgres. Times are Unix milliseconds on the database's clock; flags are 0 or 1.

CREATE TABLE cells (
    id TEXT PRIMARY KEY,
    admitting BIGINT NOT NULL DEFAULT 0,
    -- 1 while an attempt is started.
    fencing BIGINT NOT NULL DEFAULT 0,
    -- The kind of fence that stands, if any.
    closed TEXT CHECK (closed IN ('fenced', 'unproven')),
    -- The latest attempt since the cell was last reopened.
    attempt_id TEXT,
    -- The last heartbeat that was accepted.
    incarnation TEXT NOT NULL,
    instance_id TEXT NOT NULL,
    origin TEXT NOT NULL,
    leases BIGINT,
    connections BIGINT,
    capacity BIGINT,
    own_assignments BIGINT,
    heartbeat_at BIGINT NOT NULL,
    -- The last heartbeat, accepted or not.
    contact_incarnation TEXT NOT NULL,
    contact_instance_id TEXT NOT NULL,
    contact_at BIGINT NOT NULL
);

CREATE TABLE incarnations (
    cell TEXT NOT NULL REFERENCES cells (id),
    incarnation TEXT NOT NULL,
    refused BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (cell, incarnation)
);

CREATE TABLE assignments (
    work_key TEXT PRIMARY KEY,
    cell TEXT NOT NULL,
    -- Set while a migration owns the assignment.
    migrating_to TEXT
);
CREATE INDEX assignments_by_cell ON assignments (cell, migrating_to);
CREATE INDEX assignments_by_target ON assignments (migrating_to) WHERE migrating_to IS NOT NULL;

CREATE TABLE attempts (
    id TEXT PRIMARY KEY,
    cell TEXT NOT NULL REFERENCES cells (id),
    status TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    ended_at BIGINT,
    -- The version of the JSON in record.
    format BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE UNIQUE INDEX one_open_attempt ON attempts (cell) WHERE status IN ('pending', 'started');
CREATE INDEX attempts_by_end ON attempts (ended_at);

-- Never pruned.
CREATE TABLE fences (
    cell TEXT NOT NULL REFERENCES cells (id),
    kind TEXT NOT NULL CHECK (kind IN ('fenced', 'unproven')),
    incarnation TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    reopened_at BIGINT,
    reopened_by TEXT,
    format BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX fences_by_cell ON fences (cell);

CREATE TABLE release_votes (
    cell TEXT NOT NULL REFERENCES cells (id),
    operator TEXT NOT NULL,
    reason TEXT NOT NULL,
    voted_at BIGINT NOT NULL,
    PRIMARY KEY (cell, operator)
);
