-- Runs unchanged on SQLite and PostgreSQL, so every column is TEXT or BIGINT. Times are Unix
-- milliseconds, `is_*` is 0 or 1, `*_json` is JSON, and `*_sealed` is encrypted under the master key.

-- One row. Every writer updates it first, which puts writers in one order on either database.
CREATE TABLE installation (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    revision BIGINT NOT NULL,
    last_id BIGINT NOT NULL,
    -- The fence that controllers put on their commands. Each takeover raises the epoch.
    fence_scope TEXT,
    epoch BIGINT NOT NULL,
    -- The run that took it. It holds the lease for as long as its row in `control_nodes` is fresh.
    leader_run TEXT,
    -- Of the master key, once that has been rotated.
    key_fingerprint TEXT,
    keys_sealed TEXT
);
INSERT INTO installation (id, revision, last_id, epoch) VALUES (1, 0, 0, 0);

CREATE TABLE control_nodes (
    -- Its enrolment listener, as hosts and other nodes dial it.
    address TEXT PRIMARY KEY,
    flux_address TEXT NOT NULL,
    version TEXT NOT NULL,
    -- Differs for each start.
    run TEXT NOT NULL,
    -- By the database's clock.
    seen_at BIGINT NOT NULL
);

-- One row at most, named `installation`.
CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    settings_sealed TEXT NOT NULL
);

CREATE TABLE teams (
    id BIGINT PRIMARY KEY,
    name TEXT NOT NULL,
    description TEXT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);

CREATE TABLE users (
    id BIGINT PRIMARY KEY,
    email TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    -- Argon2id. Absent for somebody who signs in only through a provider.
    password_hash TEXT,
    is_administrator BIGINT NOT NULL,
    is_disabled BIGINT NOT NULL,
    -- When the address was shown to be theirs. Whoever invites can type any address.
    verified_at BIGINT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);

CREATE TABLE second_factors (
    uuid TEXT PRIMARY KEY,
    user_id BIGINT NOT NULL UNIQUE REFERENCES users (id),
    factor_sealed TEXT NOT NULL,
    -- It is asked for only once a code has shown that it works.
    confirmed_at BIGINT
);

CREATE TABLE sessions (
    uuid TEXT PRIMARY KEY,
    user_id BIGINT NOT NULL REFERENCES users (id),
    hash TEXT NOT NULL UNIQUE,
    address TEXT NOT NULL,
    user_agent TEXT NOT NULL,
    -- A provider has vouched for the user, whose second factor is still to come.
    is_pending BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    last_used_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_user ON sessions (user_id);

-- One-time secrets: to reset a user's password or, with no user, to make the first administrator.
CREATE TABLE tickets (
    hash TEXT PRIMARY KEY,
    user_id BIGINT REFERENCES users (id),
    -- Nobody was shown it, so whoever has it reads the address's mail.
    is_mailed BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE providers (
    name TEXT PRIMARY KEY,
    provider_sealed TEXT NOT NULL
);

CREATE TABLE identities (
    provider TEXT NOT NULL REFERENCES providers (name) ON DELETE CASCADE,
    subject TEXT NOT NULL,
    user_id BIGINT NOT NULL REFERENCES users (id),
    PRIMARY KEY (provider, subject),
    UNIQUE (provider, user_id)
);

CREATE TABLE members (
    team_id BIGINT NOT NULL REFERENCES teams (id),
    user_id BIGINT NOT NULL REFERENCES users (id),
    access_json TEXT NOT NULL,
    -- The provider whose groups decide it at each sign-in.
    provider TEXT,
    PRIMARY KEY (team_id, user_id)
);
CREATE INDEX members_by_user ON members (user_id);

CREATE TABLE invitations (
    uuid TEXT PRIMARY KEY,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    email TEXT NOT NULL,
    access_json TEXT NOT NULL,
    hash TEXT NOT NULL UNIQUE,
    is_mailed BIGINT NOT NULL,
    inviter_id BIGINT REFERENCES users (id),
    expires_at BIGINT NOT NULL,
    UNIQUE (team_id, email)
);

CREATE TABLE api_tokens (
    id BIGINT PRIMARY KEY,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    -- With none it is the console's, or was made with one that is.
    user_id BIGINT REFERENCES users (id),
    name TEXT NOT NULL,
    hash TEXT NOT NULL,
    abilities_json TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    last_used_at BIGINT,
    expires_at BIGINT
);

-- It refers to nothing, so that it outlives everything.
CREATE TABLE audit (
    id BIGINT PRIMARY KEY,
    -- With none, it is about the installation or an account.
    team_id BIGINT,
    actor TEXT NOT NULL,
    token_id BIGINT,
    address TEXT NOT NULL,
    action TEXT NOT NULL,
    is_denied BIGINT NOT NULL,
    resource_type TEXT NOT NULL,
    resource TEXT NOT NULL,
    resource_name TEXT NOT NULL,
    changes_json TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX audit_by_team ON audit (team_id, id);
CREATE INDEX audit_by_time ON audit (created_at);

-- Requests with an idempotency key. The row is committed with the change, and gets its answer afterwards.
CREATE TABLE replays (
    hash TEXT PRIMARY KEY,
    replay_sealed TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX replays_by_time ON replays (created_at);

CREATE TABLE channels (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    topics_json TEXT NOT NULL,
    target_sealed TEXT NOT NULL,
    last_error TEXT,
    last_sent_at BIGINT
);

CREATE TABLE outbox (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    -- With none, it is a mail to one person.
    channel_uuid TEXT REFERENCES channels (uuid) ON DELETE CASCADE,
    letter_sealed TEXT NOT NULL,
    failures BIGINT NOT NULL,
    attempt_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX outbox_by_channel ON outbox (channel_uuid, id);

-- What has been reported and still holds, so that a new leader does not report it again.
CREATE TABLE alarms (
    name TEXT PRIMARY KEY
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

-- The teams, beside its owner, that may put environments in a cluster.
CREATE TABLE cluster_shares (
    cluster_uuid TEXT NOT NULL REFERENCES clusters (uuid),
    team_id BIGINT NOT NULL REFERENCES teams (id),
    PRIMARY KEY (cluster_uuid, team_id)
);

CREATE TABLE servers (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    cluster_uuid TEXT NOT NULL REFERENCES clusters (uuid),
    name TEXT,
    description TEXT,
    region TEXT NOT NULL,
    labels_json TEXT NOT NULL,
    -- It is given builds, and no replicas.
    is_build_server BIGINT NOT NULL,
    duty TEXT NOT NULL,
    -- What the leader last found, for the other nodes to tell.
    is_configured BIGINT NOT NULL,
    configuration_error TEXT,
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

CREATE TABLE cloud_accounts (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    provider TEXT NOT NULL,
    token_sealed TEXT NOT NULL,
    UNIQUE (team_id, name)
);

-- A row lasts for as long as its provider may charge for it, which can be longer than its server does.
CREATE TABLE cloud_machines (
    -- Its server's, and its label at the provider.
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    account_uuid TEXT NOT NULL REFERENCES cloud_accounts (uuid) ON DELETE CASCADE,
    name TEXT NOT NULL,
    wish_json TEXT NOT NULL,
    phase TEXT NOT NULL,
    phase_at BIGINT NOT NULL,
    fate_json TEXT NOT NULL,
    -- The provider's ids, of the machine and of the action that makes it.
    remote_id BIGINT,
    action_id BIGINT,
    address TEXT,
    problem TEXT,
    UNIQUE (team_id, name)
);

-- A team at Stripe, and its subscription as last read from there.
CREATE TABLE customers (
    team_id BIGINT PRIMARY KEY REFERENCES teams (id),
    stripe_id TEXT NOT NULL UNIQUE,
    checkout_id TEXT,
    status TEXT,
    price TEXT,
    -- Raised by each webhook, so that a reading which began before one does not count as the answer to it.
    notices BIGINT NOT NULL,
    due_at BIGINT NOT NULL
);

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
    -- It was made for one preview or one stack, and is in no list.
    is_hidden BIGINT NOT NULL,
    is_protected BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (project_uuid, name),
    UNIQUE (cluster_uuid, namespace)
);

-- A compose stack or, with an engine, a database. Its services are applications in an environment of its own.
CREATE TABLE stacks (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    environment_uuid TEXT NOT NULL REFERENCES environments (uuid),
    own_environment_uuid TEXT NOT NULL REFERENCES environments (uuid),
    name TEXT NOT NULL,
    description TEXT,
    engine TEXT,
    server_uuid TEXT,
    source_sealed TEXT NOT NULL,
    -- The number of the revision that was last deployed.
    revision BIGINT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (environment_uuid, name)
);

-- A stack's files and services as they were deployed, with the release of each service.
CREATE TABLE revisions (
    uuid TEXT PRIMARY KEY,
    stack_uuid TEXT NOT NULL REFERENCES stacks (uuid) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    -- Where a rollback from it leads.
    previous BIGINT,
    content_sealed TEXT NOT NULL,
    releases_json TEXT NOT NULL,
    is_spoilt BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    UNIQUE (stack_uuid, number)
);

CREATE TABLE templates (
    uuid TEXT PRIMARY KEY,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    description TEXT NOT NULL,
    text_sealed TEXT NOT NULL,
    UNIQUE (team_id, name)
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
    settings_json TEXT NOT NULL,
    secrets_sealed TEXT NOT NULL,
    -- On a preview: the application, and the pull request, that it is of.
    parent_uuid TEXT REFERENCES applications (uuid),
    pull_request BIGINT,
    stack_uuid TEXT REFERENCES stacks (uuid),
    -- The deployment whose containers take its traffic.
    serving_uuid TEXT,
    -- The release that serves, or that served until the application was stopped.
    release_uuid TEXT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (environment_uuid, name),
    UNIQUE (environment_uuid, service)
);
CREATE INDEX applications_by_team ON applications (team_id, id);
CREATE INDEX applications_by_stack ON applications (stack_uuid);
CREATE UNIQUE INDEX previews ON applications (parent_uuid, pull_request);

-- An application holds the routes of its spec, of its serving release and of its unfinished deployments.
-- All the routes of one name are one team's.
CREATE TABLE domains (
    name TEXT NOT NULL,
    prefix TEXT NOT NULL,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    is_https BIGINT NOT NULL,
    PRIMARY KEY (name, prefix)
);
CREATE INDEX domains_by_application ON domains (application_uuid);

-- `scope` names the owner. Its id is also in one of the five columns that follow, so that the row goes with it.
CREATE TABLE variables (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    scope TEXT NOT NULL,
    team_id BIGINT REFERENCES teams (id) ON DELETE CASCADE,
    project_uuid TEXT REFERENCES projects (uuid) ON DELETE CASCADE,
    environment_uuid TEXT REFERENCES environments (uuid) ON DELETE CASCADE,
    application_uuid TEXT REFERENCES applications (uuid) ON DELETE CASCADE,
    stack_uuid TEXT REFERENCES stacks (uuid) ON DELETE CASCADE,
    name TEXT NOT NULL,
    value_sealed TEXT NOT NULL,
    is_literal BIGINT NOT NULL,
    is_runtime BIGINT NOT NULL,
    is_buildtime BIGINT NOT NULL,
    is_shown_once BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (scope, name)
);
CREATE INDEX variables_by_application ON variables (application_uuid);

CREATE TABLE registries (
    uuid TEXT PRIMARY KEY,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    host TEXT NOT NULL,
    username TEXT NOT NULL,
    password_sealed TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (team_id, host)
);

-- One server's copy of a volume of an application or of a stack. It outlives its owner.
CREATE TABLE volumes (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    application_uuid TEXT REFERENCES applications (uuid) ON DELETE SET NULL,
    stack_uuid TEXT REFERENCES stacks (uuid) ON DELETE SET NULL,
    server_uuid TEXT NOT NULL REFERENCES servers (uuid),
    name TEXT NOT NULL,
    name_on_host TEXT NOT NULL,
    -- Its deletion was asked for. The row goes once the server has done it.
    is_doomed BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX volumes_by_application ON volumes (application_uuid);
CREATE INDEX volumes_by_stack ON volumes (stack_uuid);

CREATE TABLE connections (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    source_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    target_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    protocol TEXT NOT NULL,
    -- With none, the target's own port.
    port BIGINT,
    -- On a link to a database: the variable that was given its URL.
    variable TEXT,
    created_at BIGINT NOT NULL
);
CREATE INDEX connections_by_source ON connections (source_uuid);
CREATE INDEX connections_by_target ON connections (target_uuid);

CREATE TABLE releases (
    uuid TEXT PRIMARY KEY,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    spec_json TEXT NOT NULL,
    env_sealed TEXT NOT NULL,
    image TEXT NOT NULL,
    -- Set once, by the first pull or by the build. Nothing else that a release runs with changes.
    digest TEXT,
    -- These come from its build.
    commit_id TEXT,
    architecture TEXT,
    builder_uuid TEXT,
    -- Set once, when it first takes all of the traffic. A rollback from it leads to `previous_uuid`.
    served_at BIGINT,
    previous_uuid TEXT,
    created_at BIGINT NOT NULL,
    UNIQUE (application_uuid, number)
);

CREATE TABLE deployments (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    release_uuid TEXT NOT NULL REFERENCES releases (uuid) ON DELETE CASCADE,
    kind TEXT NOT NULL,
    is_webhook BIGINT NOT NULL,
    -- Its build uses no cache.
    is_forced BIGINT NOT NULL,
    -- The release's, but with this deployment's number of replicas.
    spec_json TEXT NOT NULL,
    -- What its endpoints carry. It rises with every deployment that replaces the containers.
    generation BIGINT NOT NULL,
    state TEXT NOT NULL,
    -- The batch of replicas that the state is about, from 0.
    batch BIGINT NOT NULL,
    error TEXT,
    is_cancelled BIGINT NOT NULL,
    -- When the present step runs out of time; 0 while it waits for its turn.
    deadline_at BIGINT NOT NULL,
    plan_json TEXT NOT NULL,
    -- It reached cutover, so its containers may have been given traffic.
    is_exposed BIGINT NOT NULL,
    -- The deployment that it took the traffic from, and must remove.
    replaced_uuid TEXT,
    -- Of the request that queued it, if that was traced.
    traceparent TEXT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    finished_at BIGINT
);
CREATE INDEX deployments_by_application ON deployments (application_uuid, id);
CREATE INDEX deployments_by_release ON deployments (release_uuid);
CREATE INDEX deployments_by_end ON deployments (finished_at);

-- A deployment's turn comes only when those that it awaits have ended.
CREATE TABLE deployment_waits (
    deployment_uuid TEXT NOT NULL REFERENCES deployments (uuid) ON DELETE CASCADE,
    awaited_uuid TEXT NOT NULL REFERENCES deployments (uuid) ON DELETE CASCADE,
    -- It fails if that one does.
    is_required BIGINT NOT NULL,
    PRIMARY KEY (deployment_uuid, awaited_uuid)
);
CREATE INDEX deployment_waits_by_awaited ON deployment_waits (awaited_uuid);

CREATE TABLE deployment_logs (
    deployment_uuid TEXT NOT NULL REFERENCES deployments (uuid) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    state TEXT NOT NULL,
    is_problem BIGINT NOT NULL,
    output TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (deployment_uuid, seq)
);

-- When a deployment entered each state after its first.
CREATE TABLE deployment_steps (
    deployment_uuid TEXT NOT NULL REFERENCES deployments (uuid) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    state TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (deployment_uuid, seq)
);

CREATE TABLE events (
    id BIGINT PRIMARY KEY,
    -- The uuid of an application, environment, project, server or cluster.
    resource TEXT NOT NULL,
    deployment_uuid TEXT,
    kind TEXT NOT NULL,
    message TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX events_by_resource ON events (resource, id);
CREATE INDEX events_by_time ON events (created_at);

-- Every image that was pulled for a release, even of an application that is gone. Only these are collected.
CREATE TABLE pulled_images (
    cluster_uuid TEXT NOT NULL REFERENCES clusters (uuid),
    image TEXT NOT NULL,
    PRIMARY KEY (cluster_uuid, image)
);

CREATE TABLE private_keys (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    description TEXT,
    public_key TEXT,
    key_sealed TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);

-- A gzipped tar. It is here and not in a file, so that whichever node runs the controllers has it.
CREATE TABLE uploads (
    uuid TEXT PRIMARY KEY,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    application_uuid TEXT REFERENCES applications (uuid) ON DELETE CASCADE,
    -- Its application has another source by now.
    is_replaced BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE upload_chunks (
    uuid TEXT PRIMARY KEY,
    upload_uuid TEXT NOT NULL REFERENCES uploads (uuid) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    bytes_sealed TEXT NOT NULL,
    UNIQUE (upload_uuid, seq)
);

CREATE TABLE certificates (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    coverage_json TEXT NOT NULL,
    bundle_sealed TEXT NOT NULL
);

CREATE TABLE acme_accounts (
    directory TEXT PRIMARY KEY,
    credentials_sealed TEXT NOT NULL
);

-- The certificate that a domain is waiting for. Each part is stored before the authority is told of it.
CREATE TABLE acme_orders (
    domain TEXT PRIMARY KEY,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    url TEXT,
    request_key_sealed TEXT NOT NULL,
    token TEXT,
    answer TEXT,
    error TEXT,
    failures BIGINT NOT NULL,
    attempt_at BIGINT NOT NULL
);

CREATE TABLE deliveries (
    id BIGINT PRIMARY KEY,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    forge TEXT NOT NULL,
    event TEXT NOT NULL,
    -- Of the body, which is all that a signature covers.
    digest TEXT NOT NULL,
    outcome TEXT NOT NULL,
    message TEXT NOT NULL,
    deployment_uuid TEXT,
    created_at BIGINT NOT NULL
);
CREATE INDEX deliveries_by_application ON deliveries (application_uuid, id);

CREATE TABLE schedules (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    task_json TEXT NOT NULL,
    -- Absent while it is disabled.
    next_at BIGINT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);
CREATE INDEX schedules_by_application ON schedules (application_uuid);
CREATE INDEX schedules_by_time ON schedules (next_at);

CREATE TABLE runs (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    schedule_uuid TEXT NOT NULL REFERENCES schedules (uuid) ON DELETE CASCADE,
    -- The deployment whose release it runs in, its container, and the task as it was; null if it was skipped.
    job_json TEXT NOT NULL,
    status TEXT NOT NULL,
    message TEXT NOT NULL,
    exit_code BIGINT,
    created_at BIGINT NOT NULL,
    -- Set once its container is gone, and no sooner, since the next run must not overlap it.
    finished_at BIGINT
);
CREATE INDEX runs_by_schedule ON runs (schedule_uuid, id);
CREATE INDEX runs_by_end ON runs (finished_at);

-- Where backups go. The sealed part also has the key that they are encrypted to.
CREATE TABLE storages (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    access_sealed TEXT NOT NULL,
    UNIQUE (team_id, name)
);

CREATE TABLE backup_schedules (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    application_uuid TEXT NOT NULL REFERENCES applications (uuid) ON DELETE CASCADE,
    storage_uuid TEXT NOT NULL REFERENCES storages (uuid),
    policy_json TEXT NOT NULL,
    -- Absent while it is disabled.
    next_at BIGINT,
    -- The first of its times that no verified backup has yet made good.
    owed_at BIGINT,
    created_at BIGINT NOT NULL
);
CREATE INDEX backup_schedules_by_application ON backup_schedules (application_uuid);

-- It outlives its schedule and its application.
CREATE TABLE backups (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    schedule_uuid TEXT REFERENCES backup_schedules (uuid) ON DELETE SET NULL,
    application_uuid TEXT REFERENCES applications (uuid) ON DELETE SET NULL,
    application_name TEXT NOT NULL,
    image TEXT,
    -- The environment that decides who may have it.
    home_uuid TEXT REFERENCES environments (uuid) ON DELETE SET NULL,
    storage_uuid TEXT NOT NULL REFERENCES storages (uuid),
    policy_json TEXT NOT NULL,
    object TEXT NOT NULL,
    status TEXT NOT NULL,
    message TEXT NOT NULL,
    -- Null until the stored copy has been verified.
    stored_json TEXT NOT NULL,
    -- It is to be deleted. The row goes once the storage has done it.
    is_doomed BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    finished_at BIGINT
);
CREATE INDEX backups_by_team ON backups (team_id, id);
CREATE INDEX backups_by_schedule ON backups (schedule_uuid, id);
CREATE INDEX backups_by_end ON backups (finished_at);

-- A restore, or a move of volumes.
CREATE TABLE transfers (
    uuid TEXT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    team_id BIGINT NOT NULL REFERENCES teams (id),
    -- The uuid of the stack, or else of the application, whose data it changes.
    owner TEXT NOT NULL,
    home_uuid TEXT REFERENCES environments (uuid) ON DELETE SET NULL,
    backup_uuid TEXT REFERENCES backups (uuid) ON DELETE SET NULL,
    work_json TEXT NOT NULL,
    -- Its owner's deployments wait for it.
    is_exclusive BIGINT NOT NULL,
    status TEXT NOT NULL,
    message TEXT NOT NULL,
    deadline_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    finished_at BIGINT
);
CREATE INDEX transfers_by_end ON transfers (finished_at);
