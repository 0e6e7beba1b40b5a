//! coold, the agent on each host. It runs a closed set of primitives, and knows nothing of apps.

mod agent;
mod call;
mod cli;
mod daemon;
mod data_dir;
mod discovery;
pub mod dns;
mod doctor;
mod enrol;
mod executor;
mod helper;
mod history;
mod link;
mod local;
mod logging;
mod machine;
mod metrics;
mod network;
mod pin;
mod podman;
mod process;
mod runtime;
mod settings;
mod standalone;
mod table;
mod wait;

pub use cli::main;
