//! What a lab remembers between commands, and where it keeps it.
//!
//! Everything that must be cleaned up is written down before it is made, so that `down` works
//! after a crash at any point.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use coolmesh_schema::names::Region;
use serde::{Deserialize, Serialize};

use crate::{cgroups::Cgroups, network, wait};

/// The node that routes between the others and holds the registry.
pub const NET: &str = "net";
pub const CONTROL: &str = "control1";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A control node, and hosts that have joined it.
    Cluster,
    /// Hosts on which nothing of coolmesh runs.
    Bare,
    /// Flux and `coold --no-runtime`, as plain processes on loopback.
    MeshOnly,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    pub kind: Kind,
    /// Holds `lab`, `coolmesh`, `flux` and `coold`.
    pub binaries: PathBuf,
    /// A link to the nodes' folder that is short enough for the path of a Unix socket.
    pub shortcut: PathBuf,
    /// Whether the lab made its folder, and so removes it.
    pub made_dir: bool,
    /// Absent when the nodes are plain processes.
    pub cgroups: Option<Cgroups>,
    pub regions: Vec<Region>,
    pub nodes: Vec<NodeRecord>,
    /// Each set is parted from every node outside it.
    pub cuts: Vec<BTreeSet<Ipv4Addr>>,
    pub links: Vec<Link>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Net,
    Control,
    Host,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeRecord {
    pub name: String,
    pub role: Role,
    pub region: Region,
    pub address: Ipv4Addr,
    /// The loopback port of its registry, API or ingress.
    pub door: Option<SocketAddr>,
    /// The first of its own run of loopback ports, in a mesh-only lab.
    pub first_port: Option<u16>,
}

/// The traffic between two regions, which passes through a relay.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Link {
    pub regions: BTreeSet<Region>,
    /// Names the relay, its device and its routing table.
    pub number: u32,
}

impl State {
    pub fn node(&self, name: &str) -> Result<&NodeRecord> {
        self.nodes.iter().find(|node| node.name == name).with_context(|| {
            let names: Vec<_> = self.nodes.iter().map(|node| &*node.name).collect();
            format!("there is no node {name:?}; the nodes are {}", names.join(", "))
        })
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &NodeRecord> {
        self.nodes.iter().filter(move |node| node.role == role)
    }

    /// Names and places one more node. Hosts take the regions in turn; the rest are in the first.
    pub fn add_node(&mut self, role: Role) -> Result<&mut NodeRecord> {
        let earlier = self.with_role(role).count();
        ensure!(earlier < network::MAX_HOSTS, "a lab holds at most {} hosts", network::MAX_HOSTS);
        let (name, address) = match role {
            Role::Net => (NET.into(), network::ROUTER),
            Role::Control => (CONTROL.into(), network::CONTROL),
            Role::Host => (format!("host{}", earlier + 1), network::host_address(earlier)),
        };
        let address = if self.kind == Kind::MeshOnly { Ipv4Addr::LOCALHOST } else { address };
        let region = self.regions[earlier % self.regions.len()].clone();
        Ok(self.nodes.push_mut(NodeRecord { name, role, region, address, door: None, first_port: None }))
    }
}

/// A lab's folder. It owns `lab.json` and `nodes/` there, and nothing else.
#[derive(Debug, Clone)]
pub struct Store {
    pub dir: PathBuf,
}

impl Store {
    pub fn manifest(&self) -> PathBuf {
        self.dir.join("lab.json")
    }

    pub fn nodes(&self) -> PathBuf {
        self.dir.join("nodes")
    }

    pub fn state_file(&self) -> PathBuf {
        self.nodes().join("lab-state.json")
    }

    pub fn load(&self) -> Result<State> {
        let path = self.state_file();
        match fs::read(&path) {
            Ok(json) => {
                serde_json::from_slice(&json).with_context(|| format!("{} is damaged", path.display()))
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                bail!("there is no lab in {}", self.dir.display())
            }
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Changes the state, with every other change held off. A failed change is not saved.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let _lock = lock(&self.nodes())?;
        let mut state = self.load()?;
        let value = change(&mut state)?;
        write_json(&self.state_file(), &state)?;
        Ok(value)
    }
}

/// Holds a folder's lock until the file is dropped.
pub fn lock(dir: &Path) -> Result<File> {
    let file = File::open(dir).with_context(|| format!("cannot open {}", dir.display()))?;
    wait::until(
        &format!("another command to let go of {}", dir.display()),
        Duration::from_secs(300),
        || Ok(file.try_lock()?),
    )?;
    Ok(file)
}

/// Replaces the file whole, readable only by its owner.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
        file.write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
