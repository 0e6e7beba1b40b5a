//! Real coolmesh hosts on one machine, out of namespaces, with no route out.
//!
//! [`Lab`] does all that the `lab` command does, and a little more for tests and benchmarks. Every
//! call blocks. A lab is its folder: any process may open it, and it runs until [`Lab::down`].

mod cgroups;
mod cli;
mod cluster;
mod door;
mod flux;
pub mod http;
mod images;
mod lab;
mod manifest;
mod network;
mod node;
mod process;
mod relay;
mod run;
mod setup;
mod state;
pub mod wait;

pub use cgroups::Layout;
pub use cli::main;
pub use cluster::Service;
pub use flux::Flux;
pub use images::{CADDY as CADDY_IMAGE, WEB as WEB_IMAGE, WEB_PAGE};
pub use lab::Lab;
pub use manifest::{Control, Host, Manifest};
pub use nix::sys::signal::Signal;
pub use node::SYSTEM_PATH;
pub use relay::Impairment;
pub use run::{Finished, Run};
pub use setup::{Options, binaries};
pub use state::{CONTROL, Kind, NET};
