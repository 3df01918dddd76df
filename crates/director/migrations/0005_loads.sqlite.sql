-- The counts of each cell's assignments. Triggers keep them, so they hold whichever director writes.
CREATE TABLE loads (
    cell TEXT PRIMARY KEY,
    assigned BIGINT NOT NULL DEFAULT 0,
    migrating BIGINT NOT NULL DEFAULT 0,
    incoming BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX loads_by_size ON loads ((assigned + incoming), cell);

CREATE TRIGGER count_cell AFTER INSERT ON cells BEGIN
    INSERT INTO loads (cell) VALUES (NEW.id);
END;
CREATE TRIGGER count_inserted AFTER INSERT ON assignments BEGIN
    UPDATE loads SET assigned = assigned + 1, migrating = migrating + (NEW.migrating_to IS NOT NULL) WHERE cell = NEW.cell;
    UPDATE loads SET incoming = incoming + 1 WHERE cell = NEW.migrating_to;
END;
CREATE TRIGGER count_deleted AFTER DELETE ON assignments BEGIN
    UPDATE loads SET assigned = assigned - 1, migrating = migrating - (OLD.migrating_to IS NOT NULL) WHERE cell = OLD.cell;
    UPDATE loads SET incoming = incoming - 1 WHERE cell = OLD.migrating_to;
END;
CREATE TRIGGER count_updated AFTER UPDATE ON assignments BEGIN
    UPDATE loads SET assigned = assigned - 1, migrating = migrating - (OLD.migrating_to IS NOT NULL) WHERE cell = OLD.cell;
    UPDATE loads SET incoming = incoming - 1 WHERE cell = OLD.migrating_to;
    UPDATE loads SET assigned = assigned + 1, migrating = migrating + (NEW.migrating_to IS NOT NULL) WHERE cell = NEW.cell;
    UPDATE loads SET incoming = incoming + 1 WHERE cell = NEW.migrating_to;
END;

INSERT INTO loads SELECT id,
    (SELECT COUNT(*) FROM assignments a WHERE a.cell = c.id),
    (SELECT COUNT(migrating_to) FROM assignments a WHERE a.cell = c.id),
    (SELECT COUNT(*) FROM assignments a WHERE a.migrating_to = c.id)
FROM cells c;
