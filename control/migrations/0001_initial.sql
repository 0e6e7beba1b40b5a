-- Runs unchanged on SQLite and PostgreSQL, so every column is TEXT or BIGINT. Times are Unix
-- milliseconds, `is_*` is 0 or 1, `*_json` is JSON, and `*_sealed` is encrypted under the master key.

-- One row. Every writer updates it first, which puts writers in one order on either database.
CREATE TABLE installation (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    revision BIGINT NOT NULL,
    last_id BIGINT NOT NULL,
    keys_sealed TEXT
);
INSERT INTO installation (id, revision, last_id) VALUES (1, 0, 0);

CREATE TABLE teams (
    id BIGINT PRIMARY KEY,
    name TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE api_tokens (
    id BIGINT PRIMARY KEY,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    hash TEXT NOT NULL,
    abilities_json TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE clusters (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    pool TEXT NOT NULL,
    subnet_prefix BIGINT NOT NULL,
    ca_fingerprint TEXT NOT NULL,
    ca_sealed TEXT NOT NULL,
    tls_name TEXT NOT NULL UNIQUE,
    -- Raised whenever what its hosts should run or route changes.
    revision BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (team_id, name)
);

CREATE TABLE servers (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    cluster_uuid TEXT NOT NULL REFERENCES clusters (uuid),
    name TEXT,
    description TEXT,
    region TEXT NOT NULL,
    join_hash TEXT NOT NULL UNIQUE,
    join_expires_at BIGINT NOT NULL,
    -- These three are set when it joins.
    key_fingerprint TEXT,
    subnet TEXT,
    mesh_address TEXT,
    -- A removed server's row keeps its subnet from others for as long as its certificate may claim it.
    removed_at BIGINT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (cluster_uuid, subnet)
);
CREATE INDEX servers_by_team ON servers (team_id, id);

CREATE TABLE projects (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    description TEXT
);
CREATE INDEX projects_by_team ON projects (team_id, id);

CREATE TABLE environments (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    project_uuid TEXT NOT NULL REFERENCES projects (uuid) ON DELETE CASCADE,
    cluster_uuid TEXT NOT NULL REFERENCES clusters (uuid),
    name TEXT NOT NULL,
    description TEXT,
    namespace TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (project_uuid, name),
    UNIQUE (cluster_uuid, namespace)
);

CREATE TABLE applications (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    environment_uuid TEXT NOT NULL REFERENCES environments (uuid),
    name TEXT NOT NULL,
    description TEXT,
    service TEXT NOT NULL,
    spec_json TEXT NOT NULL,
    -- The deployment whose containers take its traffic.
    serving_uuid TEXT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (environment_uuid, name),
    UNIQUE (environment_uuid, service)
);
CREATE INDEX applications_by_team ON applications (team_id, id);

-- An application holds the domains of its spec, of its serving release and of its unfinished deployments.
CREATE TABLE domains (
    name TEXT PRIMARY KEY,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE
);
CREATE INDEX domains_by_application ON domains (application_uuid);

CREATE TABLE variables (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    name TEXT NOT NULL,
    value_sealed TEXT NOT NULL,
    is_shown_once BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (application_uuid, name)
);

CREATE TABLE releases (
    uuid TEXT PRIMARY KEY,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    spec_json TEXT NOT NULL,
    env_sealed TEXT NOT NULL,
    -- Set once, by the first pull. Nothing else in a release changes.
    digest TEXT,
    created_at BIGINT NOT NULL,
    UNIQUE (application_uuid, number)
);

CREATE TABLE deployments (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    release_uuid TEXT NOT NULL REFERENCES releases (uuid) ON DELETE CASCADE,
    state TEXT NOT NULL,
    error TEXT,
    -- When the present step runs out of time; 0 while it waits for its turn.
    deadline_at BIGINT NOT NULL,
    plan_json TEXT NOT NULL,
    -- It reached cutover, so its containers may have been given traffic.
    is_exposed BIGINT NOT NULL,
    is_restart BIGINT NOT NULL,
    -- The deployment that it took the traffic from, and must remove.
    replaced_uuid TEXT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    finished_at BIGINT
);
CREATE INDEX deployments_by_application ON deployments (application_uuid, id);
CREATE INDEX deployments_by_release ON deployments (release_uuid);
CREATE INDEX deployments_by_end ON deployments (finished_at);

CREATE TABLE deployment_logs (
    deployment_uuid TEXT NOT NULL REFERENCES deployments (uuid) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    state TEXT NOT NULL,
    is_problem BIGINT NOT NULL,
    output TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (deployment_uuid, seq)
);
