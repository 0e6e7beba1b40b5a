use std::{collections::BTreeMap, net::SocketAddr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::Validate;
use crate::{
    names::{ContainerName, FenceScope, HostId, Region},
    secret::Secret,
};

/// Describes the host. With a fence, it is also how a new controller announces itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostInfo {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostDescription {
    pub id: HostId,
    pub name: String,
    pub region: Region,
    pub subnet: Ipv4Net,
    pub mesh_address: SocketAddr,
    /// coold's.
    pub version: String,
    /// Absent on a host that runs no containers, and while Podman does not answer.
    pub podman_version: Option<String>,
    pub hostname: String,
    pub os: String,
    pub kernel: String,
    /// As images name it: `amd64`, `arm64`.
    pub architecture: String,
    pub cpus: u32,
    pub memory_bytes: u64,
    /// The host's clock, so that a caller can measure skew.
    pub unix_time_ms: u64,
    /// The highest epoch of each scope.
    pub fences: BTreeMap<FenceScope, u64>,
    /// The Fluxes that its enrolment names.
    #[serde(default)]
    pub flux: Vec<String>,
}

/// Measures the whole host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostStats {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostUsage {
    pub uptime_seconds: u64,
    /// Of all cores together, from 0 to 100, over a moment.
    pub cpu_percent: f32,
    /// Over 1, 5 and 15 minutes.
    pub load: [f64; 3],
    pub memory_bytes: u64,
    pub memory_available_bytes: u64,
    pub swap_bytes: u64,
    pub swap_free_bytes: u64,
    /// The file system that holds images and volumes; without Podman, the one that holds coold's data.
    pub disk_bytes: u64,
    pub disk_available_bytes: u64,
}

/// What the host and its containers have used in the last hour. It begins anew when coold starts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostHistory {
    /// Chooses the containers that have all of these labels. With none, only the host is given.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub step_seconds: u64,
    /// Oldest first.
    pub host: Vec<Sample>,
    /// By name. Those that have gone are among them, until their last sample is an hour old.
    pub containers: BTreeMap<ContainerName, Vec<Sample>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// In Unix seconds, and a multiple of the step, so that hosts' samples can be added up.
    pub at: u64,
    /// Thousandths of a core, on average since the sample before.
    pub cpu_millis: u32,
    pub memory_bytes: u64,
    /// In use. 0 for a container.
    pub disk_bytes: u64,
}

/// Replaces the token that the host shows to Flux. It must be for the same host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostJwtSet {
    pub jwt: Secret,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub applied: bool,
}

/// Has the host ask its control plane for a new enrolment now, and so learn of its present nodes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRenew {}

/// The most lines that `coold.logs` gives.
pub const MAX_AGENT_LOG_LINES: usize = 1000;

/// Gives the end of the agent's own log, since it started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CooldLogs {
    /// How many lines, held to 1 to [`MAX_AGENT_LOG_LINES`].
    #[serde(default = "default_tail")]
    pub tail: u32,
    /// Goes on with new lines. The call must be streamed.
    #[serde(default)]
    pub follow: bool,
}

fn default_tail() -> u32 {
    200
}

impl Validate for HostInfo {}
impl Validate for HostStats {}
impl Validate for HostHistory {}
impl Validate for HostJwtSet {}
impl Validate for CooldLogs {}
impl Validate for HostRenew {}
