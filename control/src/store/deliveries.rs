//! The log of an application's webhook.

use serde::Deserialize;

use super::{Application, Tx, sql::printable};
use crate::{clock::Timestamp, error::Result, ids::DeploymentId, types::Outcome};

/// Of each outcome, so that a stranger's deliveries cannot push out those by which duplicates are known.
const KEPT: i64 = 200;

#[derive(Deserialize)]
pub struct NewDelivery {
    pub forge: String,
    pub event: String,
    pub digest: String,
    pub outcome: Outcome,
    pub message: String,
    pub deployment_uuid: Option<DeploymentId>,
}

#[derive(Deserialize)]
pub struct Delivery {
    pub id: i64,
    #[serde(flatten)]
    pub what: NewDelivery,
    pub created_at: Timestamp,
}

impl Tx {
    pub async fn log_delivery(&mut self, app: &Application, delivery: &NewDelivery) -> Result<()> {
        let NewDelivery { forge, event, digest, outcome, message, deployment_uuid } = delivery;
        let [event, message] = [(event, 100), (message, 1000)]
            .map(|(text, most)| printable(text).chars().take(most).collect::<String>());
        let id = self.next_id().await?;
        self.run(
            "INSERT INTO deliveries (id, application_uuid, forge, event, digest, outcome, message, deployment_uuid, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
            &[&id, &app.uuid, forge, &event, digest, outcome, &message, deployment_uuid, &Timestamp::now()],
        )
        .await?;
        let sql = "DELETE FROM deliveries WHERE application_uuid = $1 AND outcome = $2 AND id <= (
                       SELECT id FROM deliveries WHERE application_uuid = $1 AND outcome = $2 ORDER BY id DESC LIMIT 1 OFFSET $3)";
        self.run(sql, &[&app.uuid, outcome, &KEPT]).await.map(drop)
    }

    /// Whether a delivery with this body has been acted on. One that was ignored or failed may be sent again.
    pub async fn has_accepted(&mut self, app: &Application, digest: &str) -> Result<bool> {
        let sql = "SELECT COUNT(*) AS n FROM deliveries WHERE application_uuid = $1 AND digest = $2 AND outcome = $3";
        Ok(self.number(sql, &[&app.uuid, &digest, &Outcome::Accepted]).await? > 0)
    }

    pub async fn rejections_since(&mut self, app: &Application, since: Timestamp) -> Result<i64> {
        let sql = "SELECT COUNT(*) AS n FROM deliveries WHERE application_uuid = $1 AND outcome = $2 AND created_at > $3";
        self.number(sql, &[&app.uuid, &Outcome::Rejected, &since]).await
    }

    /// Newest first.
    pub async fn deliveries(&mut self, app: &Application, skip: i64, take: i64) -> Result<Vec<Delivery>> {
        let sql = "SELECT * FROM deliveries WHERE application_uuid = $1 ORDER BY id DESC LIMIT $2 OFFSET $3";
        self.all(sql, &[&app.uuid, &take, &skip]).await
    }
}
