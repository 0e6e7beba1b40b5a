use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use super::{FieldError, Validate, require, validate_arguments};
use crate::{checked_string, names::ContainerName};

checked_string!(
    /// The path and query of an HTTP probe.
    ProbePath,
    "probe path",
    "start with '/', and use at most 1,024 visible ASCII characters",
    |text| text.starts_with('/') && text.len() <= 1024 && text.bytes().all(|b| b.is_ascii_graphic())
);

/// A probe that coold schedules, of a port or by a command. Until it first passes, it runs more often.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthCheck {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<NonZeroU16>,
    /// With a path, a `GET` must answer 2xx or 3xx. Without one, a TCP connection must open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<ProbePath>,
    /// Runs in the container, with no shell, and must exit with 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(default = "HealthCheck::default_ms")]
    pub interval_ms: u32,
    #[serde(default = "HealthCheck::default_ms")]
    pub timeout_ms: u32,
    /// How many failures in a row make a healthy target unhealthy.
    #[serde(default = "HealthCheck::default_retries")]
    pub retries: u32,
}

impl HealthCheck {
    /// A TCP probe with the default timing.
    pub fn tcp(port: NonZeroU16) -> Self {
        Self {
            port: Some(port),
            path: None,
            command: Vec::new(),
            interval_ms: Self::default_ms(),
            timeout_ms: Self::default_ms(),
            retries: Self::default_retries(),
        }
    }

    fn default_ms() -> u32 {
        2000
    }

    fn default_retries() -> u32 {
        3
    }

    pub(in crate::primitives) fn validate_as(&self, field: &str) -> Result<(), FieldError> {
        require(self.port.is_some() == self.command.is_empty(), field, "give a port or a command")?;
        require(self.port.is_some() || self.path.is_none(), field, "a path needs a port")?;
        validate_arguments(&self.command, field)?;
        let is_marker = self.command.first().is_some_and(|word| ["CMD", "CMD-SHELL"].contains(&&**word));
        require(!is_marker, field, "a command starts with its program, not with CMD or CMD-SHELL")?;
        let in_range = |ms| (100..=3_600_000).contains(&ms);
        require(in_range(self.interval_ms), field, "interval_ms must be from 100 to 3,600,000")?;
        require(in_range(self.timeout_ms), field, "timeout_ms must be from 100 to 3,600,000")?;
        require(self.retries > 0, field, "retries must be at least 1")
    }
}

/// Runs a container's health check once, or else its image's. The scheduled verdict does not move.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersHealthcheckRun {
    pub id: ContainerName,
}

impl Validate for ContainersHealthcheckRun {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checked {
    pub healthy: bool,
    /// `healthy`, or `unhealthy: ` and why.
    pub output: String,
}
