-- The audit trail. Counters and triggers are spelled differently in the two databases.
CREATE TABLE audit (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    at BIGINT NOT NULL,
    account TEXT NOT NULL,
    cell TEXT,
    attempt TEXT,
    is_start BIGINT NOT NULL,
    format BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX audit_by_cell ON audit (cell, number);
CREATE INDEX audit_by_attempt ON audit (attempt, number);

CREATE TRIGGER audit_is_not_changed BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER audit_is_not_cut BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
