//! What an application is asked to run. A release freezes a copy.

use std::{num::NonZeroU16, time::Duration};

use coolmesh_schema::{
    image::ImageRef,
    names::{ContainerName, EndpointId, HostId},
    primitives::{HealthCheck, ProbePath},
};
use serde::{Deserialize, Serialize};

use super::Domain;

/// Stored as JSON, so a new field needs a default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub image: ImageRef,
    pub command: Vec<String>,
    /// The first is the service's.
    pub ports: Vec<NonZeroU16>,
    pub domains: Vec<Domain>,
    pub replicas: u32,
    /// The one server that may run it.
    pub server: Option<HostId>,
    pub probe: Probe,
    pub health_deadline_secs: u32,
    pub stop_grace_secs: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub enabled: bool,
    pub path: Option<ProbePath>,
    pub port: Option<NonZeroU16>,
    pub interval_secs: u32,
    pub timeout_secs: u32,
    pub retries: u32,
}

impl Spec {
    pub fn new(image: ImageRef) -> Self {
        Self {
            image,
            command: Vec::new(),
            ports: Vec::new(),
            domains: Vec::new(),
            replicas: 1,
            server: None,
            probe: Probe {
                enabled: true,
                path: None,
                port: None,
                interval_secs: 2,
                timeout_secs: 2,
                retries: 3,
            },
            health_deadline_secs: 60,
            stop_grace_secs: 10,
        }
    }

    pub fn port(&self) -> Option<NonZeroU16> {
        self.ports.first().copied()
    }

    pub fn health_check(&self) -> Option<HealthCheck> {
        let probe = &self.probe;
        let port = probe.port.or(self.port()).filter(|_| probe.enabled)?;
        Some(HealthCheck {
            path: probe.path.clone(),
            interval_ms: probe.interval_secs * 1000,
            timeout_ms: probe.timeout_secs * 1000,
            retries: probe.retries,
            ..HealthCheck::tcp(port)
        })
    }

    pub fn health_deadline(&self) -> Duration {
        Duration::from_secs(self.health_deadline_secs.into())
    }

    /// Coolify's `ports_exposes`.
    pub fn ports_text(&self) -> String {
        self.ports.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }

    pub fn image_version(&self) -> &str {
        self.image.tag().or(self.image.digest()).unwrap_or_default()
    }
}

/// One replica of a deployment.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Placement {
    pub host: HostId,
    pub container: ContainerName,
}

impl Placement {
    pub fn endpoint(&self) -> EndpointId {
        self.container.as_str().parse().expect("every container name is an endpoint id")
    }
}
