//! Meshes in this process, over real QUIC on loopback and real SQLite files.

mod cluster;
mod faults;
mod properties;
mod replication;
mod store;
mod trust;
