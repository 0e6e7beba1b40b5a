//! Deletes from their servers the volumes whose deletion was asked for.

use coolmesh_schema::primitives::VolumesDelete;
use tokio::time::{sleep, timeout};

use crate::{flux::or_gone, serve::Context, store::Volume, timing::CALL};

pub async fn reclaim(context: Context) {
    let mut commits = context.store.commits();
    loop {
        let doomed = async { context.store.read().await?.doomed_volumes().await }.await;
        let doomed = doomed.inspect_err(|error| tracing::warn!(%error, "cannot list the volumes to delete"));
        let mut is_done = doomed.is_ok();
        for volume in doomed.unwrap_or_default() {
            // A volume is in use until the sweep has removed its last container, so failing is usual.
            if let Err(error) = delete(&context, &volume).await {
                tracing::debug!(volume = %volume.uuid, %error, "it is not deleted yet");
                is_done = false;
            }
        }
        sleep(context.timing.poll * if is_done { 1 } else { 8 }).await;
        if is_done {
            let _ = timeout(context.timing.slow_tick, commits.changed()).await;
        }
    }
}

async fn delete(context: &Context, volume: &Volume) -> anyhow::Result<()> {
    let is_there = context.fleet.view(&volume.cluster_uuid).read(|view| view.is_usable(&volume.server_uuid));
    anyhow::ensure!(is_there, "its server is away");
    let request = VolumesDelete { name: volume.name_on_host.clone() };
    or_gone(context.flux.call(&volume.server_uuid, &request, CALL).await)?;
    let mut tx = context.store.write().await?;
    tx.forget_volume(volume).await?;
    Ok(tx.commit().await?)
}
