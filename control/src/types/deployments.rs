//! Releases and deployments.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AppId, DeploymentId, ReleaseId};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Release {
    pub uuid: ReleaseId,
    pub number: i64,
    pub image: String,
    /// Absent until the image has been pulled or built.
    pub digest: Option<String>,
    pub commit: Option<String>,
    pub replicas: u32,
    pub command: Vec<String>,
    pub ports_exposes: String,
    pub fqdn: Option<String>,
    pub env_keys: Vec<String>,
    pub serving: bool,
    /// When it first took all of the traffic. Only such a release can be rolled back to.
    pub served_at: Option<String>,
    pub created_at: String,
}

/// The answer to `/deploy`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Deployments {
    pub deployments: Vec<Queued>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Queued {
    pub message: String,
    pub resource_uuid: AppId,
    /// Absent if there was nothing to do, as in stopping what does not run.
    pub deployment_uuid: Option<DeploymentId>,
}

/// An application's deployments, newest first.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DeploymentPage {
    pub count: i64,
    pub deployments: Vec<Deployment>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Deployment {
    pub id: i64,
    pub deployment_uuid: DeploymentId,
    pub application_id: String,
    pub application_uuid: AppId,
    pub application_name: String,
    pub kind: Kind,
    /// `queued`, `in_progress`, `finished`, `failed` or `cancelled-by-user`.
    pub status: String,
    pub state: State,
    /// Why it failed. It is set as soon as that is known, while `state` is still `cleanup`.
    pub error: Option<String>,
    pub release: i64,
    pub image: String,
    pub digest: Option<String>,
    pub commit: Option<String>,
    pub docker_registry_image_tag: String,
    pub pull_request_id: i64,
    pub is_api: bool,
    pub is_webhook: bool,
    pub restart_only: bool,
    pub rollback: bool,
    pub force_rebuild: bool,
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

named! {
    /// Where a deployment stands. The order of the variants is the order of the steps.
    State {
        Pending "pending",
        Building "building",
        Pulling "pulling",
        Creating "creating",
        Starting "starting",
        HealthWaiting "health_waiting",
        Cutover "cutover",
        Rollback "rollback",
        Cleanup "cleanup",
        Running "running",
        Stopped "stopped",
        Failed "failed",
        Cancelled "cancelled",
    }
}

impl State {
    pub fn is_final(self) -> bool {
        self >= Self::Running
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Running | Self::Stopped)
    }
}

named! {
    /// What a deployment was asked to do.
    Kind {
        Deploy "deploy",
        Start "start",
        Restart "restart",
        Rollback "rollback",
        Scale "scale",
        Stop "stop",
        Heal "heal",
    }
}

impl Kind {
    pub fn replaces_containers(self) -> bool {
        self != Self::Stop && !self.keeps_containers()
    }

    /// It adds to and takes from the replicas of whichever release serves.
    pub fn keeps_containers(self) -> bool {
        matches!(self, Self::Scale | Self::Heal)
    }
}

/// Where a deployment would put its replicas.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub source: String,
    pub builds: bool,
    pub strategy: String,
    pub servers: Vec<PlannedServer>,
    /// Why it would fail.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PlannedServer {
    pub name: String,
    pub region: String,
    pub replicas: usize,
    /// Why it can take no more.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub id: i64,
    pub kind: String,
    pub message: String,
    pub deployment_uuid: Option<DeploymentId>,
    pub created_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Cancelled {
    pub message: String,
    pub deployment_uuid: DeploymentId,
    pub status: String,
}
