//! The JSON of the REST API. Names follow Coolify's wherever it has the same thing; times are RFC 3339.

use std::{collections::BTreeMap, net::Ipv4Addr};

use coolmesh_schema::{
    facts::{ContainerFact, EndpointFact, Health, HostFact, Member},
    names::{ContainerName, HostId, Namespace, Region, ServiceName},
    secret::Secret,
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

pub use crate::ids::{
    AppId, ClusterId, DeploymentId, EnvironmentId, ProjectId, ReleaseId, TeamId, VariableId,
};

/// Every error, and the answer to a request that has nothing else to say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub message: String,
    /// With 422: what is wrong with each field.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub errors: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Team {
    pub id: TeamId,
    pub name: String,
    pub description: Option<String>,
    pub personal_team: bool,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Project {
    pub id: i64,
    pub uuid: ProjectId,
    pub name: String,
    pub description: Option<String>,
    pub environments: Vec<Environment>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Environment {
    pub id: i64,
    pub uuid: EnvironmentId,
    pub name: String,
    pub description: Option<String>,
    pub project_id: i64,
    pub project_uuid: ProjectId,
    pub cluster_uuid: ClusterId,
    pub namespace: Namespace,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cluster {
    pub id: i64,
    pub uuid: ClusterId,
    pub name: String,
    pub pool: Ipv4Net,
    /// The prefix length of each server's share of the pool.
    pub subnet_prefix: u8,
    pub ca_fingerprint: String,
    pub created_at: String,
}

/// What one replica of a cluster's mesh knows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClusterFacts {
    /// The host whose replica is followed. With none, the rest is what was last heard.
    pub via: Option<HostId>,
    pub members: Vec<Member>,
    pub hosts: Vec<Hosted<HostFact>>,
    pub containers: Vec<Hosted<ContainerFact>>,
    pub endpoints: Vec<Hosted<EndpointFact>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hosted<T> {
    pub host_id: HostId,
    /// When false, the fact is the last that the host published.
    pub host_alive: bool,
    #[serde(flatten)]
    pub fact: T,
}

/// The body of `POST /servers`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NewServer {
    /// By default, the host's own name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// How many seconds the join token lasts; an hour by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_uuid: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServerAdded {
    pub uuid: HostId,
    pub join_token: Secret,
    pub expires_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Server {
    pub id: i64,
    pub uuid: HostId,
    /// Its uuid, until it joins or is named.
    pub name: String,
    pub description: Option<String>,
    /// The address of its mesh listener; empty until it joins.
    pub ip: String,
    pub proxy_type: String,
    pub cluster_uuid: ClusterId,
    pub region: Region,
    pub subnet: Option<Ipv4Net>,
    pub joined: bool,
    /// It has a stream to Flux.
    pub connected: bool,
    pub mesh_state: MeshState,
    /// It has the present firewall rules and ingress configuration.
    pub configured: bool,
    /// Why they could not be applied.
    pub configuration_error: Option<String>,
    pub settings: ServerSettings,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ServerSettings {
    pub is_reachable: bool,
    /// It can be given replicas: connected, alive in the mesh, and with a container runtime.
    pub is_usable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MeshState {
    Alive,
    Down,
    Left,
    Unknown,
}

impl MeshState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alive => "alive",
            Self::Down => "down",
            Self::Left => "left",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Resource {
    pub id: i64,
    pub uuid: AppId,
    pub name: String,
    pub r#type: String,
    pub status: String,
    pub created_at: String,
    pub updated_at: String,
}

/// The body that creates, patches or applies an application. An absent field keeps its value.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ApplicationInput {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project_uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment_uuid: Option<String>,
    /// Pins every replica to this server; empty unpins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_uuid: Option<String>,
    /// A repository, or a whole reference with its tag or digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub docker_registry_image_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub docker_registry_image_tag: Option<String>,
    /// Comma-separated. The first is the service's port; empty for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports_exposes: Option<String>,
    /// Comma-separated host names or `http://` URLs; empty for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domains: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// Replaces the image's command; empty for the image's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// Sets these variables, and keeps the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, Secret>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check_enabled: Option<bool>,
    /// Makes the probe an HTTP `GET`; empty for TCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check_port: Option<String>,
    /// Seconds between probes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check_interval: Option<u32>,
    /// Seconds that one probe may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check_timeout: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check_retries: Option<u32>,
    /// Seconds that a deployment waits for its replicas to become healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_deadline: Option<u32>,
    /// Seconds between SIGTERM and SIGKILL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_grace_period: Option<u32>,
    /// Also queues a deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instant_deploy: Option<bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ApplicationSaved {
    pub uuid: AppId,
    pub created: bool,
    pub domains: Option<String>,
    /// With `instant_deploy`.
    pub deployment_uuid: Option<DeploymentId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Application {
    pub id: i64,
    pub uuid: AppId,
    pub name: String,
    pub description: Option<String>,
    /// Comma-separated URLs.
    pub fqdn: Option<String>,
    pub build_pack: String,
    pub docker_registry_image_name: String,
    /// A tag, or `sha256:…`.
    pub docker_registry_image_tag: String,
    /// The whole reference.
    pub image: String,
    pub ports_exposes: String,
    pub replicas: u32,
    pub command: Vec<String>,
    pub health_check_enabled: bool,
    pub health_check_path: Option<String>,
    pub health_check_port: Option<String>,
    pub health_check_interval: u32,
    pub health_check_timeout: u32,
    pub health_check_retries: u32,
    pub health_deadline: u32,
    pub stop_grace_period: u32,
    /// `running:healthy`, `running:unknown` (no probe), `degraded:unhealthy`, `starting:unknown`,
    /// `exited:unhealthy`, or `unknown:unknown` when no host can be heard.
    pub status: String,
    pub environment_id: i64,
    pub environment_uuid: EnvironmentId,
    pub cluster_uuid: ClusterId,
    pub server_uuid: Option<HostId>,
    pub namespace: Namespace,
    /// It answers to `<service>.<namespace>.coolify.internal`.
    pub service: ServiceName,
    /// The number of the release that serves.
    pub release: Option<i64>,
    /// The replicas of that release.
    pub replica_status: Vec<Replica>,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replica {
    pub container: ContainerName,
    pub server_uuid: HostId,
    pub server_name: String,
    pub region: Option<Region>,
    pub address: Option<Ipv4Addr>,
    /// The container's state, `missing` if its host does not have it, or `unknown` if the host is down.
    pub state: String,
    pub health: Option<Health>,
    pub restarts: u32,
    /// It is running, its probe passes and its host is alive.
    pub serving: bool,
}

/// `logs` holds every replica's lines; with several replicas, each line starts with `[<container>] `.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Logs {
    pub logs: String,
    pub replicas: Vec<ReplicaLogs>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReplicaLogs {
    pub container: ContainerName,
    pub server_name: String,
    pub logs: String,
    /// Why they could not be read.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EnvironmentVariable {
    pub id: i64,
    pub uuid: VariableId,
    pub key: String,
    /// Absent without `read:sensitive`, and always with `is_shown_once`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub real_value: Option<Secret>,
    pub is_literal: bool,
    pub is_multiline: bool,
    pub is_preview: bool,
    pub is_runtime: bool,
    pub is_buildtime: bool,
    pub is_shared: bool,
    pub is_shown_once: bool,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Release {
    pub uuid: ReleaseId,
    pub number: i64,
    pub image: String,
    /// Absent until the first host has pulled the image.
    pub digest: Option<String>,
    pub replicas: u32,
    pub command: Vec<String>,
    pub ports_exposes: String,
    pub fqdn: Option<String>,
    pub env_keys: Vec<String>,
    pub serving: bool,
    pub created_at: String,
}

/// The answer to `/deploy`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Deployments {
    pub deployments: Vec<Queued>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Queued {
    pub message: String,
    pub resource_uuid: AppId,
    pub deployment_uuid: DeploymentId,
}

/// An application's deployments, newest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeploymentPage {
    pub count: i64,
    pub deployments: Vec<Deployment>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Deployment {
    pub id: i64,
    pub deployment_uuid: DeploymentId,
    pub application_id: String,
    pub application_uuid: AppId,
    pub application_name: String,
    /// `queued`, `in_progress`, `finished` or `failed`.
    pub status: String,
    pub state: State,
    /// Why it failed. It is set as soon as that is known, while `state` is still `cleanup`.
    pub error: Option<String>,
    pub release: i64,
    pub image: String,
    pub digest: Option<String>,
    pub docker_registry_image_tag: String,
    pub pull_request_id: i64,
    pub is_api: bool,
    pub is_webhook: bool,
    pub restart_only: bool,
    /// A JSON array of [`LogEntry`], as a string. See [`Self::entries`].
    pub logs: String,
    pub created_at: String,
    pub updated_at: String,
    pub finished_at: Option<String>,
}

impl Deployment {
    pub fn entries(&self) -> serde_json::Result<Vec<LogEntry>> {
        serde_json::from_str(&self.logs)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogEntry {
    /// Counts from 1. Give the last one seen as `after`.
    pub order: i64,
    pub state: State,
    pub output: String,
    /// `stdout`, or `stderr` for a problem.
    pub r#type: String,
    pub timestamp: String,
    pub hidden: bool,
    pub batch: i64,
}

/// Where a deployment stands. The order of the variants is the order of the steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Pulling,
    Creating,
    Starting,
    HealthWaiting,
    Cutover,
    Cleanup,
    Running,
    Failed,
}

impl State {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Running | Self::Failed)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Pulling => "pulling",
            Self::Creating => "creating",
            Self::Starting => "starting",
            Self::HealthWaiting => "health_waiting",
            Self::Cutover => "cutover",
            Self::Cleanup => "cleanup",
            Self::Running => "running",
            Self::Failed => "failed",
        }
    }
}
