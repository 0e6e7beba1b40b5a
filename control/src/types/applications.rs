//! Applications, their replicas and their variables.

use std::{net::Ipv4Addr, num::NonZeroU16};

use coolmesh_schema::{
    facts::Health,
    names::{ContainerName, HostId, Namespace, Region, ServiceName},
    primitives::RuleProtocol,
    secret::Secret,
    stream::Data,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    AppId, ClusterId, ConnectionId, DeploymentId, EnvironmentId, Plan, UploadId, VariableId, VolumeId,
};

/// Of a gzipped tar.
pub const MAX_UPLOAD_BYTES: usize = 200 << 20;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ApplicationSaved {
    pub uuid: AppId,
    pub created: bool,
    pub domains: Option<String>,
    /// With `instant_deploy`.
    pub deployment_uuid: Option<DeploymentId>,
    /// With `dry_run`, which saves nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Application {
    pub id: i64,
    pub uuid: AppId,
    pub name: String,
    pub description: Option<String>,
    /// Comma-separated URLs.
    pub fqdn: Option<String>,
    /// The image's whole reference, or what it is built from.
    pub image: String,
    pub ports_exposes: String,
    pub replicas: u32,
    pub command: Vec<String>,
    /// All else that can be saved, under the names that save it.
    #[serde(flatten)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub configuration: Map<String, Value>,
    /// Those of them that Coolify's clients look for here.
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub settings: Map<String, Value>,
    /// These two are set on a preview.
    pub parent_uuid: Option<AppId>,
    pub pull_request_id: Option<i64>,
    /// The service or the database that it is part of.
    pub service_uuid: Option<super::StackId>,
    /// `running:healthy`, `running:unknown` (no probe), `degraded:unhealthy`, `starting:unknown`,
    /// `exited:unhealthy`, `exited:completed` (a stack's job), or `unknown:unknown` when no host can be heard.
    pub status: String,
    pub environment_id: i64,
    pub environment_uuid: EnvironmentId,
    pub cluster_uuid: ClusterId,
    #[schema(value_type = Option<String>)]
    pub server_uuid: Option<HostId>,
    #[schema(value_type = String)]
    pub namespace: Namespace,
    /// It answers to `<service>.<namespace>.coolify.internal`.
    #[schema(value_type = String)]
    pub service: ServiceName,
    /// The number of the release that serves.
    pub release: Option<i64>,
    /// The replicas of that release.
    pub replica_status: Vec<Replica>,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Replica {
    #[schema(value_type = String)]
    pub container: ContainerName,
    #[schema(value_type = String)]
    pub server_uuid: HostId,
    pub server_name: String,
    #[schema(value_type = Option<String>)]
    pub region: Option<Region>,
    #[schema(value_type = Option<String>)]
    pub address: Option<Ipv4Addr>,
    /// The container's state, `missing` if its host does not have it, or `unknown` if the host is down.
    pub state: String,
    #[schema(value_type = Option<String>)]
    pub health: Option<Health>,
    pub restarts: u32,
    /// It is running, its probe passes and its host is alive.
    pub serving: bool,
}

/// `logs` holds every replica's lines; with several replicas, each line starts with `[<container>] `.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Logs {
    pub logs: String,
    pub replicas: Vec<ReplicaLogs>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ReplicaLogs {
    #[schema(value_type = String)]
    pub container: ContainerName,
    pub server_name: String,
    pub logs: String,
    /// Why they could not be read.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct EnvironmentVariable {
    pub id: i64,
    pub uuid: VariableId,
    pub key: String,
    /// Absent without `read:sensitive` and the permission `reveal_secrets`, and always with `is_shown_once`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub value: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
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

/// A line of a followed log.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    #[schema(value_type = String)]
    pub container: ContainerName,
    pub server_name: String,
    pub is_stderr: bool,
    pub timestamp: String,
    pub text: String,
}

/// The first message of an `exec`. The rest are [`coolmesh_schema::stream::Input`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Exec {
    pub command: Vec<String>,
    /// A container's or a server's name. By default, the first replica that runs.
    pub replica: Option<String>,
    pub user: Option<String>,
    pub stdin: bool,
    /// Rows and columns. It implies `stdin`.
    pub terminal: Option<(NonZeroU16, NonZeroU16)>,
}

/// What an `exec` is sent. Either of the last two ends it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecOutput {
    Stdout(Data),
    Stderr(Data),
    ExitCode(i32),
    Error(String),
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Volume {
    pub uuid: VolumeId,
    pub name: String,
    pub name_on_host: String,
    /// It has one of these two, until that is deleted.
    pub application_uuid: Option<AppId>,
    pub service_uuid: Option<super::StackId>,
    /// Of whichever it has.
    pub application_name: Option<String>,
    #[schema(value_type = String)]
    pub server_uuid: HostId,
    pub server_name: String,
    pub is_being_deleted: bool,
    pub created_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Connection {
    pub uuid: ConnectionId,
    pub target_uuid: AppId,
    pub target_name: String,
    /// The target's name in DNS.
    pub address: String,
    #[schema(value_type = String)]
    pub protocol: RuleProtocol,
    /// With none, the target's own.
    #[schema(value_type = Option<u16>)]
    pub port: Option<NonZeroU16>,
    pub created_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Uploaded {
    pub uuid: UploadId,
    pub bytes: usize,
}
