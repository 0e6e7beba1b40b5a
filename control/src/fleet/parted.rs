//! Asks the hosts that are down in the mesh, and yet have a stream, for their side of it.
//!
//! This is the second of the two signals by which a host is lost, and the source of facts across a partition.

use std::{collections::BTreeMap, time::Duration};

use coolmesh_schema::{
    facts::MemberState,
    names::HostId,
    primitives::{Cursor, MeshMembers, MeshWatch},
};
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::{SharedView, View, follow::SNAPSHOT_TIMEOUT};
use crate::serve::Context;

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const PROBES_AT_ONCE: usize = 64;
/// Each holds a copy of all facts.
const MAX_SIDES: usize = 4;

fn unheard(view: &View) -> impl Iterator<Item = &HostId> {
    view.connected().filter(|host| view.via.is_some() && !view.replica.hears(host))
}

pub async fn follow_far_sides(context: Context, view: SharedView) {
    let mut cursors = BTreeMap::<HostId, Cursor>::new();
    loop {
        let probe = |host: HostId| async {
            let members = context.flux.ask(&host, &MeshMembers {}, PROBE_TIMEOUT).await.ok();
            let others = members
                .map(|all| all.iter().filter(|it| it.state == MemberState::Alive && it.id != host).count());
            (host, others)
        };
        let hosts: Vec<_> = view.read(|view| unheard(view).cloned().collect());
        let probed: BTreeMap<_, _> =
            stream::iter(hosts).map(probe).buffer_unordered(PROBES_AT_ONCE).collect().await;
        view.update(|view| std::mem::replace(&mut view.probed, probed.clone()) != probed);

        let mut sides = BTreeMap::new();
        for host in probed.iter().filter_map(|(host, others)| others.and(Some(host))) {
            let is_covered = view.read(|view| sides.keys().any(|via| view.far[via].hears(host)));
            let request = MeshWatch { cursor: cursors.remove(host), wait_ms: 0 };
            if !is_covered
                && sides.len() < MAX_SIDES
                && let Ok(page) = context.flux.ask(host, &request, SNAPSHOT_TIMEOUT).await
            {
                sides.insert(host.clone(), page.cursor.clone());
                view.update(|view| view.far.entry(host.clone()).or_default().apply(page));
            }
        }
        cursors = sides;
        view.update(|view| view.far.extract_if(.., |via, _| !cursors.contains_key(via)).count() > 0);
        if probed.is_empty() {
            view.reaches(|view| unheard(view).next().is_some()).await;
        } else {
            sleep(context.timing.poll * 2).await;
        }
    }
}
