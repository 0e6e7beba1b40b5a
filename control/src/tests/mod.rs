//! The whole control plane, in process, against a scripted Flux.

mod access;
mod api;
mod backups;
mod builds;
mod deployments;
mod enrolment;
mod faults;
mod fleet;
mod harness;
mod healing;
mod hosts;
mod lifecycle;
mod nodes;
mod placement;
mod postgres;
mod routing;
mod schedules;
mod store;
mod variables;
mod webhooks;
mod world;
