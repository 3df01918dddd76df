-- The counts of each cell's assignments. Triggers keep them, so they hold whichever director writes.
CREATE TABLE loads (
    cell TEXT PRIMARY KEY,
    assigned BIGINT NOT NULL DEFAULT 0,
    migrating BIGINT NOT NULL DEFAULT 0,
    incoming BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX loads_by_size ON loads ((assigned + incoming), cell);

CREATE FUNCTION count_cell() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO loads (cell) VALUES (NEW.id) ON CONFLICT DO NOTHING; RETURN NULL; END $$;
CREATE TRIGGER count_cell AFTER INSERT ON cells FOR EACH ROW EXECUTE FUNCTION count_cell();

-- The argument is 1 for rows that come, and -1 for rows that go.
CREATE FUNCTION count_assignments() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE sign BIGINT := TG_ARGV[0];
BEGIN
    INSERT INTO loads AS l
    SELECT cell, sign * SUM(own), sign * SUM(leaving), sign * SUM(1 - own) FROM (
        SELECT cell, 1 AS own, CAST(migrating_to IS NOT NULL AS INTEGER) AS leaving FROM changed
        UNION ALL SELECT migrating_to, 0, 0 FROM changed WHERE migrating_to IS NOT NULL
    ) AS counted GROUP BY cell
    ON CONFLICT (cell) DO UPDATE SET assigned = l.assigned + excluded.assigned,
        migrating = l.migrating + excluded.migrating, incoming = l.incoming + excluded.incoming;
    RETURN NULL;
END $$;
CREATE TRIGGER count_inserted AFTER INSERT ON assignments REFERENCING NEW TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION count_assignments('1');
CREATE TRIGGER count_deleted AFTER DELETE ON assignments REFERENCING OLD TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION count_assignments('-1');
CREATE TRIGGER count_updated_from AFTER UPDATE ON assignments REFERENCING OLD TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION count_assignments('-1');
CREATE TRIGGER count_updated_to AFTER UPDATE ON assignments REFERENCING NEW TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION count_assignments('1');

-- Moving work changes the counts of two cells. One move at a time, so that two cannot wait for each other.
CREATE FUNCTION one_move_at_a_time() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN PERFORM pg_advisory_xact_lock(hashtext('cellfence loads')); RETURN NULL; END $$;
CREATE TRIGGER one_move_at_a_time BEFORE UPDATE OR DELETE ON assignments
FOR EACH STATEMENT EXECUTE FUNCTION one_move_at_a_time();

INSERT INTO loads SELECT id,
    (SELECT COUNT(*) FROM assignments a WHERE a.cell = c.id),
    (SELECT COUNT(migrating_to) FROM assignments a WHERE a.cell = c.id),
    (SELECT COUNT(*) FROM assignments a WHERE a.migrating_to = c.id)
FROM cells c;
