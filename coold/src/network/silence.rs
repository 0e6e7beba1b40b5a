//! Finds the hosts that are really gone, so that the firewall can end the ingress's connections to them.
//!
//! A request that was in flight when its host lost power would otherwise hang, where it could be repeated.

use std::{collections::BTreeSet, time::Duration};

use coolmesh_schema::network::gateway;
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::{Network, firewall::down_subnets, knock};

const KNOCKS_AT_ONCE: usize = 128;
const PAUSE: Duration = Duration::from_secs(1);

impl Network {
    /// Being down in the mesh is not enough: a host whose agent alone is away still serves.
    pub(super) async fn find_silent_hosts(&self) {
        let mut changed = self.mesh.view().changed();
        loop {
            let down = down_subnets(&self.mesh.view().read());
            let knocks = stream::iter(down.clone())
                .map(|subnet| async move { (subnet, knock(gateway(subnet)).await) });
            let answers: Vec<_> = knocks.buffer_unordered(KNOCKS_AT_ONCE).collect().await;
            let silent: BTreeSet<_> =
                answers.into_iter().filter(|(_, answers)| !answers).map(|(subnet, _)| subnet).collect();
            if let Err(error) = self.firewall.set_silent(silent).await {
                tracing::warn!("cannot end the connections to hosts that are gone: {error:#}");
            }
            if !down.is_empty() {
                sleep(PAUSE).await;
            } else if changed.changed().await.is_err() {
                return;
            }
        }
    }
}
