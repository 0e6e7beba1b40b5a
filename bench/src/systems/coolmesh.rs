//! coolmesh in the lab, written to through Flux.

use std::{
    fs,
    net::SocketAddr,
    panic::resume_unwind,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use coolmesh_lab::{Call, Flux, Kind, Lab, Options};
use coolmesh_schema::{
    names::{HostId, Namespace},
    network::ZONE,
    primitives::{Registration, ServicesRegister},
};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::{COUNT_PACE, Cluster, Endpoint, Replicas, SIGHT_PACE, resolve};
use crate::{measure::await_each, sandbox::Sandbox};

const DATA_DIR: &str = "/var/lib/coolmesh/coold";
const COUNT: &str = "SELECT count(*) FROM endpoints";

pub struct Coolmesh {
    pub lab: Lab,
    pub flux: Flux,
    pub nodes: Vec<Node>,
    _folder: TempDir,
}

pub struct Node {
    pub id: HostId,
    pub dns: SocketAddr,
    pid: Pid,
    data_dir: PathBuf,
}

impl Coolmesh {
    /// `coold --no-runtime` on loopback.
    pub fn start(sandbox: &Sandbox, hosts: usize) -> Result<Self> {
        Self::start_lab(sandbox, &Options { kind: Kind::MeshOnly, hosts, ..Options::default() })
    }

    pub fn start_lab(sandbox: &Sandbox, options: &Options) -> Result<Self> {
        let folder = sandbox.folder()?;
        let lab = Lab::up(folder.path(), options)?;
        let mut cluster = Self { flux: lab.flux()?, lab, nodes: Vec::new(), _folder: folder };
        for host in cluster.lab.manifest()?.hosts {
            cluster.nodes.push(Node {
                id: host.id()?.clone(),
                dns: host.dns.context("a host has no DNS address")?,
                pid: Pid::from_raw(host.pid.context("coold has ended")?),
                data_dir: cluster.lab.path(&host.name, DATA_DIR)?,
            });
        }
        Ok(cluster)
    }

    /// The first host's reply to a command that must succeed.
    pub fn call(&self, command: Value) -> Result<Value> {
        let verb = command["type"].to_string();
        self.flux.send(&Call::new(&self.nodes[0].id, command))?.data().context(verb)
    }

    pub fn dns_name(endpoint: Endpoint) -> String {
        format!("{}.{}.{ZONE}.", endpoint.service(), Namespace::default())
    }

    pub fn stored_with_port(&self, node: usize, port: u16) -> Result<usize> {
        count(&self.nodes[node].data_dir, &format!("SELECT count(*) FROM endpoints WHERE port = {port}"))
    }

    /// All that the node keeps on disk but its log: the database with its write-ahead log, and keys.
    pub fn disk_mib(&self, node: usize) -> Result<f64> {
        let (mut folders, mut bytes) = (vec![self.nodes[node].data_dir.clone()], 0);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_none_or(|extension| extension != "log") {
                    bytes += path.metadata()?.len();
                }
            }
        }
        Ok(bytes as f64 / f64::from(1 << 20))
    }
}

impl Cluster for Coolmesh {
    fn pids(&self) -> Vec<Pid> {
        self.nodes.iter().map(|node| node.pid).collect()
    }

    fn register(&self, node: usize, endpoints: &[Endpoint]) -> Result<()> {
        let registration = |endpoint: &Endpoint| {
            Ok(Registration {
                id: endpoint.service().parse()?,
                service: endpoint.service().parse()?,
                namespace: Namespace::default(),
                port: endpoint.port.try_into()?,
                container: None,
                address: Some(endpoint.address()),
                probe: None,
                release: None,
            })
        };
        let endpoints = endpoints.iter().map(registration).collect::<Result<_>>()?;
        self.flux.dispatch(&self.nodes[node].id, &ServicesRegister { endpoints, stage: false }).map(drop)
    }

    fn sees(&self, node: usize, endpoint: Endpoint) -> Result<bool> {
        resolve::gives(self.nodes[node].dns, &Self::dns_name(endpoint), endpoint.address())
    }
}

impl Replicas for Coolmesh {
    fn stored(&self, node: usize) -> Result<usize> {
        count(&self.nodes[node].data_dir, COUNT)
    }

    /// The clock starts once the host has enrolled, which is just before its agent starts. What the
    /// lab does until then, such as starting the control plane, is not the mesh's work.
    fn catch_up(&mut self, rows: usize) -> Result<Duration> {
        let node = self.lab.manifest()?.hosts.len();
        let data_dir = || self.lab.path(&format!("host{}", node + 1), DATA_DIR);
        let failed = AtomicBool::new(false);
        let has_failed = || failed.load(Ordering::Relaxed);
        let time = || {
            await_each("enrolment", [node], SIGHT_PACE, |_| {
                Ok(has_failed() || data_dir()?.join("enrolment.json").exists())
            })?;
            let (start, data_dir) = (Instant::now(), data_dir()?);
            await_each("every row", [node], COUNT_PACE, |_| {
                Ok(has_failed() || count(&data_dir, COUNT)? == rows)
            })?;
            Ok(start.elapsed())
        };
        thread::scope(|scope| {
            let timing = scope.spawn(time);
            self.lab.add().inspect_err(|_| failed.store(true, Ordering::Relaxed))?;
            timing.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

impl Drop for Coolmesh {
    fn drop(&mut self) {
        if let Err(error) = self.lab.clone().down() {
            eprintln!("bench: cannot remove the lab: {error:#}");
        }
    }
}

fn count(data_dir: &Path, sql: &str) -> Result<usize> {
    let rows = coolmesh_mesh::query(&data_dir.join("mesh"), sql, 1)?.rows;
    Ok(rows.first().and_then(|row| row.first()?.as_u64()).context("a count has no value")? as usize)
}
