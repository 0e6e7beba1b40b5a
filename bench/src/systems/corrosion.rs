//! Corrosion at its best: plaintext QUIC, one JSON column for each row, and read from its files.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use coolmesh_lab::http::Request;
use nix::unistd::Pid;
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Params};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{COUNT_PACE, Cluster, Endpoint, Replicas};
use crate::{daemon::Daemon, measure::await_each, sandbox::Sandbox};

const SCHEMA: &str = "CREATE TABLE endpoints (id TEXT NOT NULL PRIMARY KEY, body TEXT NOT NULL DEFAULT '');";

pub struct Corrosion {
    program: PathBuf,
    nodes: Vec<Node>,
    folder: TempDir,
}

struct Node {
    database: Mutex<Connection>,
    daemon: Daemon,
}

/// Gossip is on UDP and the API on TCP, so they share a number.
fn address(node: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 7000 + node as u16).into()
}

impl Corrosion {
    pub fn start(program: &Path, sandbox: &Sandbox, size: usize) -> Result<Self> {
        let mut cluster = Self { program: program.into(), nodes: Vec::new(), folder: sandbox.folder()? };
        (0..size).try_for_each(|_| cluster.add())?;
        for node in 0..size {
            cluster.nodes[node].daemon.await_ready("Corrosion to know every member", || {
                let known = cluster.count(node, "SELECT count(*) FROM __corro_members", [])?;
                ensure!(known + 1 >= size, "node {} knows {known} others", node + 1);
                Ok(())
            })?;
        }
        Ok(cluster)
    }

    fn add(&mut self) -> Result<()> {
        let node = self.nodes.len();
        let dir = self.folder.path().join(node.to_string());
        fs::create_dir_all(dir.join("schema"))?;
        fs::write(dir.join("schema/endpoints.sql"), SCHEMA)?;
        fs::write(dir.join("config.toml"), config(node))?;
        let daemon =
            Daemon::start(Command::new(&self.program).args(["--config", "config.toml", "agent"]), &dir)?;
        let database = daemon.await_ready("Corrosion to start", || {
            // Its API comes first: opening the database while it is being made would get in its way.
            std::net::TcpStream::connect(address(node))?;
            let database =
                Connection::open_with_flags(dir.join("state.db"), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            database.prepare("SELECT id FROM endpoints")?;
            Ok(database)
        })?;
        self.nodes.push(Node { database: Mutex::new(database), daemon });
        Ok(())
    }

    fn count(&self, node: usize, sql: &str, params: impl Params) -> Result<usize> {
        let database = self.nodes[node].database.lock();
        Ok(database.prepare_cached(sql)?.query_row(params, |row| row.get::<_, u32>(0))? as usize)
    }
}

impl Cluster for Corrosion {
    fn pids(&self) -> Vec<Pid> {
        self.nodes.iter().map(|node| node.daemon.pid()).collect()
    }

    fn register(&self, node: usize, endpoints: &[Endpoint]) -> Result<()> {
        let statement = |endpoint: &Endpoint| {
            let id = endpoint.service();
            let body = json!({
                "id": id, "service": id, "namespace": "default",
                "address": endpoint.address(), "port": endpoint.port, "healthy": true,
            });
            json!(["INSERT INTO endpoints (id, body) VALUES (?, ?)", [id, body.to_string()]])
        };
        let body = &serde_json::to_vec(&endpoints.iter().map(statement).collect::<Value>())?;
        let patience = Duration::from_secs(120);
        let request =
            Request { method: "POST", body, patience, ..Request::get("corrosion", "/v1/transactions") };
        request.send(address(node))?.checked().map(drop)
    }

    fn sees(&self, node: usize, endpoint: Endpoint) -> Result<bool> {
        Ok(self.count(node, "SELECT count(*) FROM endpoints WHERE id = ?", [endpoint.service()])? == 1)
    }
}

impl Replicas for Corrosion {
    fn stored(&self, node: usize) -> Result<usize> {
        self.count(node, "SELECT count(*) FROM endpoints", [])
    }

    fn catch_up(&mut self, rows: usize) -> Result<Duration> {
        let start = Instant::now();
        self.add()?;
        await_each("every row", [self.nodes.len() - 1], COUNT_PACE, |node| Ok(self.stored(node)? == rows))?;
        Ok(start.elapsed())
    }
}

fn config(node: usize) -> String {
    let own = address(node);
    let seeds = json!((0..node.min(3)).map(address).collect::<Vec<_>>());
    format!(
        "db = {{ path = 'state.db', schema_paths = ['schema'] }}\n\
         gossip = {{ addr = '{own}', client_addr = '127.0.0.1:0', bootstrap = {seeds}, plaintext = true }}\n\
         api = {{ addr = '{own}' }}\n\
         admin = {{ path = './admin.sock' }}\n"
    )
}
