//! The leader's loops for one cluster, and for each of its connected hosts.

use std::{collections::HashMap, sync::Arc, time::Instant};

use coolmesh_schema::names::HostId;
use tokio::{sync::watch, time::sleep};

use super::{
    Part, SharedView,
    announce::announce,
    collect::collect,
    configure::Configurer,
    evict::evict,
    supervise::{Task, keep_running},
    sweep::sweep,
    wanted::Wanted,
};
use crate::{deploy::heal, error::Result, ids::ClusterId, serve::Context, store::Tx};

/// Dropping it ends them all.
pub struct Enforcer {
    /// The leader's.
    context: Context,
    cluster: ClusterId,
    view: SharedView,
    wanted: watch::Sender<Arc<Wanted>>,
    loops: [Option<Task>; 5],
    announcers: HashMap<HostId, Option<Task>>,
    configurers: HashMap<(HostId, Part), Option<Task>>,
}

impl Enforcer {
    pub async fn new(context: &Context, cluster: &ClusterId, tx: &mut Tx) -> Result<Self> {
        let wanted =
            watch::Sender::new(Arc::new(Wanted::new(tx.intent(cluster).await?, tx.tls(cluster).await?)));
        let view = context.fleet.view(cluster);
        view.update(|view| {
            view.is_led = true;
            view.absences.start_afresh(Instant::now());
            true
        });
        let (context, cluster, loops) = (context.clone(), cluster.clone(), Default::default());
        Ok(Self {
            context,
            cluster,
            view,
            wanted,
            loops,
            announcers: HashMap::new(),
            configurers: HashMap::new(),
        })
    }

    pub async fn refresh(&self, tx: &mut Tx) -> Result<()> {
        let (id, revision) = (&self.cluster, tx.revision(&self.cluster).await?);
        if revision != self.wanted.borrow().intent.revision {
            self.wanted.send_replace(Arc::new(Wanted::new(tx.intent(id).await?, tx.tls(id).await?)));
        }
        self.view.update(|view| std::mem::replace(&mut view.revision, revision) != revision);
        Ok(())
    }

    pub fn run_loops(&mut self) {
        let Self { context, cluster, view, wanted, loops, announcers, configurers } = self;
        let [sweeper, healer, evicter, collector, reporter] = loops;
        keep_running(sweeper, || sweep(context.clone(), cluster.clone(), view.clone(), wanted.subscribe()));
        keep_running(healer, || heal(context.clone(), view.clone(), wanted.subscribe()));
        keep_running(evicter, || evict(context.clone(), cluster.clone(), view.clone()));
        keep_running(collector, || collect(context.clone(), cluster.clone(), view.clone()));
        if context.store.is_shared() {
            keep_running(reporter, || report(context.clone(), view.clone()));
        }
        view.read(|known| {
            announcers.retain(|host, _| known.is_connected(host));
            configurers.retain(|(host, _), _| known.runs_containers(host));
            for host in known.connected() {
                keep_running(announcers.entry(host.clone()).or_default(), || {
                    announce(context.clone(), host.clone())
                });
                for part in Part::ALL.into_iter().filter(|_| known.runs_containers(host)) {
                    keep_running(configurers.entry((host.clone(), part)).or_default(), || {
                        let (context, view, host) = (context.clone(), view.clone(), host.clone());
                        Configurer { context, view, wanted: wanted.subscribe(), host, part }.run()
                    });
                }
            }
        });
    }
}

impl Drop for Enforcer {
    fn drop(&mut self) {
        self.view.update(|view| {
            view.applied.clear();
            std::mem::take(&mut view.is_led)
        });
    }
}

/// Stores how each host's configuration stands, which the other nodes have no other way to know.
async fn report(context: Context, view: SharedView) {
    loop {
        sleep(context.timing.poll * 4).await;
        let changed: Vec<_> = view.read(|view| {
            let now = view.servers.values().map(|server| (server, view.configuration(server)));
            let changed = now.filter(|(server, (is_done, error))| {
                (*is_done, error.is_some()) != (server.is_configured, server.configuration_error.is_some())
            });
            changed.map(|(server, state)| (server.uuid.clone(), state)).collect()
        });
        let store = async {
            let mut tx = context.store.write().await?;
            for (host, (is_done, error)) in &changed {
                tx.note_configuration(host, *is_done, error.as_deref()).await?;
            }
            tx.commit().await
        };
        if !changed.is_empty()
            && let Err(error) = store.await
        {
            tracing::debug!(%error, "cannot store how the servers are configured");
        }
    }
}
