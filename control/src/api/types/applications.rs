//! Applications, their replicas and their variables.

use std::{collections::BTreeMap, net::Ipv4Addr};

use coolmesh_schema::{
    facts::Health,
    names::{ContainerName, HostId, Namespace, Region, ServiceName},
    secret::Secret,
};
use serde::{Deserialize, Serialize};

use super::{AppId, ClusterId, DeploymentId, EnvironmentId, VariableId};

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
