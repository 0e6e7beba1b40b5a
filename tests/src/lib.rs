//! Real coolmesh hosts on one machine, out of namespaces, with no route out.
//!
//! [`Lab`] does all that the `lab` command does, and a little more for tests and benchmarks. Every
//! call blocks. A lab is its folder: any process may open it, and it runs until [`Lab::down`].

mod authority;
pub mod browser;
mod cgroups;
mod chaos;
mod cli;
mod cloud;
mod cluster;
mod database;
mod door;
pub mod drills;
mod engines;
mod flux;
pub mod http;
mod images;
mod lab;
mod load;
mod manifest;
mod network;
mod node;
mod options;
mod process;
mod programs;
mod relay;
mod run;
mod setup;
mod state;
pub mod wait;

pub use authority::{ROUTER_CERTIFICATE, ROUTER_KEY};
pub use cgroups::Layout;
pub use chaos::chaos;
pub use cli::main;
pub use cloud::{CLOUD_TOKEN, Cloud, Machine, Mishap, OTHER_CLOUD_TOKEN};
pub use cluster::{PACKAGES, Service};
pub use database::postgres_folder;
pub use engines::{S3, S3_ACCESS_KEY, S3_BUCKET, S3_SECRET_KEY};
pub use flux::{Answer, Call, Flux, Pending, Streamed, Transcript};
pub use images::{
    CADDY as CADDY_IMAGE, GRACEFUL_SERVER, PRIVATE as PRIVATE_IMAGE, REGISTRY_PASSWORD, REGISTRY_USER,
    WEB as WEB_IMAGE, WEB_PAGE,
};
pub use lab::Lab;
pub use load::{Load, Tally};
pub use manifest::{Control, Host, Manifest};
pub use nix::sys::signal::Signal;
pub use node::SYSTEM_PATH;
pub use options::{Options, binaries};
pub use relay::Impairment;
pub use run::{Finished, Run};
pub use state::{CONTROL, DATABASE, Kind, NET};
