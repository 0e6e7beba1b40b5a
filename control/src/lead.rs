//! Keeps this node's lease, and runs the controllers for as long as it leads.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use coolmesh_schema::fence::Fence;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    acme::{self, AcmeOptions},
    billing, cloud, deploy, fleet, housekeeping, notify, schedule,
    serve::Context,
    store::{Roll, Store},
};

/// Eight to a lease. It is also how soon a node hears of another's commit.
const BEAT: Duration = Duration::from_millis(200);

pub struct Candidate {
    pub context: Context,
    pub acme: AcmeOptions,
    pub roll: watch::Sender<Roll>,
    /// The leader's context, while this node leads.
    pub term: watch::Sender<Option<Context>>,
}

impl Candidate {
    /// Returns only when this node cannot go on.
    pub async fn run(self) -> anyhow::Result<()> {
        let Context { store, timing, .. } = &self.context;
        let (mut controllers, mut last_revision, mut was_away) = (JoinSet::new(), 0, false);
        loop {
            match store.beat(timing.lease).await {
                Ok((roll, revision)) => {
                    if std::mem::take(&mut was_away) {
                        tracing::info!("the database is back");
                        store.announce_commit();
                    }
                    if std::mem::replace(&mut last_revision, revision) != revision && store.is_shared() {
                        store.announce_commit();
                    }
                    self.follow(roll, &mut controllers).await?;
                }
                Err(error) => {
                    if !std::mem::replace(&mut was_away, true) {
                        tracing::warn!(%error, "cannot renew this node's lease");
                    }
                    self.step_down(&mut controllers).await;
                }
            }
            tokio::select! {
                () = sleep(if store.is_shared() { BEAT } else { timing.poll * 20 }) => {}
                Some(ended) = controllers.join_next() => return Err(anyhow!("a controller stopped: {ended:?}")),
            }
        }
    }

    async fn follow(&self, roll: Roll, controllers: &mut JoinSet<()>) -> anyhow::Result<()> {
        ensure!(
            roll.nodes.iter().any(|node| node.is_self),
            "a later `coolmesh serve` has taken this one's place, or this node has been removed"
        );
        let own_epoch =
            || self.term.borrow().as_ref().and_then(|term| term.flux.fence().map(|fence| fence.epoch));
        if own_epoch() != Some(roll.epoch) {
            self.step_down(controllers).await;
            let Context { store, timing, .. } = &self.context;
            // The wait is short, as this node's own lease is running meanwhile.
            if roll.is_open() {
                let limit = if store.is_shared() { timing.lease } else { timing.step };
                match timeout(limit, store.take_lead(roll.epoch, timing.lease)).await {
                    Ok(Ok(Some((store, fence)))) => self.lead(store, fence, controllers),
                    Ok(Ok(None)) => {}
                    Ok(Err(error)) => tracing::warn!(%error, "cannot take the lead"),
                    Err(_) => tracing::warn!("cannot take the lead: the database is slow"),
                }
            }
        }
        self.roll.send_if_modified(|known| std::mem::replace(known, roll.clone()) != roll);
        Ok(())
    }

    fn lead(&self, store: Store, fence: Fence, controllers: &mut JoinSet<()>) {
        tracing::info!(epoch = fence.epoch, "this node leads");
        let context = Context { store, flux: self.context.flux.under(fence), ..self.context.clone() };
        controllers.spawn(deploy::run_deployments(context.clone()));
        controllers.spawn(schedule::run_schedules(context.clone()));
        controllers.spawn(acme::keep_certificates(context.clone(), self.acme.clone()));
        controllers.spawn(fleet::reclaim(context.clone()));
        controllers.spawn(crate::data::run(context.clone()));
        controllers.spawn(notify::deliver(context.clone()));
        controllers.spawn(notify::raise_alarms(context.clone()));
        controllers.spawn(cloud::run(context.clone()));
        controllers.spawn(billing::follow(context.clone()));
        controllers.spawn(housekeeping::prune(context.clone()));
        self.term.send_replace(Some(context));
    }

    async fn step_down(&self, controllers: &mut JoinSet<()>) {
        if self.term.send_if_modified(|term| term.take().is_some()) {
            tracing::warn!("this node no longer leads");
        }
        controllers.shutdown().await;
    }
}
