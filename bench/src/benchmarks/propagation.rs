use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{Setup, Sizes};
use crate::{
    measure::{await_each, percentile},
    report::{Check, Target},
    systems::{Cluster, Endpoint, SIGHT_PACE},
};

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let (sizes, nodes) = (&setup.sizes, setup.sizes.nodes);
    let ours = setup.coolmesh(nodes, |cluster| latencies_ms(cluster, sizes))?;
    let consul = setup.consul(nodes, |cluster| latencies_ms(cluster, sizes))?;
    let corrosion = setup.corrosion(nodes, |cluster| latencies_ms(cluster, sizes))?;
    let check = |percent, divisor, peer, theirs: &Option<Vec<f64>>| {
        let theirs = theirs.as_ref().map(|samples| percentile(samples, percent));
        let work = format!("A registration answered on all of {nodes} nodes, p{percent}");
        Check::at_most(work, percentile(&ours, percent), "ms", Target::relative((1, divisor), peer, theirs))
    };
    Ok(vec![
        check(50, 8, "Consul", &consul),
        check(95, 5, "Consul", &consul),
        check(95, 10, "Corrosion", &corrosion),
    ])
}

fn latencies_ms(cluster: &impl Cluster, sizes: &Sizes) -> Result<Vec<f64>> {
    cluster.warm_up()?;
    thread::sleep(sizes.settling);
    let latency = |number| {
        let (writer, endpoint) = (rand::random_range(0..sizes.nodes), Endpoint::new(sizes.nodes + number));
        ensure!(!cluster.sees(writer, endpoint)?, "{} is there before it is written", endpoint.service());
        // An uneven pause keeps the writes out of step with any timer of the system's.
        thread::sleep(Duration::from_millis(rand::random_range(50..150)));
        let start = Instant::now();
        cluster.register(writer, &[endpoint])?;
        await_each("a write", 0..sizes.nodes, SIGHT_PACE, |node| cluster.sees(node, endpoint))?;
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    };
    (0..sizes.writes).map(latency).collect()
}
