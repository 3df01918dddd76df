-- Signed evidence. Never pruned, so it outlives its attempt's row.
CREATE TABLE evidence (
    attempt TEXT PRIMARY KEY,
    cell TEXT NOT NULL,
    signed_at BIGINT NOT NULL,
    format BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX attempts_by_cell ON attempts (cell);
