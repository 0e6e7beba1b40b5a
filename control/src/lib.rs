//! The control plane: intent, its API and its controllers.
//!
//! The API, webhooks and enrolment only write intent to the store. The loops in `deploy`, `fleet`, `acme` and
//! `schedule` read it, and command hosts through Flux.

mod acme;
pub mod api;
mod clock;
mod deploy;
mod drivers;
mod enrol;
mod error;
mod fleet;
mod flux;
mod hooks;
mod http;
pub mod ids;
mod model;
pub mod planner;
mod schedule;
mod serve;
mod setup;
mod store;
#[cfg(test)]
mod tests;
mod timing;
mod vault;
mod workload;

pub use acme::{AcmeOptions, LETS_ENCRYPT};
pub use serve::{ServeOptions, serve};
pub use setup::{Initialised, init};
