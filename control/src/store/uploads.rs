//! Folders that users have uploaded, which may hold secrets. An application keeps only its latest.

use std::time::Duration;

use serde::Deserialize;

use super::{Application, Tx};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{TeamId, UploadId, random_text},
};

/// For one that no application has been given.
const KEPT: Duration = Duration::from_secs(3600);
/// A stack has one for each service that is built.
const MAX_UNUSED: i64 = 500;
/// 4 GiB.
const MAX_UNUSED_CHUNKS: i64 = 8192;

impl Tx {
    pub async fn begin_upload(&mut self, team: TeamId) -> Result<UploadId> {
        self.forget_uploads().await?;
        let sql = "SELECT COUNT(*) AS n FROM uploads WHERE team_id = $1 AND application_uuid IS NULL";
        if self.number(sql, &[&team]).await? >= MAX_UNUSED {
            return Err(Error::Busy(format!(
                "The team has {MAX_UNUSED} uploads from the last hour that it has not used."
            )));
        }
        let uuid = UploadId::generate();
        let sql = "INSERT INTO uploads (uuid, team_id, is_replaced, created_at) VALUES ($1, $2, 0, $3)";
        self.run(sql, &[&uuid, &team, &Timestamp::now()]).await?;
        Ok(uuid)
    }

    pub async fn add_chunk(&mut self, upload: &UploadId, seq: i64, bytes: Vec<u8>) -> Result<()> {
        let sql = "SELECT COUNT(*) AS n FROM uploads own
                   JOIN uploads other ON other.team_id = own.team_id AND other.application_uuid IS NULL
                   JOIN upload_chunks c ON c.upload_uuid = other.uuid WHERE own.uuid = $1";
        if self.number(sql, &[upload]).await? >= MAX_UNUSED_CHUNKS {
            return Err(Error::Busy(
                "The team has 4 GiB of uploads from the last hour that it has not used.".into(),
            ));
        }
        let uuid = random_text(24);
        let sealed = self.vault().seal_bytes(&uuid, bytes)?;
        let sql = "INSERT INTO upload_chunks (uuid, upload_uuid, seq, bytes_sealed) VALUES ($1, $2, $3, $4)";
        self.run(sql, &[&uuid, upload, &seq, &sealed]).await.map(drop)
    }

    /// They count from 0.
    pub async fn chunk(&mut self, upload: &UploadId, seq: i64) -> Result<Option<Vec<u8>>> {
        #[derive(Deserialize)]
        struct Row {
            uuid: String,
            bytes_sealed: String,
        }
        let sql = "SELECT uuid, bytes_sealed FROM upload_chunks WHERE upload_uuid = $1 AND seq = $2";
        let row: Option<Row> = self.first(sql, &[upload, &seq]).await?;
        Ok(row.map(|row| self.vault().open_bytes(&row.uuid, &row.bytes_sealed)).transpose()?)
    }

    pub async fn delete_upload(&mut self, upload: &UploadId) -> Result<()> {
        self.run("DELETE FROM uploads WHERE uuid = $1", &[upload]).await.map(drop)
    }

    /// Makes `upload` the application's source, or with none leaves it with no upload.
    pub async fn use_upload(&mut self, app: &Application, upload: Option<&UploadId>) -> Result<()> {
        self.run("UPDATE uploads SET is_replaced = 1 WHERE application_uuid = $1", &[&app.uuid]).await?;
        let Some(upload) = upload else { return Ok(()) };
        let sql = "UPDATE uploads SET application_uuid = $1, is_replaced = 0
                   WHERE team_id = $2 AND uuid = $3 AND (application_uuid IS NULL OR application_uuid = $1)";
        if self.run(sql, &[&app.uuid, &app.team_id, upload]).await? == 0 {
            Err(Error::NotFound("Upload"))
        } else {
            Ok(())
        }
    }

    pub(super) async fn has_upload(&mut self, team: TeamId, upload: &UploadId) -> Result<bool> {
        Ok(self
            .number("SELECT COUNT(*) AS n FROM uploads WHERE team_id = $1 AND uuid = $2", &[&team, upload])
            .await?
            > 0)
    }

    pub(super) async fn forget_uploads(&mut self) -> Result<()> {
        let sql = "DELETE FROM uploads WHERE application_uuid IS NULL AND created_at < $1 OR is_replaced = 1
                   AND application_uuid NOT IN (SELECT application_uuid FROM deployments WHERE finished_at IS NULL)";
        self.run(sql, &[&(Timestamp::now() - KEPT)]).await.map(drop)
    }
}
