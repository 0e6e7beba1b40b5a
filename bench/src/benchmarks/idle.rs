use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Setup, Sizes};
use crate::{
    measure::largest,
    process::{cpu_time, resident_mib},
    report::{Check, Target},
    systems::Cluster,
};

struct Usage {
    /// Of the largest agent.
    resident_mib: f64,
    /// The mean over the agents, of one core.
    cpu_percent: f64,
}

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let (sizes, nodes) = (&setup.sizes, setup.sizes.nodes);
    let ours = setup.coolmesh(nodes, |cluster| usage(cluster, sizes))?;
    let consul = setup.consul(nodes, |cluster| usage(cluster, sizes))?;
    let consul = Target::relative((1, 1), "Consul", consul.map(|usage| usage.cpu_percent));
    Ok(vec![
        Check::at_most(
            format!("Idle memory, largest of {nodes} nodes"),
            ours.resident_mib,
            "MiB",
            Target::Fixed(20.0),
        ),
        Check::at_most(format!("Idle CPU of one of {nodes} nodes"), ours.cpu_percent, "%", consul),
    ])
}

fn usage(cluster: &impl Cluster, sizes: &Sizes) -> Result<Usage> {
    cluster.warm_up()?;
    thread::sleep(sizes.settling);
    let agents = cluster.pids().split_off(cluster.servers());
    let spent = || agents.iter().map(|&pid| cpu_time(pid)).sum::<Result<Duration>>();
    let (start, before) = (Instant::now(), spent()?);
    thread::sleep(sizes.idling);
    let cpu_percent = (spent()? - before).div_duration_f64(start.elapsed()) * 100.0 / agents.len() as f64;
    Ok(Usage { resident_mib: largest(agents.into_iter().map(resident_mib))?, cpu_percent })
}
