//! Deployments, as a reconciler over stored state.
//!
//! A state is committed before it is acted on, by compare-and-swap, and its step may run any number of
//! times. Nothing is kept in memory between steps, so carrying on after a restart needs no code of its own.

mod build;
mod commands;
mod containers;
mod driver;
mod heal;
mod health;
mod images;
mod place;
mod rollout;
mod step;
mod survey;
mod traffic;

use std::time::Duration;

pub use heal::heal;
pub use survey::Survey;

use crate::{
    drivers::{Drivers, Due},
    serve::Context,
};

/// Keeps a driver running for the oldest unfinished deployment of each application. Past the limit,
/// later ones stay pending, with no deadline running.
pub async fn run_deployments(context: Context) {
    let due = |context: Context| async move {
        Ok(Due { now: context.store.read().await?.due_deployments().await?, next: None })
    };
    Drivers { what: "deployments", most_at_once: 128, pause: Duration::ZERO }
        .run(context, due, driver::drive)
        .await;
}
