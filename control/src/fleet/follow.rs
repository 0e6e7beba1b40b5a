//! Follows a cluster's facts from one replica, and moves to another when that one fails.

use std::time::Duration;

use coolmesh_schema::{facts::MemberState, names::HostId, primitives::MeshWatch};
use tokio::time::sleep;

use super::{SharedView, View};
use crate::{flux::CallError, serve::Context};

/// Short, because a host that loses power keeps its stream for a long while, and only silence shows it.
const WAIT: Duration = Duration::from_millis(1500);
const PAGE_TIMEOUT: Duration = Duration::from_secs(4);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn follow(context: Context, view: SharedView) {
    let mut last = None;
    loop {
        view.reaches(|view| next_replica(view, None).is_some()).await;
        let Some(host) = view.read(|view| next_replica(view, last.as_ref())) else { continue };
        tokio::select! {
            error = watch(&context, &view, &host) => tracing::warn!(%host, %error, "lost the replica that was followed"),
            () = view.reaches(|view| !view.is_connected(&host)) => {}
        }
        view.update(|view| view.via.take().is_some());
        last = Some(host);
        sleep(context.timing.poll).await;
    }
}

async fn watch(context: &Context, view: &SharedView, host: &HostId) -> CallError {
    let mut request = MeshWatch { cursor: None, wait_ms: WAIT.as_millis() as u64 };
    let mut timeout = SNAPSHOT_TIMEOUT;
    loop {
        match context.flux.call(host, &request, timeout).await {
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
