//! The whole control plane, in process, against a scripted Flux.

mod access;
mod api;
mod builds;
mod deployments;
mod enrolment;
mod faults;
mod fleet;
mod harness;
mod hosts;
mod lifecycle;
mod placement;
mod routing;
mod schedules;
mod store;
mod variables;
mod webhooks;
mod world;
