//! coold, the agent on each host. It runs a closed set of primitives, and knows nothing of apps.

mod agent;
mod cli;
mod daemon;
mod data_dir;
mod discovery;
pub mod dns;
mod enrol;
mod executor;
mod link;
mod local;
mod network;
mod podman;
mod process;
mod runtime;
mod settings;
mod table;
mod wait;

pub use cli::main;
