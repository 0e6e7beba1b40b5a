//! Deletes what has outlived its use: audit rows, events and logs past their retention, and expired credentials.

use tokio::time::sleep;

use crate::{
    clock::{DAY, Timestamp},
    error::Result,
    serve::Context,
};

pub async fn prune(context: Context) {
    loop {
        sleep(context.timing.collection * 6).await;
        if let Err(error) = pass(&context).await {
            tracing::warn!(%error, "cannot delete old records");
        }
    }
}

/// A batch to a transaction, so that other writers get their turns.
async fn pass(context: &Context) -> Result<()> {
    loop {
        let mut tx = context.store.read().await?;
        let before = Timestamp::now() - DAY * tx.settings().await?.retention_days;
        if !tx.has_expired(before).await? {
            return Ok(());
        }
        drop(tx);
        let mut tx = context.store.write().await?;
        tx.delete_expired(before).await?;
        tx.commit().await?;
    }
}
