-- How long after heartbeat_at the permit lasts. Null in a row that an earlier director wrote: the staleness window.
ALTER TABLE cells ADD COLUMN permit_ms BIGINT;
-- Counts the permits. An agent sends it back, so that a restored database is noticed.
ALTER TABLE cells ADD COLUMN serial BIGINT NOT NULL DEFAULT 0;
-- Where the last caller is, if Google's token said so.
ALTER TABLE cells ADD COLUMN contact_machine TEXT;
ALTER TABLE cells ADD COLUMN closed_at BIGINT;
ALTER TABLE cells ADD COLUMN reopened_at BIGINT;
-- Why the broker last found the fence broken.
ALTER TABLE cells ADD COLUMN broken TEXT;
UPDATE cells SET closed_at = (SELECT MAX(created_at) FROM fences f WHERE f.cell = cells.id) WHERE closed IS NOT NULL;

-- 1 once it has had the permit.
ALTER TABLE incarnations ADD COLUMN held BIGINT NOT NULL DEFAULT 1;
ALTER TABLE assignments ADD COLUMN epoch BIGINT NOT NULL DEFAULT 0;

-- The machines that have called since the last reopen, but for the last caller, which is in cells.
CREATE TABLE machines (
    cell TEXT NOT NULL REFERENCES cells (id),
    instance_id TEXT NOT NULL,
    link TEXT,
    called_at BIGINT NOT NULL,
    PRIMARY KEY (cell, instance_id)
);

-- One row.
CREATE TABLE generation (generation BIGINT NOT NULL, restored_at BIGINT, work_resumes_at BIGINT NOT NULL);
INSERT INTO generation VALUES (0, NULL, 0);

-- One row: when a call last showed that the director could hear.
CREATE TABLE listening (heard_at BIGINT);
INSERT INTO listening SELECT MAX(contact_at) FROM cells;
CREATE TABLE outages (began BIGINT PRIMARY KEY, ended BIGINT NOT NULL);
