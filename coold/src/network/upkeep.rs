//! Keeps the kernel in line with the facts, and puts back what something else has undone.
//!
//! Each loop sleeps until the kernel or the view says that something has changed, and then looks afresh.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::{BRIDGE, Network, TUNNEL, bridge, conntrack, kernel};
use crate::wait::Backoff;

/// For what the kernel sends no notice of, and for notices that were lost.
const REPAIR_INTERVAL: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

impl Network {
    pub async fn keep_up(self: Arc<Self>) {
        let facts = stream::unfold(self.mesh.view().changed(), |mut changed| async move {
            changed.changed().await.ok().map(|()| ((), changed))
        });
        // The facts may have changed before there was anyone to tell.
        let facts = stream::iter([()]).chain(facts);
        let ticks = stream::repeat(REPAIR_INTERVAL).then(sleep);
        tokio::join!(
            keep("follow the facts", facts, || self.sync_and_rest()),
            keep("bind containers to their addresses", self.guard.changes(), || self.guard.sync(&self.links)),
            keep("restore the firewall", self.firewall.table.changes(), || self.firewall.table.restore()),
            keep("restore the address guard", self.guard.table.changes(), || self.guard.table.restore()),
            keep("restore the links", self.link_changes.arrivals(), || self.restore_links()),
            keep("repair the network", ticks, || self.repair()),
            conntrack::forget_freed(&self.mesh),
            self.find_silent_hosts(),
        );
    }

    /// A burst of facts then shares few loads of the firewall. Whoever waits for one has it loaded at once.
    async fn sync_and_rest(&self) -> Result<()> {
        let start = Instant::now();
        self.sync().await?;
        sleep((start.elapsed() * 4).min(LONGEST_REST)).await;
        Ok(())
    }

    /// Sets everything again, whether or not it is known to have changed.
    pub(super) async fn repair(&self) -> Result<()> {
        let (firewall, guard) = tokio::join!(self.firewall.table.reload(), self.guard.table.reload());
        // Nothing is forwarded unless it is filtered.
        firewall.and(guard)?;
        kernel::prepare(&self.folder).await?;
        self.restore_tunnel().await?;
        self.wireguard.keep_open().await;
        Ok(())
    }

    /// Changes only a link that is missing or down, since each change is a notice in its turn.
    async fn restore_links(&self) -> Result<()> {
        self.link_changes.discard();
        if !self.links.is_up(BRIDGE).await? {
            tracing::warn!("{BRIDGE} is missing or down; restoring it");
            bridge::ensure(&self.links, self.overlay.subnet, self.bridge_mtu).await?;
        }
        if !self.links.is_up(TUNNEL).await? {
            tracing::warn!("{TUNNEL} is missing or down; restoring it");
            self.restore_tunnel().await?;
        }
        Ok(())
    }

    async fn restore_tunnel(&self) -> Result<()> {
        let mtu = self.underlay.tunnel_mtu(&self.links).await?;
        self.wireguard.ensure_device(&self.links, mtu).await?;
        self.wireguard.sync().await
    }
}

/// Does `work` at each wake, and again until it succeeds.
async fn keep<F: Future<Output = Result<()>>>(
    what: &str,
    wakes: impl Stream<Item = ()>,
    work: impl Fn() -> F,
) {
    let mut wakes = pin!(wakes);
    while wakes.next().await.is_some() {
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        while let Err(error) = work().await {
            tracing::warn!("cannot {what}: {error:#}");
            backoff.pause().await;
        }
    }
}
