-- A director's database at schema version 1, from the sandbox: cell-2 is fenced and cell-1 is prepared.

CREATE TABLE cells (
    id TEXT PRIMARY KEY,
    admitting BIGINT NOT NULL DEFAULT 0,
    fencing BIGINT NOT NULL DEFAULT 0,
    closed TEXT CHECK (closed IN ('fenced', 'unproven')),
    attempt_id TEXT,
    incarnation TEXT NOT NULL,
    instance_id TEXT NOT NULL,
    origin TEXT NOT NULL,
    leases BIGINT,
    connections BIGINT,
    capacity BIGINT,
    own_assignments BIGINT,
    heartbeat_at BIGINT NOT NULL,
    contact_incarnation TEXT NOT NULL,
    contact_instance_id TEXT NOT NULL,
    contact_at BIGINT NOT NULL
);
INSERT INTO cells VALUES ('cell-1', 0, 0, NULL, '5e7e3d0178ef7f362fec7e0908804b9b', '32f67e4ecfc84858baf548d2496d8e4a', '3041133712284757491', 'https://cell-1.relay.example.com', 0, 0, 100, NULL, 1798179353295, '32f67e4ecfc84858baf548d2496d8e4a', '3041133712284757491', 1798179353295);
INSERT INTO cells VALUES ('cell-2', 0, 0, 'fenced', '8ba7d2a4aba0a23b3d8f373161e3ca58', 'be125126624448a183a897db24d2b50b', '7007570178351009446', 'https://cell-2.relay.example.com', 4, 4, 100, NULL, 1798179331611, 'be125126624448a183a897db24d2b50b', '7007570178351009446', 1798179331611);
INSERT INTO cells VALUES ('cell-3', 1, 0, NULL, NULL, '367518c88f094c38a31904d4a3162b67', '4631358009146060393', 'https://cell-3.relay.example.com', 4, 4, 100, NULL, 1798179353025, '367518c88f094c38a31904d4a3162b67', '4631358009146060393', 1798179353025);
CREATE TABLE incarnations (
    cell TEXT NOT NULL REFERENCES cells (id),
    incarnation TEXT NOT NULL,
    refused BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (cell, incarnation)
);
INSERT INTO incarnations VALUES ('cell-1', '32f67e4ecfc84858baf548d2496d8e4a', 0);
INSERT INTO incarnations VALUES ('cell-2', 'be125126624448a183a897db24d2b50b', 0);
INSERT INTO incarnations VALUES ('cell-3', '367518c88f094c38a31904d4a3162b67', 0);
CREATE TABLE assignments (
    work_key TEXT PRIMARY KEY,
    cell TEXT NOT NULL,
    migrating_to TEXT
);
INSERT INTO assignments VALUES ('cell-1-tenant-1', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-1-tenant-2', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-1-tenant-3', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-1-tenant-4', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-2-tenant-1', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-2-tenant-2', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-2-tenant-3', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-2-tenant-4', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-3-tenant-1', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-3-tenant-2', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-3-tenant-3', 'cell-3', NULL);
INSERT INTO assignments VALUES ('cell-3-tenant-4', 'cell-3', NULL);
CREATE INDEX assignments_by_cell ON assignments (cell, migrating_to);
CREATE INDEX assignments_by_target ON assignments (migrating_to) WHERE migrating_to IS NOT NULL;
CREATE TABLE attempts (
    id TEXT PRIMARY KEY,
    cell TEXT NOT NULL REFERENCES cells (id),
    status TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    ended_at BIGINT,
    format BIGINT NOT NULL,
    record TEXT NOT NULL
);
INSERT INTO attempts VALUES ('8ba7d2a4aba0a23b3d8f373161e3ca58', 'cell-2', 'completed', 1798182938428, 1798179344419, 1, '{"binding":{"cell":"cell-2","confirmed":{"live":1,"state":1},"environment":"production","fence_commit":"24fc9bd72781bac7da038609a29b77ba97fbbf0f","group":{"id":"8023532808578136493","link":"projects/cellfence-sandbox/zones/us-central1-b/instanceGroupManagers/relay-cell-2","template":"projects/cellfence-sandbox/global/instanceTemplates/relay-cell-2-20261225061530295000000001"},"incarnation":"be125126624448a183a897db24d2b50b","machines":["projects/cellfence-sandbox/zones/us-central1-b/instances/7007570178351009446"],"plan_digest":"355cc64a88e055ea994170f98af75fdeff60487b4fb87016168cbe56370d59fb","requested_by":"sandbox-author","role":{"failed-target":{"replacement":"cell-3"}},"route":{"backend":"projects/cellfence-sandbox/global/backendServices/relay-cell-2","instance_group":"projects/cellfence-sandbox/zones/us-central1-b/instanceGroups/relay-cell-2","origin":"https://cell-2.relay.example.com","url_map":"projects/cellfence-sandbox/global/urlMaps/relay-cells"},"state":{"lineage":"1236e791-f4d4-7fc0-b1dc-f2ecdfa41c17","serial":2}},"continues":[],"created_at":"2026-12-25T06:15:38.428Z","earlier_resizes":[],"ended_at":"2026-12-25T06:15:44.419Z","expires_at":"2026-12-25T07:15:38.428Z","failure":null,"id":"8ba7d2a4aba0a23b3d8f373161e3ca58","resize":{"id":"3cf928c0-bfa0-49de-9b8a-468f6e760f09","operation":"operation-1798179342467-c2977074072d4","stage":"done"},"revision":5,"started_at":"2026-12-25T06:15:39.9Z","status":"completed"}');
INSERT INTO attempts VALUES ('5e7e3d0178ef7f362fec7e0908804b9b', 'cell-1', 'pending', 1798182953068, NULL, 1, '{"binding":{"cell":"cell-1","confirmed":{"live":1,"state":1},"environment":"production","fence_commit":"24fc9bd72781bac7da038609a29b77ba97fbbf0f","group":{"id":"9010362160679067324","link":"projects/cellfence-sandbox/zones/us-central1-a/instanceGroupManagers/relay-cell-1","template":"projects/cellfence-sandbox/global/instanceTemplates/relay-cell-1-20261225061530337300000002"},"incarnation":"32f67e4ecfc84858baf548d2496d8e4a","machines":["projects/cellfence-sandbox/zones/us-central1-a/instances/3041133712284757491"],"plan_digest":"58105741dabd496db6052760b4950dde8cc96bfd18319a890f5ecaac8f3e5ded","requested_by":"sandbox-author","role":"source","route":{"backend":"projects/cellfence-sandbox/global/backendServices/relay-cell-1","instance_group":"projects/cellfence-sandbox/zones/us-central1-a/instanceGroups/relay-cell-1","origin":"https://cell-1.relay.example.com","url_map":"projects/cellfence-sandbox/global/urlMaps/relay-cells"},"state":{"lineage":"1236e791-f4d4-7fc0-b1dc-f2ecdfa41c17","serial":3}},"continues":[],"created_at":"2026-12-25T06:15:53.068Z","earlier_resizes":[],"ended_at":null,"expires_at":"2026-12-25T07:15:53.068Z","failure":null,"id":"5e7e3d0178ef7f362fec7e0908804b9b","resize":{"id":"7500861a-532d-42fe-a9b0-f68fbe1fc888","stage":"unsent"},"revision":0,"started_at":null,"status":"pending"}');
CREATE UNIQUE INDEX one_open_attempt ON attempts (cell) WHERE status IN ('pending', 'started');
CREATE INDEX attempts_by_end ON attempts (ended_at);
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
INSERT INTO fences VALUES ('cell-2', 'fenced', 'be125126624448a183a897db24d2b50b', 1798179344419, NULL, NULL, 1, '{"attempt":{"binding":{"cell":"cell-2","confirmed":{"live":1,"state":1},"environment":"production","fence_commit":"24fc9bd72781bac7da038609a29b77ba97fbbf0f","group":{"id":"8023532808578136493","link":"projects/cellfence-sandbox/zones/us-central1-b/instanceGroupManagers/relay-cell-2","template":"projects/cellfence-sandbox/global/instanceTemplates/relay-cell-2-20261225061530295000000001"},"incarnation":"be125126624448a183a897db24d2b50b","machines":["projects/cellfence-sandbox/zones/us-central1-b/instances/7007570178351009446"],"plan_digest":"355cc64a88e055ea994170f98af75fdeff60487b4fb87016168cbe56370d59fb","requested_by":"sandbox-author","role":{"failed-target":{"replacement":"cell-3"}},"route":{"backend":"projects/cellfence-sandbox/global/backendServices/relay-cell-2","instance_group":"projects/cellfence-sandbox/zones/us-central1-b/instanceGroups/relay-cell-2","origin":"https://cell-2.relay.example.com","url_map":"projects/cellfence-sandbox/global/urlMaps/relay-cells"},"state":{"lineage":"1236e791-f4d4-7fc0-b1dc-f2ecdfa41c17","serial":2}},"continues":[],"created_at":"2026-12-25T06:15:38.428Z","earlier_resizes":[],"ended_at":"2026-12-25T06:15:44.419Z","expires_at":"2026-12-25T07:15:38.428Z","failure":null,"id":"8ba7d2a4aba0a23b3d8f373161e3ca58","resize":{"id":"3cf928c0-bfa0-49de-9b8a-468f6e760f09","operation":"operation-1798179342467-c2977074072d4","stage":"done"},"revision":5,"started_at":"2026-12-25T06:15:39.9Z","status":"completed"},"attestation":{"cell":"cell-2","checks":[{"expected":"relay-cell-2 (id 8023532808578136493)","name":"group","observed":"relay-cell-2 (id 8023532808578136493)","reason":"group-recreated","status":"passed"},{"expected":"relay-cell-2-20261225061530295000000001","name":"instance template","observed":"relay-cell-2-20261225061530295000000001","reason":"template-changed","status":"passed"},{"expected":"none","name":"resizes in flight","observed":"none","reason":"resize-running","status":"passed"},{"expected":"0","name":"live target size","observed":"0","reason":"group-not-empty","status":"passed"},{"expected":"0","name":"target size in Terraform state","observed":"0","reason":"state-not-zero","status":"passed"},{"expected":"1236e791-f4d4-7fc0-b1dc-f2ecdfa41c17","name":"state lineage","observed":"1236e791-f4d4-7fc0-b1dc-f2ecdfa41c17","reason":"plan-stale","status":"passed"},{"expected":"none","name":"managed instances","observed":"none","reason":"group-not-empty","status":"passed"},{"expected":"0","name":"stopped machines","observed":"0","reason":"group-not-empty","status":"passed"},{"expected":"0","name":"suspended machines","observed":"0","reason":"group-not-empty","status":"passed"},{"expected":"stable","name":"group status","observed":"stable","reason":"group-not-empty","status":"passed"},{"expected":"none","name":"autoscaler","observed":"none","reason":"autoscaler-attached","status":"passed"},{"expected":"none","name":"machines that ran the cell","observed":"none","reason":"machine-alive","status":"passed"},{"expected":"cell-2.relay.example.com → relay-cells → relay-cell-2 → relay-cell-2","name":"route","observed":"cell-2.relay.example.com → relay-cells → relay-cell-2 → relay-cell-2","reason":"route-changed","status":"passed"},{"expected":"off","name":"admission","observed":"off","reason":"admission-on","status":"passed"},{"expected":"silent for 3 s","name":"last heartbeat","observed":"12 s ago, from machine 7007570178351009446","reason":"heartbeat-fresh","status":"passed"},{"expected":"be125126624448a183a897db24d2b50b","name":"incarnation","observed":"be125126624448a183a897db24d2b50b","reason":"incarnation-changed","status":"passed"},{"expected":"before 2026-12-25T07:15:38Z","name":"attempt''s expiry","observed":"2026-12-25T06:15:44Z","reason":"attempt-expired","status":"passed"}],"environment":"production","fence_commit":"24fc9bd72781bac7da038609a29b77ba97fbbf0f","group":{"id":"8023532808578136493","link":"projects/cellfence-sandbox/zones/us-central1-b/instanceGroupManagers/relay-cell-2","template":"projects/cellfence-sandbox/global/instanceTemplates/relay-cell-2-20261225061530295000000001"},"incarnation":"be125126624448a183a897db24d2b50b","machines_gone":["projects/cellfence-sandbox/zones/us-central1-b/instances/7007570178351009446"],"observed_at":"2026-12-25T06:15:44.347Z","operation":"operation-1798179342467-c2977074072d4","plan_digest":"355cc64a88e055ea994170f98af75fdeff60487b4fb87016168cbe56370d59fb"}}');
CREATE INDEX fences_by_cell ON fences (cell);
CREATE TABLE release_votes (
    cell TEXT NOT NULL REFERENCES cells (id),
    operator TEXT NOT NULL,
    reason TEXT NOT NULL,
    voted_at BIGINT NOT NULL,
    PRIMARY KEY (cell, operator)
);
