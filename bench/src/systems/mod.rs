//! coolmesh and its peers, behind one interface, so that each benchmark is the same code for all.

mod agent;
pub mod apps;
pub mod consul;
pub mod coolmesh;
pub mod corrosion;
pub mod echo;
pub mod fleet;
pub mod flux;
pub mod nsd;
mod resolve;
pub mod socket;
mod tls;

use std::{
    collections::BTreeMap,
    env,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use coolmesh_lab::{Run, SYSTEM_PATH};
use nix::unistd::Pid;

use crate::measure::await_each;

/// How often to ask whether a node sees a write, and for how long.
pub const SIGHT_PACE: (Duration, Duration) = (Duration::from_micros(500), Duration::from_secs(120));
/// The same for counting a node's rows, which costs more.
pub const COUNT_PACE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(600));

/// The one endpoint of service number `number`.
#[derive(Debug, Clone, Copy)]
pub struct Endpoint {
    pub number: usize,
    pub port: u16,
}

impl Endpoint {
    pub fn new(number: usize) -> Self {
        Self { number, port: 80 }
    }

    pub fn service(self) -> String {
        format!("service-{}", self.number)
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(0xAC10_0001 + self.number as u32)
    }
}

/// Running nodes, numbered from 0. They are stopped when this is dropped.
pub trait Cluster: Sync {
    fn pids(&self) -> Vec<Pid>;

    /// How many of the first nodes are servers, which are neither stopped nor counted as agents.
    fn servers(&self) -> usize {
        0
    }

    /// One transaction, where the system has them.
    fn register(&self, node: usize, endpoints: &[Endpoint]) -> Result<()>;

    fn sees(&self, node: usize, endpoint: Endpoint) -> Result<bool>;

    /// Returns once a write from each node has reached all. It takes the service numbers below the size.
    fn warm_up(&self) -> Result<()> {
        let size = self.pids().len();
        (0..size).try_for_each(|node| self.register(node, &[Endpoint::new(node)]))?;
        (0..size).try_for_each(|writer| {
            await_each("a first write", 0..size, SIGHT_PACE, |node| self.sees(node, Endpoint::new(writer)))
        })
    }
}

/// A cluster whose nodes each keep every row in SQLite.
pub trait Replicas: Cluster {
    /// How many endpoints the node has committed.
    fn stored(&self, node: usize) -> Result<usize>;

    /// Starts a new node, and returns how long after its start it had committed `rows` endpoints.
    fn catch_up(&mut self, rows: usize) -> Result<Duration>;
}

/// The programs that are not ours; each may be absent.
pub struct Programs {
    pub consul: Option<PathBuf>,
    pub corrosion: Option<PathBuf>,
    pub nsd: Option<PathBuf>,
    pub dnsperf: Option<PathBuf>,
}

impl Programs {
    pub fn find(consul: Option<&Path>, corrosion: Option<&Path>) -> Result<Self> {
        Ok(Self {
            consul: find("consul", consul)?,
            corrosion: find("corrosion", corrosion)?,
            nsd: find("nsd", None)?,
            dnsperf: find("dnsperf", None)?,
        })
    }

    pub fn versions(&self) -> BTreeMap<&'static str, Option<String>> {
        let version = |program: &Option<PathBuf>, argument| {
            let output = Command::new(program.as_ref()?).arg(argument).finish();
            let text = output.map(|output| output.stdout + &output.stderr).unwrap_or_default();
            let mut words = text.split_whitespace().map(|word| word.trim_start_matches('v'));
            let number = words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
            Some(number.unwrap_or("of unknown version").to_owned())
        };
        BTreeMap::from([
            ("Consul", version(&self.consul, "version")),
            ("Corrosion", version(&self.corrosion, "--version")),
            ("NSD", version(&self.nsd, "-v")),
            ("coolmesh", Some(coolmesh_schema::VERSION.into())),
        ])
    }
}

fn find(name: &str, given: Option<&Path>) -> Result<Option<PathBuf>> {
    if let Some(path) = given {
        ensure!(path.is_file(), "--{name}: {} is not a file", path.display());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(env::split_paths(SYSTEM_PATH));
    let found =
        given.map(Path::to_owned).or_else(|| folders.map(|dir| dir.join(name)).find(|path| path.is_file()));
    Ok(found.map(std::path::absolute).transpose()?)
}
