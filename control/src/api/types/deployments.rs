//! Releases and deployments.

use serde::{Deserialize, Serialize};

use super::{AppId, DeploymentId, ReleaseId};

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
