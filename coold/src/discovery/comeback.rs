//! Keeps a host that has been away from serving a release that the others have left behind.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use coolmesh_mesh::View;
use coolmesh_schema::{
    facts::{EndpointFact, MemberState},
    names::{EndpointId, HostId},
};

use super::Registry;

/// For its replica to catch up. At any other time, two releases side by side are a rollout.
const CATCHING_UP: Duration = Duration::from_secs(30);

pub async fn withhold_superseded(registry: Arc<Registry>) {
    let mesh = registry.mesh();
    let (mut changed, mut withheld) = (mesh.view().changed(), BTreeSet::new());
    let (mut was_cut_off, mut back_at) = (true, Instant::now());
    loop {
        let now: BTreeSet<_> = {
            let view = mesh.view().read();
            if std::mem::replace(&mut was_cut_off, is_cut_off(&view)) {
                back_at = Instant::now();
            }
            let is_suspect =
                |own: &&EndpointFact| back_at.elapsed() < CATCHING_UP || withheld.contains(&own.id);
            let suspects = view.endpoints_of(mesh.id()).filter(is_suspect);
            suspects
                .filter(|own| is_superseded(&view, mesh.id(), own))
                .map(|own| EndpointId::clone(&own.id))
                .collect()
        };
        if now != withheld {
            tracing::info!(
                "withholding {} endpoints of releases that other hosts have left behind",
                now.len()
            );
            withheld = now;
            registry.withhold(withheld.clone()).await;
        }
        if changed.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

fn is_cut_off(view: &View) -> bool {
    let count = |state| view.members().filter(|member| member.state == state).count();
    count(MemberState::Down) >= count(MemberState::Alive)
}

/// Whether live peers serve a later release of its service, and none of them serves its own.
fn is_superseded(view: &View, host: &HostId, own: &EndpointFact) -> bool {
    let Some(release) = own.release.filter(|_| own.container.is_some()) else { return false };
    let served = view.service(own.namespace.as_str(), own.service.as_str());
    let served = served.filter(|(peer, it)| *peer != host && view.is_alive(peer) && it.is_serving());
    let releases: BTreeSet<_> = served.filter_map(|(_, it)| it.release).collect();
    releases.last().is_some_and(|latest| *latest > release) && !releases.contains(&release)
}
