//! Reads the servers and Flux's streams, and keeps each cluster's loops running: on every node those that
//! watch it, and on the leader those that change it.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use coolmesh_schema::{envelope::Stream, names::HostId};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{enforce::Enforcer, follow::follow, parted::follow_far_sides};
use crate::{
    error::{Error, Result},
    ids::ClusterId,
    serve::Context,
    store::Server,
};

const BUSY: Duration = Duration::from_millis(3);

pub type Task = AbortOnDropHandle<()>;

#[derive(Default)]
struct Supervised {
    servers: Vec<Server>,
    followers: [Option<Task>; 2],
    enforcer: Option<Enforcer>,
}

/// `term` holds the leader's context while this node leads.
pub async fn supervise(context: Context, mut term: watch::Receiver<Option<Context>>) {
    let mut clusters = HashMap::<ClusterId, Supervised>::new();
    let (mut commits, mut leader) = (context.store.commits(), None);
    let (mut streams, mut is_stale) = (None, true);
    let (mut next_poll, mut next_load) = (Instant::now(), Instant::now());
    loop {
        let start = Instant::now();
        if is_stale || next_load <= Instant::now() {
            let loaded = load(&context, leader.as_ref(), &mut clusters).await;
            is_stale = loaded.is_err();
            if let Some(error) = loaded.err().filter(|error| !matches!(error, Error::DatabaseAway)) {
                tracing::warn!(%error, "cannot read the clusters' intent");
            }
            next_load = Instant::now() + context.timing.slow_tick;
        }
        if next_poll <= Instant::now() {
            streams = poll(&context, streams.is_some()).await;
            next_poll = Instant::now() + context.timing.poll;
        }
        for (id, Supervised { servers, followers: [near, far], enforcer }) in &mut clusters {
            let view = context.fleet.view(id);
            view.update(|view| {
                let changed = view.set_hosts(servers, streams.as_ref());
                view.note_absences();
                changed
            });
            keep_running(near, || follow(context.clone(), view.clone()));
            keep_running(far, || follow_far_sides(context.clone(), view.clone()));
            enforcer.iter_mut().for_each(Enforcer::run_loops);
        }
        // Many deployments at once then share each reading of the intent, and each change of a host's rules.
        if start.elapsed() > BUSY {
            sleep(start.elapsed().min(context.timing.poll)).await;
        }
        tokio::select! {
            biased;
            Ok(()) = term.changed() => {
                (leader, is_stale) = (term.borrow_and_update().clone(), true);
                clusters.values_mut().for_each(|cluster| cluster.enforcer = None);
            }
            Ok(()) = commits.changed() => is_stale = true,
            () = sleep(context.timing.poll) => {}
        }
    }
}

async fn poll(context: &Context, was_up: bool) -> Option<BTreeMap<HostId, Stream>> {
    match context.flux.streams().await {
        Ok(streams) => {
            if !was_up {
                tracing::info!("Flux answers");
            }
            Some(streams)
        }
        Err(error) => {
            if was_up {
                tracing::warn!(%error, "lost Flux");
            }
            None
        }
    }
}

async fn load(
    context: &Context,
    leader: Option<&Context>,
    clusters: &mut HashMap<ClusterId, Supervised>,
) -> Result<()> {
    let mut tx = context.store.read().await?;
    let mut servers: HashMap<_, Vec<_>> = clusters.keys().map(|id| (id.clone(), Vec::new())).collect();
    for server in tx.joined_servers().await? {
        servers.entry(server.cluster_uuid.clone()).or_default().push(server);
    }
    for (id, servers) in servers {
        let cluster = clusters.entry(id.clone()).or_default();
        cluster.servers = servers;
        if let Some(leader) = leader.filter(|_| cluster.enforcer.is_none()) {
            cluster.enforcer = Some(Enforcer::new(leader, &id, &mut tx).await?);
        }
        if let Some(enforcer) = &cluster.enforcer {
            enforcer.refresh(&mut tx).await?;
        }
    }
    Ok(())
}

/// Starts a loop, and starts it again if it has panicked.
pub fn keep_running<F: Future<Output = ()> + Send + 'static>(
    task: &mut Option<Task>,
    start: impl FnOnce() -> F,
) {
    if task.as_ref().is_none_or(Task::is_finished) {
        *task = Some(AbortOnDropHandle::new(tokio::spawn(start())));
    }
}
