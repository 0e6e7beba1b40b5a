//! What acts with nobody at the keyboard: webhooks and schedules.

use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DeploymentId, RunId, ScheduleId};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    /// From the root of the API's address.
    pub path: String,
    /// The same at the public URL, if there is one.
    pub url: Option<String>,
    #[schema(value_type = String)]
    pub secret: Secret,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub id: i64,
    pub forge: String,
    pub event: String,
    pub outcome: Outcome,
    pub message: String,
    pub deployment_uuid: Option<DeploymentId>,
    pub created_at: String,
}

named! {
    /// What came of a delivery. One that is rejected had a bad signature.
    Outcome {
        Accepted "accepted",
        Ignored "ignored",
        Duplicate "duplicate",
        Rejected "rejected",
        Failed "failed",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ScheduledTask {
    pub id: i64,
    pub uuid: ScheduleId,
    pub name: String,
    pub command: String,
    pub frequency: String,
    pub timezone: String,
    /// Seconds.
    pub timeout: u32,
    pub enabled: bool,
    pub next_run_at: Option<String>,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Execution {
    pub uuid: RunId,
    pub status: RunStatus,
    /// The end of its output, or why it did not run.
    pub message: String,
    pub exit_code: Option<i64>,
    /// Seconds.
    pub duration: Option<f64>,
    pub created_at: String,
    pub started_at: String,
    pub finished_at: Option<String>,
}

named! {
    RunStatus {
        Running "running",
        Success "success",
        Failed "failed",
        Skipped "skipped",
    }
}
