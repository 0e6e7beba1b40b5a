//! coolmesh as its users meet it: the real programs, on hosts in the lab. These tests need root.

mod agent;
mod apps;
mod calls;
mod coolify;
mod dashboard;
mod deployments;
mod discovery;
mod doctor;
mod faults;
mod fuzzing;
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
mod survival;
mod user;
mod workloads;

/// Tests start in the order of their names, and this one's long build should overlap all the others.
#[test]
fn a_cargo_install_deploys_an_app() -> anyhow::Result<()> {
    one_host::cargo_install_gives_programs_that_deploy_an_app_on_a_bare_host()
}
