//! The lab keeps its own promises, on which every other test rests.

mod commands;
mod links;
mod mesh_only;
mod nat;
mod nodes;
mod programs;

use std::{fs, net::Ipv4Addr, path::Path, process::Command};

use anyhow::Result;
use coolmesh_lab::{Manifest, Run};

use crate::scene::{Scene, program, until};

fn lab(verb: &str, dir: &Path) -> Result<Command> {
    let mut command = program("lab")?;
    command.args([verb, "--dir"]).arg(dir);
    Ok(command)
}

fn saved(dir: &Path) -> Result<Manifest> {
    Ok(serde_json::from_slice(&fs::read(dir.join("lab.json"))?)?)
}

fn reaches(scene: &Scene, from: &str, to: &str) -> Result<bool> {
    pings(scene, from, scene.manifest.host(to)?.address)
}

/// One ping may be lost, as just after a boot.
fn await_reach(scene: &Scene, from: &str, to: &str) -> Result<()> {
    until(&format!("{from} to reach {to}"), || reaches(scene, from, to))
}

fn pings(scene: &Scene, from: &str, to: Ipv4Addr) -> Result<bool> {
    Ok(scene.on(from, "busybox")?.args(["ping", "-c1", "-W1", &to.to_string()]).finish()?.status.success())
}
