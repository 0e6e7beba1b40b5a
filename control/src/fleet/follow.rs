//! Follows a cluster's facts from one replica, and moves to another when that one fails or is cut off.

use std::time::Duration;

use coolmesh_schema::{
    facts::{Member, MemberState},
    names::HostId,
    primitives::{MeshMembers, MeshWatch},
};
use tokio::time::sleep;

use super::{SharedView, View};
use crate::{api::types::MeshState, flux::CallError, serve::Context};

/// Short, because a host that loses power keeps its stream for a long while, and only silence shows it.
const WAIT: Duration = Duration::from_millis(1500);
const PAGE_TIMEOUT: Duration = Duration::from_secs(4);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn follow(context: Context, view: SharedView) {
    let (mut last, mut better) = (None, None);
    loop {
        view.reaches(|view| next_replica(view, None).is_some()).await;
        let next = better.take().or_else(|| view.read(|view| next_replica(view, last.as_ref())));
        let Some(host) = next else { continue };
        tokio::select! {
            error = watch(&context, &view, &host) => tracing::warn!(%host, %error, "lost the replica that was followed"),
            other = larger_side(&context, &view) => {
                tracing::warn!(%host, %other, "the mesh is parted; following its larger side");
                better = Some(other);
            }
            () = view.reaches(|view| !view.is_connected(&host)) => {}
        }
        view.update(|view| view.via.take().is_some());
        last = Some(host);
        sleep(context.timing.poll).await;
    }
}

/// A replica that is cut off holds everyone else to be down. So while it hears no majority of the
/// connected hosts, this asks the others in turn, and returns one that hears more.
async fn larger_side(context: &Context, view: &SharedView) -> HostId {
    let mut turn = 0;
    loop {
        let unheard = |view: &View| -> Vec<HostId> {
            view.connected().filter(|host| view.mesh_state(host) != MeshState::Alive).cloned().collect()
        };
        view.reaches(|view| view.via.is_some() && unheard(view).len() * 2 >= view.connected().count()).await;
        let others = view.read(unheard);
        if let Some(other) = others.get(turn % others.len().max(1))
            && let Ok(members) = context.flux.ask(other, &MeshMembers {}, PAGE_TIMEOUT).await
            && view.read(|view| heard(view, &members) > heard(view, view.members.values()))
        {
            return other.clone();
        }
        turn += 1;
        sleep(context.timing.poll * 4).await;
    }
}

/// How many of the connected hosts are alive among these members.
fn heard<'a>(view: &View, members: impl IntoIterator<Item = &'a Member>) -> usize {
    members
        .into_iter()
        .filter(|member| member.state == MemberState::Alive && view.is_connected(&member.id))
        .count()
}

async fn watch(context: &Context, view: &SharedView, host: &HostId) -> CallError {
    let mut request = MeshWatch { cursor: None, wait_ms: WAIT.as_millis() as u64 };
    let mut timeout = SNAPSHOT_TIMEOUT;
    loop {
        match context.flux.ask(host, &request, timeout).await {
            Ok(page) => {
                (request.cursor, timeout) = (Some(page.cursor.clone()), PAGE_TIMEOUT);
                view.update(|view| view.apply(host, page));
            }
            Err(error) => return error,
        }
    }
}

/// Takes the connected hosts in turn. Those last heard of as down wait until the rest have had theirs.
fn next_replica(view: &View, last: Option<&HostId>) -> Option<HostId> {
    let rank = |host: &HostId| {
        let is_down = view.members.get(host).is_some_and(|member| member.state != MemberState::Alive);
        (last == Some(host), is_down, last.is_some_and(|last| host < last))
    };
    view.connected().filter(|host| view.offers::<MeshWatch>(host)).min_by_key(|host| rank(host)).cloned()
}
