//! Rows that only time removes.

use super::Tx;
use crate::{
    clock::{DAY, Timestamp},
    error::Result,
};

/// For a table: how to find whether any row is past a time, and how to delete a batch of those.
macro_rules! aging {
    ($table:literal $id:literal $time:literal) => {
        [
            concat!(
                "SELECT COUNT(*) AS n FROM (SELECT 1 FROM ",
                $table,
                " WHERE ",
                $time,
                " < $1 LIMIT 1) old"
            ),
            concat!(
                "DELETE FROM ",
                $table,
                " WHERE ",
                $id,
                " IN (SELECT ",
                $id,
                " FROM ",
                $table,
                " WHERE ",
                $time,
                " < $1 LIMIT 1000)"
            ),
        ]
    };
}

/// A deployment's log goes whole, so its end says when.
const LOGS: [&str; 2] = [
    "SELECT COUNT(*) AS n FROM (SELECT 1 FROM deployments d WHERE finished_at < $1
     AND EXISTS (SELECT 1 FROM deployment_logs WHERE deployment_uuid = d.uuid) LIMIT 1) old",
    "DELETE FROM deployment_logs WHERE deployment_uuid IN (SELECT uuid FROM deployments d WHERE finished_at < $1
     AND EXISTS (SELECT 1 FROM deployment_logs WHERE deployment_uuid = d.uuid) LIMIT 5)",
];

fn tables(history_before: Timestamp) -> [([&'static str; 2], Timestamp); 9] {
    let now = Timestamp::now();
    [
        (aging!("audit" "id" "created_at"), history_before),
        (aging!("events" "id" "created_at"), history_before),
        (LOGS, history_before),
        (aging!("transfers" "uuid" "finished_at"), history_before),
        (aging!("replays" "hash" "created_at"), now - DAY),
        (aging!("sessions" "uuid" "expires_at"), now),
        (aging!("tickets" "hash" "expires_at"), now),
        (aging!("invitations" "uuid" "expires_at"), now),
        // It stays in the list for a while, to tell its owner why it stopped working.
        (aging!("api_tokens" "id" "expires_at"), now - DAY * 30),
    ]
}

impl Tx {
    pub async fn has_expired(&mut self, history_before: Timestamp) -> Result<bool> {
        for ([find, _], before) in tables(history_before) {
            if self.number(find, &[&before]).await? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn delete_expired(&mut self, history_before: Timestamp) -> Result<()> {
        for ([_, delete], before) in tables(history_before) {
            self.run(delete, &[&before]).await?;
        }
        Ok(())
    }
}
