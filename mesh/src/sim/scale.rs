//! How latency and traffic grow with the size of a cluster.

use std::time::Duration;

use rand::RngExt;

use super::{Simulation, delays, model::put};

/// One-way delays in milliseconds, like those between two American coasts, Europe, Asia and Brazil.
const WORLD: [[u64; 5]; 5] = [
    [0, 35, 40, 110, 60],
    [35, 0, 70, 85, 90],
    [40, 70, 0, 80, 100],
    [110, 85, 80, 0, 160],
    [60, 90, 100, 160, 0],
];
const JITTER: Duration = Duration::from_micros(500);
/// Long enough for links to be made, and for those that are not needed to be closed.
const WARM_UP: Duration = Duration::from_secs(13);
const IDLE: Duration = Duration::from_secs(5);
const WRITE_LIMIT: Duration = Duration::from_secs(10);

/// Simulated figures. Bytes are the protocol's own, without the headers of QUIC, UDP and IP.
#[derive(Debug, Clone, PartialEq)]
pub struct Scale {
    pub longest_one_way: Duration,
    /// From a write until the last host has it: the median and the 99th percentile of the writes.
    pub p50_to_all: Duration,
    pub p99_to_all: Duration,
    /// What a host sends for each write of the cluster, anti-entropy included: the mean over the
    /// hosts, and the busiest host's.
    pub bytes_per_write: f64,
    pub most_bytes_per_write: f64,
    /// What a host sends each second while nothing is written, on average.
    pub idle_bytes_per_second: f64,
    pub mean_links: f64,
    pub most_links: usize,
    /// Live hosts that anyone took for dead.
    pub false_verdicts: usize,
}

/// Deals `hosts` to up to five `regions`, and makes `writes` writes, one at a time, at random hosts.
pub fn scale(seed: u64, hosts: usize, regions: usize, writes: usize) -> Result<Scale, String> {
    if !(1..=WORLD.len()).contains(&regions) || hosts < 2 || writes == 0 {
        return Err(format!("it takes 1 to {} regions, two hosts and a write", WORLD.len()));
    }
    let delays = delays(regions, |from, to| Duration::from_millis(WORLD[from][to]));
    let longest_one_way = delays.iter().flatten().copied().max().unwrap_or_default();
    let mut sim = Simulation::new(seed, hosts, delays);
    sim.network.jitter = JITTER;
    sim.boot_acquainted();
    sim.run_for(WARM_UP);

    take_traffic(&mut sim);
    sim.run_for(IDLE);
    let idle: u64 = take_traffic(&mut sim).iter().map(|(frames, datagrams)| frames + datagrams).sum();

    let latencies = (0..writes)
        .map(|n| time_write(&mut sim, n).ok_or(format!("seed {seed}: write {n} did not reach every host")));
    let mut latencies = latencies.collect::<Result<Vec<_>, _>>()?;
    latencies.sort_unstable();
    let percentile = |percent: usize| latencies[(writes * percent).div_ceil(100) - 1];
    let per_write: Vec<_> =
        take_traffic(&mut sim).iter().map(|(frames, _)| *frames as f64 / writes as f64).collect();
    let links: Vec<_> = sim.running().map(|(_, process)| process.overlay.neighbours()).collect();
    Ok(Scale {
        longest_one_way,
        p50_to_all: percentile(50),
        p99_to_all: percentile(99),
        bytes_per_write: per_write.iter().sum::<f64>() / hosts as f64,
        most_bytes_per_write: per_write.iter().copied().fold(0.0, f64::max),
        idle_bytes_per_second: idle as f64 / hosts as f64 / IDLE.as_secs_f64(),
        mean_links: links.iter().sum::<usize>() as f64 / hosts as f64,
        most_links: links.iter().copied().max().unwrap_or_default(),
        false_verdicts: sim.verdicts.len(),
    })
}

/// How long a write at a random host takes to reach every running host.
pub(super) fn time_write(sim: &mut Simulation, value: usize) -> Option<Duration> {
    let mut lacking: std::collections::BTreeSet<_> = sim.running().map(|(index, _)| index).collect();
    let origin = *lacking.iter().nth(sim.rng.random_range(0..lacking.len()))?;
    let (start, position) = (sim.now, sim.write(origin, put("k", value as u64)).ok()?);
    lacking.remove(&origin);
    while !lacking.is_empty() {
        let host = sim.step(start + WRITE_LIMIT)?;
        if sim.has(host, origin, &position) {
            lacking.remove(&host);
        }
    }
    Some(sim.now - start)
}

/// Each host's bytes in frames and in datagrams since the last call.
fn take_traffic(sim: &mut Simulation) -> Vec<(u64, u64)> {
    let sites = sim.network.sites.iter_mut();
    sites
        .map(|site| (std::mem::take(&mut site.frame_bytes), std::mem::take(&mut site.datagram_bytes)))
        .collect()
}
