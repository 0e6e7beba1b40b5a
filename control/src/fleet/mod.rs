//! The hosts as they are: what is known of them, and the loops that keep them as intended.
//!
//! Every loop here is woken but told nothing: it reads the present state, and acts on the difference.

mod absence;
mod announce;
mod caddy;
mod collect;
mod configure;
mod enforce;
mod evict;
mod follow;
mod parted;
mod reclaim;
mod replica;
mod revoke;
mod supervise;
mod sweep;
mod view;
mod wanted;

use std::{collections::HashMap, sync::Arc};

use coolmesh_schema::names::HostId;
pub use follow::SNAPSHOT_TIMEOUT;
use parking_lot::Mutex;
pub use reclaim::reclaim;
pub use replica::{HostFacts, Replica, lag};
pub use revoke::revoke;
pub use supervise::supervise;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
pub use view::{Part, Presence, View};
pub use wanted::{APP_LABEL, DEPLOYMENT_LABEL, GRACE_LABEL, RULE_PREFIX, WantedNow, registrations};

use crate::{flux::CallError, ids::ClusterId, timing::Timing};

/// Each cluster's view.
#[derive(Clone)]
pub struct Fleet {
    views: Arc<Mutex<HashMap<ClusterId, SharedView>>>,
    timing: Timing,
}

#[derive(Clone)]
pub struct SharedView(watch::Sender<View>);

impl Fleet {
    pub fn new(timing: Timing) -> Self {
        Self { views: Arc::default(), timing }
    }

    pub fn view(&self, cluster: &ClusterId) -> SharedView {
        let new = || SharedView(watch::Sender::new(View::new(self.timing)));
        self.views.lock().entry(cluster.clone()).or_insert_with(new).clone()
    }
}

impl SharedView {
    pub fn read<T>(&self, read: impl FnOnce(&View) -> T) -> T {
        read(&self.0.borrow())
    }

    pub fn changes(&self) -> watch::Receiver<View> {
        self.0.subscribe()
    }

    /// Returns once `holds` does. The caller sets the deadline.
    pub async fn reaches(&self, holds: impl FnMut(&View) -> bool) {
        let _ = self.changes().wait_for(holds).await;
    }

    /// Waits for a step's time until `check` passes, or else gives its last reason.
    pub async fn settle(
        &self,
        timing: Timing,
        check: impl Fn(&View) -> Result<(), String>,
    ) -> Result<(), String> {
        let (mut changes, deadline) = (self.changes(), Instant::now() + timing.step);
        loop {
            let checked = check(&changes.borrow_and_update());
            if checked.is_ok() || deadline <= Instant::now() {
                return checked;
            }
            // Presence also changes with time alone.
            let _ = timeout(timing.poll, changes.changed()).await;
        }
    }

    /// Drops work with a host when the mesh loses it, since its stream may hang for long after.
    pub async fn unless_away<T>(
        &self,
        host: &HostId,
        work: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        tokio::select! {
            biased;
            () = self.reaches(|view| view.presence(host) == Presence::Away) => {
                Err(CallError::Unreachable("the host is not connected, or is down in the mesh".into()))
            }
            result = work => result,
        }
    }

    /// `update` says whether it changed anything.
    fn update(&self, update: impl FnOnce(&mut View) -> bool) {
        self.0.send_if_modified(update);
    }
}
