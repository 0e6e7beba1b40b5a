//! coolmesh as its users meet it: the real programs, on hosts in the lab. These tests need root.

mod agent;
mod deployments;
mod discovery;
mod faults;
mod isolation;
mod joining;
mod lab;
mod one_host;
mod primitives;
mod replication;
mod reporting;
mod scene;
mod user;
