//! coolmesh as its users meet it: the real programs, on hosts in the lab. These tests need root.

mod agent;
mod calls;
mod coolify;
mod deployments;
mod discovery;
mod doctor;
mod faults;
mod ingress;
mod isolation;
mod joining;
mod lab;
mod network;
mod one_host;
mod primitives;
mod replication;
mod reporting;
mod scene;
mod standalone;
mod user;
mod workloads;
