//! Clusters, servers and control nodes.

use std::collections::BTreeMap;

use coolmesh_schema::{
    facts::{ContainerFact, EndpointFact, HostFact, Member},
    names::{HostId, Region},
    secret::Secret,
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AppId, ClusterId, TeamId};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub id: i64,
    pub uuid: ClusterId,
    pub name: String,
    #[schema(value_type = String)]
    pub pool: Ipv4Net,
    /// The prefix length of each server's share of the pool.
    pub subnet_prefix: u8,
    pub ca_fingerprint: String,
    /// Its owner.
    pub team_id: TeamId,
    /// The other teams that may put environments in it. Each of those sees only itself here.
    pub shared_with: Vec<TeamId>,
    pub created_at: String,
}

/// What one replica of a cluster's mesh knows.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ClusterFacts {
    /// The host whose replica is followed. With none, the rest is what was last heard.
    #[schema(value_type = Option<String>)]
    pub via: Option<HostId>,
    /// How long ago that replica last answered. It does so every second.
    pub age_ms: Option<u64>,
    /// How many writes it has heard of and not yet applied.
    pub lag: u64,
    #[schema(value_type = Vec<Object>)]
    pub members: Vec<Member>,
    #[schema(value_type = Vec<Object>)]
    pub hosts: Vec<Hosted<HostFact>>,
    #[schema(value_type = Vec<Object>)]
    pub containers: Vec<Hosted<ContainerFact>>,
    #[schema(value_type = Vec<Object>)]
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

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ServerAdded {
    #[schema(value_type = String)]
    pub uuid: HostId,
    #[schema(value_type = String)]
    pub join_token: Secret,
    /// Installs the agent on a bare machine, and joins. Absent if the control plane has no package of it.
    #[schema(value_type = Option<String>)]
    pub install_command: Option<Secret>,
    pub expires_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Server {
    pub id: i64,
    #[schema(value_type = String)]
    pub uuid: HostId,
    /// Its uuid, until it joins or is named.
    pub name: String,
    pub description: Option<String>,
    /// The address of its mesh listener; empty until it joins.
    pub ip: String,
    pub proxy_type: String,
    pub cluster_uuid: ClusterId,
    #[schema(value_type = String)]
    pub region: Region,
    pub labels: BTreeMap<String, String>,
    #[schema(value_type = Option<String>)]
    pub subnet: Option<Ipv4Net>,
    pub joined: bool,
    /// Its agent's, as it last told the mesh.
    pub version: Option<String>,
    /// It has a stream to Flux.
    pub connected: bool,
    pub mesh_state: MeshState,
    pub standing: Standing,
    pub duty: Duty,
    /// It has the present firewall rules and ingress configuration.
    pub configured: bool,
    /// Why they could not be applied.
    pub configuration_error: Option<String>,
    pub settings: ServerSettings,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct ServerSettings {
    pub is_reachable: bool,
    /// It can be given replicas: connected, alive in the mesh, with a container runtime, and not cordoned.
    pub is_usable: bool,
    /// Its agent offers to build.
    pub is_builder: bool,
    /// It is given builds first, and no replicas.
    pub is_build_server: bool,
}

named! {
    MeshState {
        Alive "alive",
        Down "down",
        Left "left",
        Unknown "unknown",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Resource {
    pub id: i64,
    pub uuid: AppId,
    pub name: String,
    pub r#type: String,
    pub status: String,
    pub created_at: String,
    pub updated_at: String,
}

named! {
    /// What self-healing makes of a server. Only a lost or a degraded one's replicas are replaced.
    Standing {
        Present "present",
        Missing "missing",
        Lost "lost",
        Degraded "degraded",
        Parted "parted",
        Paused "paused",
    }
}

impl Standing {
    /// Completes "the server ...".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Present => "is alive in the mesh",
            Self::Missing => "is not heard from, and has yet to be judged",
            Self::Lost => "is lost",
            Self::Degraded => "answers the control plane, but none of its peers",
            Self::Parted => "is on the other side of a parted mesh, and still serves there",
            Self::Paused => {
                "vanished together with others, so rescheduling is paused until they return or it is drained"
            }
        }
    }

    pub fn is_given_up(self) -> bool {
        matches!(self, Self::Lost | Self::Degraded)
    }
}

named! {
    /// Whether a server takes new replicas, only keeps those that it has, or hands them to others.
    Duty {
        Open "open",
        Cordoned "cordoned",
        Draining "draining",
    }
}

/// What a server has yet to hand over.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Drain {
    pub duty: Duty,
    pub remaining: Vec<Remaining>,
    /// The volumes that are on it, which stay until they are moved.
    pub volumes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Remaining {
    pub application_uuid: AppId,
    /// Of another team's, only that it is one.
    pub application_name: String,
    /// Why it cannot move; absent if it is about to.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ControlNode {
    /// Its enrolment listener, as `host:port`.
    pub address: String,
    pub version: String,
    pub is_alive: bool,
    pub is_leader: bool,
    /// It is the one that answered.
    pub is_self: bool,
    /// The leader's.
    pub epoch: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ServerDomains {
    pub ip: String,
    pub domains: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct KeyRotated {
    pub message: String,
    /// How many were sealed anew.
    pub secrets: usize,
}
