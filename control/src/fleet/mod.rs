//! The hosts as they are: what is known of them, and the loops that keep them as intended.
//!
//! Every loop here is woken but told nothing: it reads the present state, and acts on the difference.

mod caddy;
mod configure;
mod evict;
mod follow;
mod revoke;
mod supervise;
mod sweep;
mod view;
mod wanted;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
pub use revoke::revoke;
pub use supervise::supervise;
use tokio::sync::watch;
pub use view::{Part, Presence, View};
pub use wanted::{APP_LABEL, DEPLOYMENT_LABEL, GRACE_LABEL, registration};

use crate::ids::ClusterId;

/// Each cluster's view.
#[derive(Clone)]
pub struct Fleet {
    views: Arc<Mutex<HashMap<ClusterId, SharedView>>>,
    reconnect: Duration,
}

#[derive(Clone)]
pub struct SharedView(watch::Sender<View>);

impl Fleet {
    pub fn new(reconnect: Duration) -> Self {
        Self { views: Arc::default(), reconnect }
    }

    pub fn view(&self, cluster: &ClusterId) -> SharedView {
        let new = || SharedView(watch::Sender::new(View::new(self.reconnect)));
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

    /// `update` says whether it changed anything.
    fn update(&self, update: impl FnOnce(&mut View) -> bool) {
        self.0.send_if_modified(update);
    }
}
