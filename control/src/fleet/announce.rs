//! Makes the leader, and every control node, known to one connected host.

use coolmesh_schema::{
    names::HostId,
    primitives::{HostInfo, HostRenew},
};
use tokio::time::{sleep, timeout};

use crate::{serve::Context, timing::CALL};

pub async fn announce(context: Context, host: HostId) {
    let (mut roll, mut pause) = (context.roll.clone(), context.timing.poll);
    let mut is_fenced = false;
    let mut known = Vec::new();
    loop {
        let wanted: Vec<_> =
            roll.borrow_and_update().nodes.iter().map(|node| node.flux_address.clone()).collect();
        if is_fenced && known == wanted {
            pause = context.timing.poll;
            let _ = timeout(context.timing.slow_tick, roll.changed()).await;
            continue;
        }
        let attempt = async {
            if !is_fenced {
                overtake(&context, &host).await?;
            }
            // The host answers once it has ended the work of earlier leaders.
            known = context.flux.call(&host, &HostInfo {}, CALL).await?.flux;
            is_fenced = true;
            if known != wanted {
                context.flux.call(&host, &HostRenew {}, CALL).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = attempt.await {
            tracing::debug!(%host, %error, "cannot announce the leader");
        }
        sleep(pause).await;
        pause = (pause * 2).min(context.timing.slow_tick);
    }
}

/// A host is ahead of a leader whose database was restored, if the clock that epochs follow is wrong. Only
/// the first look counts, so that the database which was copied does not take its hosts back.
async fn overtake(context: &Context, host: &HostId) -> anyhow::Result<()> {
    let seen = context.flux.ask(host, &HostInfo {}, CALL).await?.fences;
    let ahead = context.flux.fence().and_then(|own| seen.get(&own.scope).filter(|epoch| **epoch > own.epoch));
    if let Some(&epoch) = ahead {
        // This fails if the cause is that another node leads.
        let mut tx = context.store.write().await?;
        tx.skip_to_epoch(epoch).await?;
        tx.commit().await?;
        tracing::warn!(%host, epoch, "it has seen a later epoch than this database has; going past that");
    }
    Ok(())
}
