//! What has happened to an application, a line for each thing.

use serde::Deserialize;

use super::{Application, Tx};
use crate::{
    clock::Timestamp,
    error::Result,
    ids::{AppId, DeploymentId},
};

/// For each application.
const KEPT: i64 = 1000;

#[derive(Deserialize)]
pub struct Event {
    pub id: i64,
    pub deployment_uuid: Option<DeploymentId>,
    pub kind: String,
    pub message: String,
    pub created_at: Timestamp,
}

impl Tx {
    pub async fn record(
        &mut self,
        app: &AppId,
        deployment: Option<&DeploymentId>,
        kind: &str,
        message: &str,
    ) -> Result<()> {
        let (id, message) =
            (self.next_id().await?, super::logs::printable(message).chars().take(1000).collect::<String>());
        self.run(
            "INSERT INTO events (id, application_uuid, deployment_uuid, kind, message, created_at)
             VALUES ($1, $2, $3, $4, $5, $6)",
            &[&id, app, &deployment.cloned(), &kind, &message, &Timestamp::now()],
        )
        .await?;
        let sql = "DELETE FROM events WHERE application_uuid = $1 AND id <= (
                       SELECT id FROM events WHERE application_uuid = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)";
        self.run(sql, &[app, &KEPT]).await.map(drop)
    }

    /// Newest first.
    pub async fn events(&mut self, app: &Application, skip: i64, take: i64) -> Result<Vec<Event>> {
        let sql = "SELECT * FROM events WHERE application_uuid = $1 ORDER BY id DESC LIMIT $2 OFFSET $3";
        self.all(sql, &[&app.uuid, &take, &skip]).await
    }
}
