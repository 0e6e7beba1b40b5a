//! The container primitives. Wherever one takes an `id`, that is a name or 12 or more characters of an id.

mod access;
mod create;
mod env;
mod exec;
mod health;
mod mounts;
mod ports;
mod tuning;

use std::collections::BTreeMap;

pub use access::*;
pub use create::*;
pub use env::*;
pub use exec::*;
pub use health::*;
pub use mounts::*;
pub use ports::*;
use serde::{Deserialize, Serialize};
pub use tuning::*;

use super::{FieldError, Validate, require};
use crate::{facts::ContainerState, names::ContainerName};

/// A plain reply holds the end of a log or of a command's output, and no more of it than this.
pub const MAX_LOG_BYTES: usize = 4 << 20;
const MAX_STOP_SECONDS: u32 = 3600;

/// Starts a container, unless it is running.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersStart {
    pub id: ContainerName,
}

/// Sends SIGTERM, and SIGKILL after the timeout, unless the container has stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersStop {
    pub id: ContainerName,
    /// 0 is Podman's default, 10 seconds.
    #[serde(default)]
    pub timeout_seconds: u32,
}

/// A stop and a start, with no other change between them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersRestart {
    pub id: ContainerName,
    /// 0 is Podman's default, 10 seconds.
    #[serde(default)]
    pub timeout_seconds: u32,
}

/// Removes a container with its endpoints. A running one needs `force`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersDelete {
    pub id: ContainerName,
    #[serde(default)]
    pub force: bool,
}

/// Gives Podman's own description of a container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersInspect {
    pub id: ContainerName,
}

/// Lists the containers that coold made, stopped ones included.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersList {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerSummary {
    pub id: String,
    pub name: ContainerName,
    pub image: String,
    pub state: ContainerState,
    pub networks: Vec<String>,
    pub labels: BTreeMap<String, String>,
}

/// Gives a container's output: all of it if the call is streamed, and otherwise its last [`MAX_LOG_BYTES`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersLogs {
    pub id: ContainerName,
    /// How many lines; 0 is all.
    #[serde(default)]
    pub tail: u32,
    #[serde(default = "yes")]
    pub stdout: bool,
    #[serde(default)]
    pub stderr: bool,
    #[serde(default)]
    pub timestamps: bool,
    /// Goes on until the container stops. The call must be streamed.
    #[serde(default)]
    pub follow: bool,
}

impl ContainersLogs {
    /// The last lines of both outputs.
    pub fn new(id: ContainerName, tail: u32) -> Self {
        Self { id, tail, stdout: true, stderr: true, timestamps: false, follow: false }
    }
}

fn yes() -> bool {
    true
}

/// Measures each container that coold made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostContainers {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ContainerUsage {
    #[serde(flatten)]
    pub container: ContainerSummary,
    /// Absent unless it is running.
    pub usage: Option<Usage>,
}

/// The totals count from the container's last start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Of one core, over a moment.
    pub cpu_percent: f64,
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
    /// Its own limit, or else the host's memory.
    pub memory_limit_bytes: u64,
    pub pids: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

impl Validate for ContainersLogs {
    fn validate(&self) -> Result<(), FieldError> {
        require(self.stdout || self.stderr, "stdout", "ask for stdout, stderr or both")
    }
}

impl Validate for ContainersStop {
    fn validate(&self) -> Result<(), FieldError> {
        validate_grace(self.timeout_seconds)
    }
}

impl Validate for ContainersRestart {
    fn validate(&self) -> Result<(), FieldError> {
        validate_grace(self.timeout_seconds)
    }
}

impl Validate for ContainersStart {}
impl Validate for ContainersDelete {}
impl Validate for ContainersInspect {}
impl Validate for ContainersList {}
impl Validate for HostContainers {}

fn validate_grace(seconds: u32) -> Result<(), FieldError> {
    require(seconds <= MAX_STOP_SECONDS, "timeout_seconds", &format!("give at most {MAX_STOP_SECONDS}"))
}

fn validate_arguments(words: &[String], field: &str) -> Result<(), FieldError> {
    require(!words.iter().any(|word| word.contains('\0')), field, "an argument cannot hold NUL")?;
    let fit = words.iter().all(|word| word.len() <= MAX_ENV_BYTES);
    require(fit, field, &format!("an argument may take {MAX_ENV_BYTES} bytes"))
}
