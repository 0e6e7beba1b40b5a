use std::time::Instant;

use anyhow::Result;
use coolmesh_lab::wait;

use super::Setup;
use crate::{
    measure::{await_each, largest},
    process::resident_mib,
    report::{Check, Target},
    systems::{COUNT_PACE, Endpoint, Replicas},
};

const NODES: usize = 4;
const TRANSACTION: usize = 100;

#[derive(Clone, Copy)]
struct Figures {
    spread_s: f64,
    catch_up_s: f64,
    resident_mib: f64,
}

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let count = setup.sizes.endpoints;
    let ours = setup.coolmesh(NODES, |cluster| measure(cluster, count))?;
    let corrosion = setup.corrosion(NODES, |cluster| measure(cluster, count))?;
    let timed = |work, pick: fn(Figures) -> f64| {
        Check::at_most(work, pick(ours), "s", Target::relative((1, 3), "Corrosion", corrosion.map(pick)))
    };
    let memory = format!("Memory with {count} endpoints, largest of {NODES} nodes");
    Ok(vec![
        timed(format!("{count} endpoints committed on all of {NODES} nodes"), |figures| figures.spread_s),
        timed(format!("A new node commits those {count}"), |figures| figures.catch_up_s),
        Check::at_most(memory, ours.resident_mib, "MiB", Target::Fixed(80.0)),
    ])
}

fn measure(cluster: &mut impl Replicas, count: usize) -> Result<Figures> {
    cluster.warm_up()?;
    let rows = NODES + count;
    let endpoints: Vec<_> = (NODES..rows).map(Endpoint::new).collect();

    let start = Instant::now();
    wait::each(endpoints.chunks(count.div_ceil(NODES)).enumerate(), |(node, share)| {
        share.chunks(TRANSACTION).try_for_each(|transaction| cluster.register(node, transaction))
    })?;
    await_each("every row", 0..NODES, COUNT_PACE, |node| Ok(cluster.stored(node)? == rows))?;
    let spread_s = start.elapsed().as_secs_f64();

    let resident_mib = largest(cluster.pids().into_iter().map(resident_mib))?;
    Ok(Figures { spread_s, resident_mib, catch_up_s: cluster.catch_up(rows)?.as_secs_f64() })
}
