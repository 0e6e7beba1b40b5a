//! Consul: three servers and the rest clients, written to through each agent and read by DNS.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::Command,
};

use anyhow::{Result, ensure};
use coolmesh_lab::http::Request;
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Cluster, Endpoint, resolve};
use crate::{daemon::Daemon, sandbox::Sandbox};

const SERVERS: usize = 3;

pub struct Consul {
    nodes: Vec<Daemon>,
    _folder: TempDir,
}

#[derive(Clone, Copy)]
enum Port {
    Http,
    Dns,
    Gossip,
    Server,
}

/// These ports lie below the lab's, and nothing else listens in the sandbox.
fn address(node: usize, port: Port) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 5000 + 4 * node as u16 + port as u16).into()
}

impl Consul {
    pub fn start(program: &Path, sandbox: &Sandbox, size: usize) -> Result<Self> {
        let folder = sandbox.folder()?;
        let mut nodes = Vec::new();
        for node in 0..size {
            let dir = folder.path().join(node.to_string());
            fs::create_dir(&dir)?;
            fs::write(dir.join("config.json"), config(node).to_string())?;
            let daemon =
                Daemon::start(Command::new(program).args(["agent", "-config-file=config.json"]), &dir)?;
            // One at a time: an agent that finds no server to join waits long before it tries again.
            let answers = || get(node, "/v1/agent/members").map(drop);
            daemon.await_ready("Consul to start", answers)?;
            nodes.push(daemon);
        }
        for (node, daemon) in nodes.iter().enumerate() {
            daemon.await_ready("Consul's catalogue to list every node", || {
                ensure!(
                    get(node, "/v1/catalog/nodes")?.as_array().map(Vec::len) == Some(size),
                    "it does not"
                );
                Ok(())
            })?;
        }
        Ok(Self { nodes, _folder: folder })
    }
}

impl Cluster for Consul {
    fn pids(&self) -> Vec<Pid> {
        self.nodes.iter().map(Daemon::pid).collect()
    }

    fn servers(&self) -> usize {
        SERVERS
    }

    fn register(&self, node: usize, endpoints: &[Endpoint]) -> Result<()> {
        endpoints.iter().try_for_each(|endpoint| {
            let service =
                json!({"Name": endpoint.service(), "Address": endpoint.address(), "Port": endpoint.port});
            let body = &serde_json::to_vec(&service)?;
            let request =
                Request { method: "PUT", body, ..Request::get("consul", "/v1/agent/service/register") };
            request.send(address(node, Port::Http))?.checked().map(drop)
        })
    }

    fn sees(&self, node: usize, endpoint: Endpoint) -> Result<bool> {
        let name = format!("{}.service.consul.", endpoint.service());
        resolve::gives(address(node, Port::Dns), &name, endpoint.address())
    }
}

fn config(node: usize) -> Value {
    let port = |port| address(node, port).port();
    json!({
        "node_name": format!("node-{node}"),
        "data_dir": "data",
        "bind_addr": Ipv4Addr::LOCALHOST,
        "server": node < SERVERS,
        "bootstrap_expect": if node < SERVERS { SERVERS } else { 0 },
        "retry_join": [address(0, Port::Gossip)],
        "ports": {
            "http": port(Port::Http),
            "dns": port(Port::Dns),
            "serf_lan": port(Port::Gossip),
            "server": port(Port::Server),
            "serf_wan": -1,
        },
        // Its makers' setting for production; the default is five times slower.
        "performance": {"raft_multiplier": 1},
        "disable_update_check": true,
    })
}

fn get(node: usize, path: &str) -> Result<Value> {
    Ok(serde_json::from_str(&Request::get("consul", path).send(address(node, Port::Http))?.checked()?.body)?)
}
