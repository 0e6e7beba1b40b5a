//! The audit log, notifications, and the installation's settings.

use std::collections::BTreeMap;

use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{ChannelId, TeamId, TokenId};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub created_at: String,
    /// Absent if it is about the installation or an account.
    pub team_id: Option<TeamId>,
    /// A user's address, `console`, `webhook`, `server` or `anonymous`.
    pub actor: String,
    pub token_id: Option<TokenId>,
    pub address: String,
    /// For a request, its operation's id.
    pub action: String,
    pub is_denied: bool,
    pub resource_type: String,
    pub resource: String,
    pub resource_name: String,
    /// By field: `{"from", "to"}`, or for a secret only what was done to it.
    pub changes: BTreeMap<String, Value>,
}

named! {
    /// What a channel can be told of.
    Topic {
        DeploymentSucceeded "deployment_succeeded",
        DeploymentFailed "deployment_failed",
        ServerLost "server_lost",
        CrashLoop "crash_loop",
        DiskFull "disk_full",
        CertificateExpiring "certificate_expiring",
        ScheduleFailed "schedule_failed",
        BackupFailed "backup_failed",
    }
}

impl Topic {
    pub const PROBLEMS: [Self; 7] = [
        Self::DeploymentFailed,
        Self::ServerLost,
        Self::CrashLoop,
        Self::DiskFull,
        Self::CertificateExpiring,
        Self::ScheduleFailed,
        Self::BackupFailed,
    ];

    /// By an event's kind. Who is told of a problem is also told of its end.
    pub fn of(kind: &str) -> Option<Self> {
        Some(match kind {
            "deployment.running" => Self::DeploymentSucceeded,
            "deployment.failed" => Self::DeploymentFailed,
            "server.lost" | "server.returned" => Self::ServerLost,
            "replica.crash_loop" => Self::CrashLoop,
            "disk.full" | "disk.freed" => Self::DiskFull,
            "certificate.expiring" => Self::CertificateExpiring,
            "schedule.failed" => Self::ScheduleFailed,
            "backup.failed" | "backup.overdue" | "backup.resumed" | "restore.failed" => Self::BackupFailed,
            _ => return None,
        })
    }
}

named! {
    ChannelKind {
        Email "email",
        Slack "slack",
        Discord "discord",
        Telegram "telegram",
        Webhook "webhook",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Channel {
    pub uuid: ChannelId,
    pub name: String,
    pub kind: ChannelKind,
    /// The recipients, the chat, or the URL's host: the rest of a URL is a secret.
    pub destination: String,
    pub topics: Vec<Topic>,
    /// How many notices have yet to be delivered.
    pub waiting: i64,
    /// Why the last attempt failed.
    pub last_error: Option<String>,
    pub last_sent_at: Option<String>,
    /// Of a webhook, and only when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub signing_secret: Option<Secret>,
}

/// What a channel is told, and the body of a webhook.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notice {
    /// The event's kind, such as `deployment.failed`.
    pub r#type: String,
    pub timestamp: String,
    pub team_id: TeamId,
    pub team_name: String,
    pub resource: String,
    pub resource_name: String,
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Settings {
    pub public_url: Option<String>,
    pub retention_days: u32,
    /// Stripe's keys are set.
    pub is_billing: bool,
    pub requests_per_minute: u32,
    pub allowed_networks: Vec<String>,
    pub trusted_proxies: Vec<String>,
    /// Of `smtp_url`, whose password is a secret.
    pub smtp_host: Option<String>,
    pub mail_from: Option<String>,
    pub wildcard_domain: Option<String>,
}
