-- Each origin's signed entries, from its latest checkpoint on. Peers are served from here.
CREATE TABLE log (origin TEXT NOT NULL, seq INTEGER NOT NULL, entry BLOB NOT NULL, PRIMARY KEY (origin, seq));
CREATE TABLE evictions (host TEXT PRIMARY KEY NOT NULL, signature TEXT NOT NULL) WITHOUT ROWID;

-- The replicated tables. An id is `owner/key`, and a body is one register, so a record cannot tear.
CREATE TABLE hosts_rows (id TEXT PRIMARY KEY NOT NULL, body TEXT) WITHOUT ROWID;
CREATE TABLE containers_rows (id TEXT PRIMARY KEY NOT NULL, body TEXT) WITHOUT ROWID;
CREATE TABLE endpoints_rows (id TEXT PRIMARY KEY NOT NULL, body TEXT) WITHOUT ROWID;

CREATE VIEW hosts AS SELECT
    substr(id, 1, instr(id, '/') - 1) AS host_id,
    body ->> 'name' AS name,
    body ->> 'region' AS region,
    body ->> 'subnet' AS subnet,
    body ->> 'mesh_address' AS mesh_address,
    body ->> '$.wireguard.public_key' AS wireguard_key,
    body ->> '$.wireguard.endpoint' AS wireguard_endpoint,
    body ->> 'version' AS version
FROM hosts_rows;

CREATE VIEW containers AS SELECT
    substr(id, 1, instr(id, '/') - 1) AS host_id,
    body ->> 'id' AS id,
    body ->> 'name' AS name,
    body ->> 'namespace' AS namespace,
    body ->> 'address' AS address,
    body ->> 'image' AS image,
    body ->> 'state' AS state,
    body ->> 'exit_code' AS exit_code,
    coalesce(body ->> 'restarts', 0) AS restarts,
    body ->> 'health' AS health,
    body ->> 'health_detail' AS health_detail,
    coalesce(body ->> 'labels', '{}') AS labels
FROM containers_rows;

CREATE VIEW endpoints AS SELECT
    substr(id, 1, instr(id, '/') - 1) AS host_id,
    body ->> 'id' AS id,
    body ->> 'service' AS service,
    body ->> 'namespace' AS namespace,
    body ->> 'address' AS address,
    body ->> 'port' AS port,
    body ->> 'container' AS container,
    body ->> 'healthy' AS healthy,
    coalesce(body ->> 'draining', 0) AS draining,
    body ->> 'release' AS release
FROM endpoints_rows;
