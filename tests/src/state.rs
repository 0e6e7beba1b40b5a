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
/// The node with PostgreSQL, in a lab that has several control nodes.
pub const DATABASE: &str = "db";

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
    /// The prefix of the Podman that nodes run instead of the machine's.
    pub podman: Option<PathBuf>,
    /// Of every link between nodes, if not Ethernet's.
    pub mtu: Option<u16>,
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
    /// The router of one host.
    Nat,
    Control,
    Database,
    Host,
}

impl Role {
    pub fn is_router(self) -> bool {
        matches!(self, Self::Net | Self::Nat)
    }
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
    pub nat: Option<Nat>,
}

/// The router that a host is hidden behind.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Nat {
    pub node: String,
    /// On the LAN.
    pub address: Ipv4Addr,
}

impl NodeRecord {
    /// The source of its packets, as `net` sees them.
    pub fn lan_address(&self) -> Ipv4Addr {
        self.nat.as_ref().map_or(self.address, |nat| nat.address)
    }

    /// The node at the other end of its cable.
    pub fn router(&self) -> &str {
        self.nat.as_ref().map_or(NET, |nat| &nat.node)
    }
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

    /// Whether a cut lies between the two.
    pub fn parts(&self, one: &NodeRecord, other: &NodeRecord) -> bool {
        self.cuts.iter().any(|cut| cut.contains(&one.lan_address()) != cut.contains(&other.lan_address()))
    }

    /// Names and places one more node. Hosts take the regions in turn, as do control nodes; the rest are in the first.
    pub fn add_node(&mut self, place: Place) -> Result<&mut NodeRecord> {
        let hosts = self.with_role(Role::Host).count();
        ensure!(hosts < network::MAX_HOSTS, "a lab holds at most {} hosts", network::MAX_HOSTS);
        let (name, role, address, turn) = match place {
            Place::Net => (NET.into(), Role::Net, network::ROUTER, 0),
            Place::Control => {
                let index = self.with_role(Role::Control).count();
                (format!("control{}", index + 1), Role::Control, network::control_address(index), index)
            }
            Place::Database => (DATABASE.into(), Role::Database, network::DATABASE, 0),
            Place::Host | Place::HostBehindNat => {
                (format!("host{}", hosts + 1), Role::Host, network::host_address(hosts), hosts)
            }
        };
        let address = if self.kind == Kind::MeshOnly { Ipv4Addr::LOCALHOST } else { address };
        let region = self.regions[turn % self.regions.len()].clone();
        let mut record = NodeRecord { name, role, region, address, door: None, first_port: None, nat: None };
        if place == Place::HostBehindNat {
            ensure!(self.kind != Kind::MeshOnly, "a mesh-only lab runs on loopback, which has no NAT");
            // The router takes the host's place on the LAN.
            let node = format!("nat{}", hosts + 1);
            self.nodes.push(NodeRecord { name: node.clone(), role: Role::Nat, ..record.clone() });
            (record.address, record.nat) = (network::private_address(hosts), Some(Nat { node, address }));
        }
        Ok(self.nodes.push_mut(record))
    }
}

/// Where a new node goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Net,
    Control,
    Database,
    Host,
    HostBehindNat,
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
