//! Which run of the control plane is the present one. An earlier run can write nothing, here or on a host.

use anyhow::{Context, anyhow};
use coolmesh_schema::fence::Fence;

use super::Store;
use crate::{clock::Timestamp, error::Result, ids::random_text};

impl Store {
    /// Takes over from whichever run came before.
    pub async fn raise_epoch(&self) -> Result<Fence> {
        // Hosts remember the highest epoch for good. Counting alone would lock out a database that was
        // restored from a backup, so the epoch also never lags the clock's seconds.
        let sql = "UPDATE installation SET fence_scope = COALESCE(fence_scope, $1),
                       epoch = CASE WHEN epoch < $2 THEN $2 ELSE epoch + 1 END
                   RETURNING fence_scope AS scope, epoch";
        let (scope, floor) = (format!("coolmesh-{}", random_text(24)), Timestamp::now().0 / 1000);
        let mut tx = self.write().await?;
        let fence: Fence = tx.first(sql, &[&scope, &floor]).await?.context("the installation has no row")?;
        tx.commit().await?;
        self.0.epoch.set(fence.epoch.cast_signed()).map_err(|_| anyhow!("this run has an epoch already"))?;
        Ok(fence)
    }

    pub async fn is_superseded(&self) -> Result<bool> {
        let epoch = self.read().await?.number("SELECT epoch AS n FROM installation", &[]).await?;
        Ok(self.require_epoch(epoch).is_err())
    }

    pub(super) fn require_epoch(&self, stored: i64) -> Result<()> {
        match self.0.epoch.get() {
            Some(&own) if own != stored => {
                Err(anyhow!("a later `coolmesh serve` has taken over the database").into())
            }
            _ => Ok(()),
        }
    }
}
