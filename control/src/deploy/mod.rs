//! Deployments, as a reconciler over stored state.
//!
//! A state is committed before it is acted on, by compare-and-swap, and its step may run any number of
//! times. Nothing is kept in memory between steps, so carrying on after a restart needs no code of its own.

mod cutover;
mod driver;
mod health;
mod plan;
mod prepare;
mod redact;
mod step;

use std::collections::HashMap;

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::{error::Result, ids::DeploymentId, serve::Context};

/// The most deployments that run at once; later ones stay pending, with no deadline running.
const MAX_AT_ONCE: usize = 128;

/// Keeps a driver running for the oldest unfinished deployment of each application.
pub async fn schedule(context: Context) {
    let mut drivers: HashMap<DeploymentId, AbortOnDropHandle<()>> = HashMap::new();
    let mut commits = context.store.commits();
    loop {
        match due(&context).await {
            Ok(due) => {
                drivers.retain(|id, driver| due.contains(id) && !driver.is_finished());
                for id in due {
                    if drivers.len() < MAX_AT_ONCE {
                        let start = || {
                            AbortOnDropHandle::new(tokio::spawn(driver::drive(context.clone(), id.clone())))
                        };
                        drivers.entry(id.clone()).or_insert_with(start);
                    }
                }
            }
            Err(error) => tracing::warn!(%error, "cannot list the deployments that are due"),
        }
        let _ = timeout(context.timing.slow_tick, commits.changed()).await;
    }
}

async fn due(context: &Context) -> Result<Vec<DeploymentId>> {
    context.store.read().await?.due_deployments().await
}
