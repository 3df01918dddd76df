-- The audit trail. Counters and triggers are spelled differently in the two databases.
CREATE TABLE audit (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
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

CREATE FUNCTION refuse_audit_change() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN RAISE EXCEPTION 'the audit trail is append-only'; END $$;
CREATE TRIGGER audit_is_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit
FOR EACH STATEMENT EXECUTE FUNCTION refuse_audit_change();
