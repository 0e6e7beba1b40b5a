//! A real Flux, in this process, between its Unix socket and scripted hosts that dial it over TLS.
#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod dispatch;
mod late;
mod lifecycle;
mod observing;
mod reports;
mod revocation;
mod rig;
mod settings;
mod streamed;
mod streams;
mod terminal;
mod tokens;
