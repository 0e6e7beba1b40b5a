//! Counts of rows: over the whole installation for metrics, and of one team for billing.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Tx;
use crate::{clock::Timestamp, error::Result, ids::TeamId, types::Holdings};

impl Tx {
    pub async fn deployments_by_state(&mut self) -> Result<BTreeMap<String, i64>> {
        self.tally(
            "SELECT state AS name, COUNT(*) AS n FROM deployments WHERE finished_at IS NULL GROUP BY state",
        )
        .await
    }

    pub async fn machines_by_phase(&mut self) -> Result<BTreeMap<String, i64>> {
        self.tally("SELECT phase AS name, COUNT(*) AS n FROM cloud_machines GROUP BY phase").await
    }

    pub async fn alarm_count(&mut self) -> Result<i64> {
        self.number("SELECT COUNT(*) AS n FROM alarms", &[]).await
    }

    pub async fn outbox_count(&mut self) -> Result<i64> {
        self.number("SELECT COUNT(*) AS n FROM outbox", &[]).await
    }

    pub async fn holdings(&mut self, team: TeamId) -> Result<Holdings> {
        let sql =
            "SELECT (SELECT COUNT(*) FROM servers WHERE team_id = $1 AND removed_at IS NULL) AS servers,
            (SELECT COUNT(*) FROM members WHERE team_id = $1) AS members,
            (SELECT COUNT(*) FROM invitations WHERE team_id = $1 AND expires_at > $2) AS invitations,
            (SELECT COUNT(*) FROM applications WHERE team_id = $1 AND stack_uuid IS NULL) AS applications,
            (SELECT COUNT(*) FROM stacks WHERE team_id = $1 AND engine IS NULL) AS services,
            (SELECT COUNT(*) FROM stacks WHERE team_id = $1 AND engine IS NOT NULL) AS databases";
        Ok(self.first(sql, &[&team, &Timestamp::now()]).await?.unwrap_or_default())
    }

    async fn tally(&mut self, sql: &'static str) -> Result<BTreeMap<String, i64>> {
        #[derive(Deserialize)]
        struct Row {
            name: String,
            n: i64,
        }
        Ok(self.all(sql, &[]).await?.into_iter().map(|row: Row| (row.name, row.n)).collect())
    }
}
