CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO _sqlx_migrations VALUES (1, 'ledger', '2026-12-25 06:15:24', TRUE, X'b6e34486337145ed1deaf3a039b89779be16ee8ac448343bec1edd5f70971d6c2e957a1369416270b9c2d8fadf0ea00d', 5805421);
