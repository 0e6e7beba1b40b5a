use std::ops::RangeInclusive;

use anyhow::Result;
use coolmesh_lab::wait;

use super::Setup;
use crate::{
    measure::{await_each, largest},
    process::resident_mib,
    report::{Check, Target},
    systems::{COUNT_PACE, Cluster, Endpoint, coolmesh::Coolmesh},
};

const NODES: usize = 4;
const ENDPOINTS: usize = 1000;
const TRANSACTION: usize = 50;
/// The updates of each endpoint after which the baseline is taken.
const EARLY_UPDATES: u16 = 10;

/// Each of the largest node.
struct Footprint {
    disk_mib: f64,
    resident_mib: f64,
}

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let updates = setup.sizes.updates;
    // An update changes the port. Port 1 is the first registration.
    let (early, late) = setup.coolmesh(NODES, |cluster| {
        Ok((churn(cluster, 1..=1 + EARLY_UPDATES)?, churn(cluster, 2 + EARLY_UPDATES..=1 + updates)?))
    })?;
    let check = |what, late, early| {
        let work =
            format!("{what} after {} updates to {ENDPOINTS} endpoints", usize::from(updates) * ENDPOINTS);
        Check::at_most(work, late, "MiB", Target::relative((2, 1), "that after 10000", Some(early)))
    };
    Ok(vec![
        check("Database", late.disk_mib, early.disk_mib),
        check("Memory", late.resident_mib, early.resident_mib),
    ])
}

/// Gives every endpoint each of the ports in turn, and measures once every node has committed the last.
fn churn(cluster: &Coolmesh, ports: RangeInclusive<u16>) -> Result<Footprint> {
    wait::each(0..NODES, |node| {
        ports.clone().try_for_each(|port| {
            let own: Vec<_> =
                (node..ENDPOINTS).step_by(NODES).map(|number| Endpoint { number, port }).collect();
            own.chunks(TRANSACTION).try_for_each(|transaction| cluster.register(node, transaction))
        })
    })?;
    await_each("the last update", 0..NODES, COUNT_PACE, |node| {
        Ok(cluster.stored_with_port(node, *ports.end())? == ENDPOINTS)
    })?;
    Ok(Footprint {
        disk_mib: largest((0..NODES).map(|node| cluster.disk_mib(node)))?,
        resident_mib: largest(cluster.pids().into_iter().map(resident_mib))?,
    })
}
