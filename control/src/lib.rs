//! The control plane: intent, its API and its controllers.
//!
//! Every node serves the API, webhooks and enrolment, which only write intent to the store. On the one that
//! leads, the loops in `deploy`, `fleet`, `acme`, `schedule`, `notify`, `cloud` and `billing` read it, and
//! command hosts through Flux.

mod acme;
pub mod api;
mod backup;
mod billing;
mod clock;
mod cloud;
pub mod compose;
mod data;
mod deploy;
mod drivers;
mod enrol;
mod error;
mod fleet;
mod flux;
mod folder;
mod hooks;
mod housekeeping;
mod http;
mod https;
mod identity;
pub mod ids;
mod lead;
mod limiter;
mod metrics;
mod model;
mod notify;
mod outbound;
pub mod planner;
mod schedule;
mod serve;
mod setup;
mod store;
#[cfg(test)]
mod tests;
mod timing;
pub mod types;
mod vault;
mod workload;

pub use acme::{AcmeOptions, LETS_ENCRYPT};
pub use backup::{BackupHeader, backup, restore};
pub use https::HttpsOptions;
pub use serve::{Endpoints, ServeOptions, serve};
pub use setup::{Entrance, Initialised, entrance, init, public_url, setup_secret};
