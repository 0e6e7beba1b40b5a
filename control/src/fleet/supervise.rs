//! Reads the servers and Flux's streams, and keeps each cluster's and each connected host's loops running.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use coolmesh_schema::{envelope::Stream, names::HostId};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Part, SharedView, collect::collect, configure::Configurer, evict::evict, follow::follow, sweep::sweep,
    wanted::Wanted,
};
use crate::{error::Result, ids::ClusterId, serve::Context, store::Server};

const BUSY: Duration = Duration::from_millis(3);

type Task = AbortOnDropHandle<()>;

struct Supervised {
    servers: Vec<Server>,
    view: SharedView,
    wanted: watch::Sender<Arc<Wanted>>,
    follower: Option<Task>,
    sweeper: Option<Task>,
    evicter: Option<Task>,
    collector: Option<Task>,
    configurers: HashMap<(HostId, Part), Option<Task>>,
}

pub async fn supervise(context: Context) {
    let mut clusters = HashMap::new();
    let mut commits = context.store.commits();
    let (mut streams, mut is_stale) = (None, true);
    let (mut next_poll, mut next_load) = (Instant::now(), Instant::now());
    loop {
        let start = Instant::now();
        if is_stale || next_load <= Instant::now() {
            is_stale = load(&context, &mut clusters)
                .await
                .inspect_err(|error| tracing::warn!(%error, "cannot read the clusters' intent"))
                .is_err();
            next_load = Instant::now() + context.timing.slow_tick;
        }
        if next_poll <= Instant::now() {
            streams = poll(&context, streams.is_some()).await;
            next_poll = Instant::now() + context.timing.poll;
        }
        for (id, cluster) in &mut clusters {
            cluster.view.update(|view| view.set_hosts(&cluster.servers, streams.as_ref()));
            cluster.run_loops(&context, id);
        }
        // Many deployments at once then share each reading of the intent, and each change of a host's rules.
        if start.elapsed() > BUSY {
            sleep(start.elapsed().min(context.timing.poll)).await;
        }
        is_stale |= timeout(context.timing.poll, commits.changed()).await.is_ok();
    }
}

async fn poll(context: &Context, was_up: bool) -> Option<BTreeMap<HostId, Stream>> {
    match context.flux.streams().await {
        Ok(streams) => {
            if !was_up {
                tracing::info!("Flux answers");
            }
            Some(streams.into_iter().map(|stream| (stream.host_id.clone(), stream)).collect())
        }
        Err(error) => {
            if was_up {
                tracing::warn!(%error, "lost Flux");
            }
            None
        }
    }
}

async fn load(context: &Context, clusters: &mut HashMap<ClusterId, Supervised>) -> Result<()> {
    let mut tx = context.store.read().await?;
    let mut servers: HashMap<_, Vec<_>> = clusters.keys().map(|id| (id.clone(), Vec::new())).collect();
    for server in tx.joined_servers().await? {
        servers.entry(server.cluster_uuid.clone()).or_default().push(server);
    }
    for (id, servers) in servers {
        let cluster = match clusters.entry(id.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Supervised {
                servers: Vec::new(),
                view: context.fleet.view(&id),
                wanted: watch::Sender::new(Arc::new(Wanted::new(tx.intent(&id).await?, tx.tls(&id).await?))),
                follower: None,
                sweeper: None,
                evicter: None,
                collector: None,
                configurers: HashMap::new(),
            }),
        };
        cluster.servers = servers;
        let revision = tx.revision(&id).await?;
        if revision != cluster.wanted.borrow().intent.revision {
            cluster.wanted.send_replace(Arc::new(Wanted::new(tx.intent(&id).await?, tx.tls(&id).await?)));
        }
        cluster.view.update(|view| std::mem::replace(&mut view.revision, revision) != revision);
    }
    Ok(())
}

impl Supervised {
    fn run_loops(&mut self, context: &Context, id: &ClusterId) {
        let Self { view, wanted, configurers, .. } = self;
        keep_running(&mut self.follower, || follow(context.clone(), view.clone()));
        keep_running(&mut self.sweeper, || {
            sweep(context.clone(), id.clone(), view.clone(), wanted.subscribe())
        });
        keep_running(&mut self.evicter, || evict(context.clone(), id.clone(), view.clone()));
        keep_running(&mut self.collector, || collect(context.clone(), id.clone(), view.clone()));
        view.read(|known| {
            configurers.retain(|(host, _), _| known.runs_containers(host));
            for host in known.connected().filter(|host| known.runs_containers(host)) {
                for part in Part::ALL {
                    keep_running(configurers.entry((host.clone(), part)).or_default(), || {
                        let (context, view, host) = (context.clone(), view.clone(), host.clone());
                        Configurer { context, view, wanted: wanted.subscribe(), host, part }.run()
                    });
                }
            }
        });
    }
}

/// Starts a loop, and starts it again if it has panicked.
fn keep_running<F: Future<Output = ()> + Send + 'static>(task: &mut Option<Task>, start: impl FnOnce() -> F) {
    if task.as_ref().is_none_or(Task::is_finished) {
        *task = Some(AbortOnDropHandle::new(tokio::spawn(start())));
    }
}
