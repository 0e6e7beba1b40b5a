//! The benchmarks. Each starts what it measures, one system at a time, and stops it.

mod agents;
mod bulk;
mod calls;
mod churn;
mod containers;
mod dashboard;
mod dns;
mod failure;
mod faults;
mod footprint;
mod idle;
mod listing;
mod log;
mod planning;
mod propagation;
mod reload;
mod rollouts;
mod scale;
mod stability;
mod startup;

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;
use coolmesh_lab::Options;
use serde::Serialize;

use crate::{
    report::Check,
    sandbox::Sandbox,
    systems::{Programs, consul::Consul, coolmesh::Coolmesh, corrosion::Corrosion},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Benchmark {
    /// From a registration to its answer on every node
    Propagation,
    /// From a host's silence to its absence from DNS
    Failure,
    /// Live hosts declared dead under loss, load and delay (needs root)
    Stability,
    /// Many endpoints to every replica and to a new one, and their memory
    Bulk,
    /// Memory and CPU with nothing to do
    Idle,
    /// DNS queries per second
    Dns,
    /// Growth of storage and memory under endless updates
    Churn,
    /// Latency and traffic of 1,000 simulated nodes
    Scale,
    /// Round trip and rate of calls through Flux to coold
    Calls,
    /// Flux's memory with 10,000 agents, and their return after its restart
    Agents,
    /// Memory and other calls while a large log goes to a slow reader (needs root)
    Log,
    /// Memory and CPU of coold with 100 idle containers (needs root)
    Containers,
    /// Failed requests during rollouts and rollbacks (needs root)
    Rollouts,
    /// Failed requests while domains are added, and while Caddy reloads (needs root)
    Reload,
    /// From the API call to the first response, of one app and of many (needs root)
    Startup,
    /// Placing 10,000 replicas
    Planning,
    /// A page of applications, among 100 and among 10,000
    Listing,
    /// Pages in Chromium with 200 hosts and 2,000 resources, and a log of 100,000 lines (needs root)
    Dashboard,
    /// Idle memory of all three programs (needs root)
    Footprint,
    /// The loss of the leader, the control plane, a host and a region, under load (needs root)
    Faults,
}

impl Benchmark {
    pub fn run(self, setup: &Setup) -> Result<Vec<Check>> {
        match self {
            Self::Propagation => propagation::run(setup),
            Self::Failure => failure::run(setup),
            Self::Stability => stability::run(setup),
            Self::Bulk => bulk::run(setup),
            Self::Idle => idle::run(setup),
            Self::Dns => dns::run(setup),
            Self::Churn => churn::run(setup),
            Self::Scale => scale::run(setup),
            Self::Calls => calls::run(setup),
            Self::Agents => agents::run(setup),
            Self::Log => log::run(setup),
            Self::Containers => containers::run(setup),
            Self::Rollouts => rollouts::run(setup),
            Self::Reload => reload::run(setup),
            Self::Startup => startup::run(setup),
            Self::Planning => planning::run(),
            Self::Listing => listing::run(setup),
            Self::Dashboard => dashboard::run(setup),
            Self::Footprint => footprint::run(setup),
            Self::Faults => faults::run(setup),
        }
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub struct Setup {
    pub sandbox: Sandbox,
    pub programs: Programs,
    pub sizes: Sizes,
}

pub struct Sizes {
    nodes: usize,
    writes: usize,
    silences: usize,
    /// How long a new cluster is left alone before it counts as idle.
    settling: Duration,
    idling: Duration,
    hardship: Duration,
    endpoints: usize,
    dns_seconds: u32,
    /// How many times each churning endpoint is updated.
    updates: u16,
    /// The two simulated clusters have its square and its cube of nodes.
    simulated_root: usize,
    /// How long each system is called in each round.
    calling: Duration,
    pub agents: usize,
    log_mib: usize,
    /// How long the log's reader stops reading.
    stall: Duration,
    containers: usize,
    rollbacks: usize,
    startups: usize,
    /// A multiple of three.
    apps: usize,
    /// The larger of the two numbers of applications.
    listed: usize,
    shown_hosts: usize,
    shown_resources: usize,
    shown_lines: usize,
    /// At how many of a deployment's steps the leader loses power.
    takeovers: usize,
    partition: Duration,
}

impl Sizes {
    pub const FULL: Self = Self {
        nodes: 20,
        writes: 200,
        silences: 5,
        settling: Duration::from_secs(15),
        idling: Duration::from_secs(60),
        hardship: Duration::from_secs(600),
        endpoints: 100_000,
        dns_seconds: 5,
        updates: 1000,
        simulated_root: 10,
        calling: Duration::from_secs(1),
        agents: 10_000,
        log_mib: 1024,
        stall: Duration::from_secs(5),
        containers: 100,
        rollbacks: 5,
        startups: 11,
        apps: 30,
        listed: 10_000,
        shown_hosts: 200,
        shown_resources: 2000,
        shown_lines: 100_000,
        takeovers: 8,
        partition: Duration::from_secs(60),
    };
    pub const QUICK: Self = Self {
        nodes: 5,
        writes: 10,
        silences: 1,
        settling: Duration::from_secs(1),
        idling: Duration::from_secs(3),
        hardship: Duration::from_secs(15),
        endpoints: 2000,
        dns_seconds: 1,
        updates: 20,
        simulated_root: 4,
        calling: Duration::from_millis(250),
        agents: 200,
        log_mib: 16,
        stall: Duration::from_secs(1),
        containers: 4,
        rollbacks: 1,
        startups: 3,
        apps: 6,
        listed: 500,
        shown_hosts: 8,
        shown_resources: 100,
        shown_lines: 2000,
        takeovers: 1,
        partition: Duration::from_secs(15),
    };
}

/// Each starts a cluster, measures it and stops it. An absent peer gives `None`.
impl Setup {
    fn coolmesh<T>(&self, size: usize, measure: impl FnOnce(&mut Coolmesh) -> Result<T>) -> Result<T> {
        measured(Coolmesh::start(&self.sandbox, size), measure)
    }

    /// Full hosts, with Podman, and their control plane.
    fn hosts<T>(&self, hosts: usize, measure: impl FnOnce(&mut Coolmesh) -> Result<T>) -> Result<T> {
        measured(Coolmesh::start_lab(&self.sandbox, &Options { hosts, ..Options::default() }), measure)
    }

    fn consul<T>(&self, size: usize, measure: impl FnOnce(&mut Consul) -> Result<T>) -> Result<Option<T>> {
        let run = |program| measure(&mut Consul::start(program, &self.sandbox, size)?);
        self.programs.consul.as_deref().map(run).transpose().context("Consul")
    }

    fn corrosion<T>(
        &self,
        size: usize,
        measure: impl FnOnce(&mut Corrosion) -> Result<T>,
    ) -> Result<Option<T>> {
        let run = |program| measure(&mut Corrosion::start(program, &self.sandbox, size)?);
        self.programs.corrosion.as_deref().map(run).transpose().context("Corrosion")
    }
}

fn measured<T>(cluster: Result<Coolmesh>, measure: impl FnOnce(&mut Coolmesh) -> Result<T>) -> Result<T> {
    let mut cluster = cluster.context("coolmesh")?;
    measure(&mut cluster)
        .map_err(|error| anyhow::anyhow!("coolmesh: {error:#}\n{}", cluster.lab.log_tails(5)))
}
