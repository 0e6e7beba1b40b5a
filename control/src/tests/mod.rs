//! The whole control plane, in process, against a scripted Flux.

mod access;
mod api;
mod deployments;
mod enrolment;
mod faults;
mod fleet;
mod harness;
mod hosts;
mod store;
