//! Has this node's Flux shut out the servers that have been removed.
//!
//! The removal is the durable record. Flux is told at once, and again on every slow tick for as long as
//! a token may be alive, so neither its being down nor its losing its list lets a host back in for long.

use std::{collections::BTreeSet, time::Duration};

use coolmesh_schema::{names::HostId, token::LIFETIME_SECS};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{clock::Timestamp, serve::Context};

/// A token's life, and as much again for a Flux whose clock is wrong.
const BARRED_FOR: Duration = Duration::from_secs(2 * LIFETIME_SECS);

pub async fn revoke(context: Context) {
    let mut commits = context.store.commits();
    let (mut told, mut forget_at) = (BTreeSet::new(), Instant::now());
    loop {
        if forget_at <= Instant::now() {
            (told, forget_at) = (BTreeSet::new(), Instant::now() + context.timing.slow_tick);
        }
        if let Err(error) = tell(&context, &mut told).await {
            if context.store.require_present().is_ok() {
                tracing::warn!(error = format!("{error:#}"), "cannot revoke the tokens of a removed server");
            }
            sleep(context.timing.poll * 8).await;
            continue;
        }
        sleep(context.timing.poll).await;
        let _ = timeout_at(forget_at, commits.changed()).await;
    }
}

async fn tell(context: &Context, told: &mut BTreeSet<HostId>) -> anyhow::Result<()> {
    let now = Timestamp::now();
    let since = now - BARRED_FOR;
    let removed = context.store.read().await?.servers_removed_since(since).await?;
    for host in removed {
        if !told.contains(&host) {
            context.flux.revoke(&host, now + BARRED_FOR).await?;
            told.insert(host);
        }
    }
    Ok(())
}
