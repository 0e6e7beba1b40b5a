//! What has been reported and still holds.

use std::collections::BTreeSet;

use super::Tx;
use crate::error::Result;

impl Tx {
    pub async fn alarms(&mut self) -> Result<BTreeSet<String>> {
        Ok(self.column("SELECT name AS n FROM alarms", &[]).await?.into_iter().collect())
    }

    /// Whether that changed anything.
    pub async fn set_alarm(&mut self, name: &str, is_raised: bool) -> Result<bool> {
        let sql = match is_raised {
            true => "INSERT INTO alarms (name) VALUES ($1) ON CONFLICT DO NOTHING",
            false => "DELETE FROM alarms WHERE name = $1",
        };
        Ok(self.run(sql, &[&name]).await? == 1)
    }
}
