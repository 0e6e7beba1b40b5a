//! Flux routes typed requests from a Unix socket to the hosts that hold a stream to it.
//!
//! `routing` decides who is asked and whose answer counts, and `auth` who may connect. `callers` faces
//! the control plane, `hosts` the agents, and `reports` tells Laravel what `routing` sees.

mod accept;
mod auth;
mod callers;
mod hosts;
mod http;
mod logging;
mod metrics;
mod program;
mod reports;
mod routing;
mod server;
mod settings;
mod verbs;

pub use crate::{
    logging::start_log,
    program::main,
    server::Flux,
    settings::{Given, Settings},
};
