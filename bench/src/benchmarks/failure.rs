use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};

use super::{Setup, Sizes};
use crate::{
    measure::{await_each, percentile},
    report::{Check, Target},
    systems::{Cluster, Endpoint},
};

const PACE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(120));

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let sizes = &setup.sizes;
    let ours = setup.coolmesh(sizes.nodes, |cluster| seconds(cluster, sizes))?;
    let consul = setup.consul(sizes.nodes, |cluster| seconds(cluster, sizes))?;
    let consul = Target::relative((1, 2), "Consul", consul.map(|samples| percentile(&samples, 50)));
    let work = |which| {
        format!("A silent host out of DNS on {} others, {which} of {}", sizes.nodes - 1, sizes.silences)
    };
    Ok(vec![
        Check::at_most(work("slowest"), percentile(&ours, 100), "s", Target::Fixed(3.0)),
        Check::at_most(work("median"), percentile(&ours, 50), "s", consul),
    ])
}

/// Freezes a different node in each round, and lets it come back before the next.
fn seconds(cluster: &impl Cluster, sizes: &Sizes) -> Result<Vec<f64>> {
    cluster.warm_up()?;
    let round = |victim: usize| {
        let (pid, endpoint) = (cluster.pids()[victim], Endpoint::new(victim));
        let others = (0..sizes.nodes).filter(|&node| node != victim);
        thread::sleep(sizes.settling + Duration::from_millis(rand::random_range(0..1000)));
        await_each("a live host's endpoint", others.clone(), PACE, |node| cluster.sees(node, endpoint))?;

        let start = Instant::now();
        kill(pid, Signal::SIGSTOP)?;
        await_each("a silent host to go", others.clone(), PACE, |node| Ok(!cluster.sees(node, endpoint)?))?;
        let took = start.elapsed();
        kill(pid, Signal::SIGCONT)?;
        await_each("a host to come back", others, PACE, |node| cluster.sees(node, endpoint))?;
        Ok(took.as_secs_f64())
    };
    (cluster.servers()..sizes.nodes).rev().take(sizes.silences).map(round).collect()
}
