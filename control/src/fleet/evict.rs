//! Tells a cluster's mesh which servers have been removed.

use std::collections::BTreeSet;

use coolmesh_schema::{eviction::Eviction, names::HostId, primitives::MeshEvict};
use tokio::time::{sleep, timeout};

use super::SharedView;
use crate::{ids::ClusterId, serve::Context, timing::CALL};

pub async fn evict(context: Context, cluster: ClusterId, view: SharedView) {
    let (mut commits, mut told) = (context.store.commits(), BTreeSet::new());
    loop {
        // Any one replica will do: it keeps an eviction for good, and passes it on.
        view.reaches(|view| view.via.is_some()).await;
        if let Err(error) = tell(&context, &cluster, &view, &mut told).await {
            tracing::warn!(error = format!("{error:#}"), "cannot evict a removed server");
            sleep(context.timing.poll * 8).await;
            continue;
        }
        sleep(context.timing.poll).await;
        let _ = timeout(context.timing.slow_tick, commits.changed()).await;
    }
}

async fn tell(
    context: &Context,
    cluster: &ClusterId,
    view: &SharedView,
    told: &mut BTreeSet<HostId>,
) -> anyhow::Result<()> {
    let mut tx = context.store.read().await?;
    let mut removed = tx.removed_servers(cluster).await?;
    // One that is still a member was told to a replica that was lost before it could pass it on.
    view.read(|view| {
        removed.retain(|it| !told.contains(&it.uuid) || view.replica.members.contains_key(&it.uuid))
    });
    let Some(team) = removed.first().map(|server| server.team_id) else { return Ok(()) };
    let cluster = tx.cluster(team, Some(cluster)).await?;
    let authority = tx.authority(&cluster)?;
    drop(tx);
    for server in removed {
        let via = view.read(|view| view.via.clone()).filter(|via| *via != server.uuid);
        let via = via.ok_or_else(|| anyhow::anyhow!("no other server is connected"))?;
        let eviction = Eviction::sign(&authority, server.uuid.clone())?;
        view.unless_away(&via, context.flux.call(&via, &MeshEvict { eviction }, CALL)).await?;
        told.insert(server.uuid);
    }
    Ok(())
}
