//! The control plane: intent, its API and its controllers.
//!
//! The API and enrolment only write intent to the store. The loops in `deploy` and `fleet` read it, and
//! command hosts through Flux.

pub mod api;
mod clock;
mod deploy;
mod enrol;
mod error;
mod fleet;
mod flux;
mod http;
pub mod ids;
mod model;
mod serve;
mod setup;
mod store;
#[cfg(test)]
mod tests;
mod timing;
mod vault;

pub use serve::{ServeOptions, serve};
pub use setup::{Initialised, init};
