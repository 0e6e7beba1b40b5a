//! Applications' data on its way somewhere: backups, restores, and moves between servers.
//!
//! Each is a stored row that the leader drives, and starts afresh if it takes over in the middle. The bytes pass
//! through the leader a piece at a time, so no host ever has a storage's login or its key.

mod backup;
mod envelope;
mod guarded;
mod pump;
mod shelf;
mod transfer;

use std::{collections::HashSet, time::Duration};

use anyhow::{Context as _, bail};
use tokio::time::{sleep, timeout};

pub use self::shelf::{Access, Place, S3, Shelf};
use crate::{
    drivers::{Drivers, Due},
    error::Result,
    ids::AppId,
    model::{Placement, ReleaseEnv},
    serve::Context,
    store::{Application, Backup},
};

/// Each holds one part of an upload in memory.
const MOST_AT_ONCE: usize = 4;

pub async fn run(context: Context) {
    let drivers = |what| Drivers { what, most_at_once: MOST_AT_ONCE, pause: context.timing.poll };
    let transfers = |context: Context| async move {
        Ok(Due { now: context.store.read().await?.unfinished_transfers().await?, next: None })
    };
    tokio::join!(
        drivers("backups").run(context.clone(), backup::due, backup::drive),
        drivers("restores and moves").run(context.clone(), transfers, transfer::drive),
        expire(&context),
    );
}

/// Deletes from their storages the backups that are past their time, or whose deletion was asked for.
async fn expire(context: &Context) {
    let mut commits = context.store.commits();
    loop {
        let doomed = async { context.store.read().await?.doomed_backups().await }.await;
        let mut failing = HashSet::new();
        for backup in doomed.unwrap_or_default() {
            if !failing.contains(&backup.storage_uuid)
                && let Err(error) = delete(context, &backup).await
            {
                tracing::warn!(backup = %backup.uuid, error = format!("{error:#}"), "it is not deleted yet");
                failing.insert(backup.storage_uuid);
            }
        }
        sleep(context.timing.poll * if failing.is_empty() { 4 } else { 240 }).await;
        if failing.is_empty() {
            let _ = timeout(context.timing.slow_tick, commits.changed()).await;
        }
    }
}

async fn delete(context: &Context, backup: &Backup) -> anyhow::Result<()> {
    timeout(Duration::from_secs(120), shelf_of(context, backup).await?.delete(&backup.object)).await??;
    let mut tx = context.store.write().await?;
    tx.forget_backup(backup).await?;
    Ok(tx.commit().await?)
}

async fn shelf_of(context: &Context, backup: &Backup) -> anyhow::Result<Shelf> {
    let mut tx = context.store.read().await?;
    let (storage, egress) =
        (tx.storage(backup.team_id, &backup.storage_uuid).await?, tx.settings().await?.egress);
    Shelf::open(&tx.access(&storage)?, egress)
        .with_context(|| format!("cannot open the storage {}", storage.name))
}

/// Waits out the application's deployments. The caller sets the deadline.
async fn settled(context: &Context, app: &AppId) -> Result<Application> {
    loop {
        let mut tx = context.store.read().await?;
        let app = tx.any_application(app).await?;
        if tx.unfinished_of(&app).await?.is_empty() {
            return Ok(app);
        }
        drop(tx);
        sleep(context.timing.poll * 2).await;
    }
}

/// The one container of a database, and its variables.
async fn database_of(context: &Context, app: &Application) -> anyhow::Result<(Placement, ReleaseEnv)> {
    let mut tx = context.store.read().await?;
    let serving = tx.serving(app).await?.context("the database is not running")?;
    let [replica] = &serving.plan[..] else {
        bail!("it has {} replicas, and a database has one", serving.plan.len())
    };
    Ok((replica.clone(), tx.release_env(&serving.release_uuid).await?))
}
