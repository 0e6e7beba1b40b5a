//! Storages, backups, and the restores and moves of data.

use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AppId, BackupId, BackupScheduleId, RunStatus, StorageId, TransferId};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Storage {
    pub uuid: StorageId,
    pub name: String,
    /// A folder, or a bucket's URL with the prefix.
    pub location: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct StorageKey {
    /// An age identity, which opens every backup in the storage.
    #[schema(value_type = String)]
    pub key: Secret,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BackupSchedule {
    pub uuid: BackupScheduleId,
    /// Such as "the postgresql database".
    pub subject: String,
    /// Absent for a dump.
    pub volume: Option<String>,
    pub s3_storage_uuid: StorageId,
    pub enabled: bool,
    pub frequency: String,
    pub timezone: String,
    pub timeout: u32,
    pub keep_count: u32,
    pub keep_days: u32,
    pub keep_bytes: u64,
    pub next_at: Option<String>,
    pub is_overdue: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BackupScheduleSaved {
    pub message: String,
    pub uuid: BackupScheduleId,
    /// With `backup_now`.
    pub backup_uuid: Option<BackupId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Backup {
    pub uuid: BackupId,
    /// Absent once the application has been deleted.
    pub application_uuid: Option<AppId>,
    pub application_name: String,
    pub subject: String,
    /// Of a dump.
    pub engine: Option<String>,
    /// That the application had then.
    pub image: Option<String>,
    pub s3_storage_uuid: StorageId,
    /// Its path in the storage.
    pub filename: String,
    /// `success` only once the stored copy has been read back.
    pub status: RunStatus,
    pub message: String,
    pub size: Option<u64>,
    /// Of what it holds, once it is opened.
    pub sha256: Option<String>,
    pub created_at: String,
    pub finished_at: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BackupExecutions {
    pub executions: Vec<Backup>,
}

/// A restore, or a move of volumes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Transfer {
    pub uuid: TransferId,
    pub status: RunStatus,
    pub message: String,
    pub created_at: String,
    pub finished_at: Option<String>,
}
