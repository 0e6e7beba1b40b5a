//! A lab that is up, and the things that can be done to it.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::names::Region;

use crate::{
    cluster::{self, Service},
    database,
    flux::Flux,
    images,
    manifest::{Control, Host, Manifest},
    network,
    node::{COOLD_DATA, Node},
    relay::{self, Impairment},
    state::{self, CONTROL, Kind, Link, NET, Role, State, Store},
};

/// Above the numbers of the routing tables that the kernel keeps for itself.
const FIRST_LINK: u32 = 1000;

/// A handle on a lab's folder. The lab outlives it: only [`Lab::down`] ends one.
#[derive(Debug, Clone)]
pub struct Lab {
    pub(crate) store: Store,
}

impl Lab {
    pub fn open(dir: &Path) -> Result<Self> {
        let store = Store {
            dir: dir.canonicalize().with_context(|| format!("there is no lab in {}", dir.display()))?,
        };
        store.load()?;
        Ok(Self { store })
    }

    pub fn dir(&self) -> &Path {
        &self.store.dir
    }

    pub(crate) fn with_node<T>(&self, name: &str, work: impl FnOnce(Node) -> Result<T>) -> Result<T> {
        work(Node::new(&self.store, &self.store.load()?, name)?)
    }

    /// Describes the lab as it is now, and saves that as `lab.json`.
    pub fn manifest(&self) -> Result<Manifest> {
        let _lock = state::lock(&self.store.nodes())?;
        let manifest = describe(&self.store, &self.store.load()?);
        state::write_json(&self.store.manifest(), &manifest)?;
        Ok(manifest)
    }

    pub fn flux(&self) -> Result<Flux> {
        self.with_node(CONTROL, |control| Ok(Flux::new(cluster::flux_socket(control))))
    }

    /// A command that runs on the node. Its environment is the node's, whatever is set here.
    pub fn on(&self, node: &str, program: impl AsRef<OsStr>) -> Result<Command> {
        self.with_node(node, |node| Ok(node.command(program)))
    }

    /// Runs `work` on a thread in the node's network namespace. Sockets made there stay in it.
    pub fn in_network<T: Send>(&self, node: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.with_node(node, |node| node.in_network(work))
    }

    /// The same, in the network namespace of a container that runs on the host.
    pub fn in_container<T: Send>(
        &self,
        host: &str,
        container: &str,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        self.with_node(host, |host| host.in_container(container, work))
    }

    /// Where the machine finds a file that the node keeps under `/var`.
    pub fn path(&self, node: &str, path: &str) -> Result<PathBuf> {
        self.with_node(node, |node| Ok(node.outside(path)))
    }

    /// Cuts the node's power. Its cable goes first, so that no peer is told.
    pub fn off(&self, node: &str) -> Result<()> {
        self.with_power(node, |node| {
            if node.is_isolated() {
                network::unplug(node)?;
            }
            node.power_off()
        })
    }

    /// Boots the node from its disk, and returns once its programs run. On a node that is on, it
    /// starts those that have ended.
    pub fn boot(&self, node: &str) -> Result<()> {
        self.with_power(node, |node| {
            if node.is_isolated() && node.init().is_err() {
                node.power_on()?;
                network::plug(node)?;
            }
            if node.record.role == Role::Control {
                cluster::start(node, Service::Flux)?;
                if node.state.kind == Kind::Cluster {
                    cluster::start(node, Service::ControlPlane)?;
                }
            } else if node.record.role == Role::Database {
                database::start(node)?;
            } else if node.state.kind != Kind::Bare && cluster::enrolment(node).is_some() {
                cluster::start_agent(node)?;
            }
            Ok(())
        })
    }

    fn with_power(&self, name: &str, switch: impl FnOnce(Node) -> Result<()>) -> Result<()> {
        let switched = self.with_node(name, |node| {
            ensure!(!node.record.role.is_router(), "{name} is the lab's own network, and stays on");
            let _lock = state::lock(&node.dir())?;
            switch(node)
        });
        self.manifest()?;
        switched
    }

    /// Drops every packet between these nodes and the rest, until [`Lab::heal`]. Cuts add up.
    pub fn cut(&self, nodes: &[impl AsRef<str>]) -> Result<()> {
        self.change_network(|state| {
            let side = nodes.iter().map(|name| {
                let node = state.node(name.as_ref())?;
                ensure!(node.role != Role::Net, "{NET} is the lab's own network, and cannot be cut off");
                Ok(node.lan_address())
            });
            let side = side.collect::<Result<BTreeSet<_>>>()?;
            state.cuts.push(side);
            Ok(())
        })
    }

    /// Ends every cut.
    pub fn heal(&self) -> Result<()> {
        self.change_network(|state| {
            state.cuts.clear();
            Ok(())
        })
    }

    /// Sends the traffic between two regions through a relay, in place of any earlier one.
    pub fn link(&self, one: &Region, other: &Region, impairment: Impairment) -> Result<()> {
        impairment.check()?;
        ensure!(one != other, "a link joins two different regions");
        self.change_network(|state| {
            for region in [one, other] {
                let known: Vec<_> = state.regions.iter().map(Region::as_str).collect();
                ensure!(
                    state.regions.contains(region),
                    "there is no region {region}; the regions are {}",
                    known.join(", ")
                );
            }
            let regions = BTreeSet::from([one.clone(), other.clone()]);
            let link = state.links.iter().find(|link| link.regions == regions).cloned();
            let link = match link {
                Some(link) => link,
                None => {
                    let number = FIRST_LINK + u32::try_from(state.links.len())?;
                    state.links.push_mut(Link { regions, number }).clone()
                }
            };
            relay::start(Node::new(&self.store, state, NET)?, &link, impairment)
        })
    }

    fn change_network(&self, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
        self.store.update(|state| {
            ensure!(
                state.kind != Kind::MeshOnly,
                "a mesh-only lab runs on loopback, which cannot be cut or slowed"
            );
            change(state)?;
            network::apply(Node::new(&self.store, state, NET)?)
        })
    }

    /// The last lines of every log on every node, for the report of a failure.
    pub fn log_tails(&self, lines: usize) -> String {
        let Ok(state) = self.store.load() else { return String::new() };
        let mut report = String::new();
        for log in
            state.nodes.iter().flat_map(|record| Node { store: &self.store, state: &state, record }.logs())
        {
            let text = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
            let all: Vec<_> = text.lines().collect();
            if !all.is_empty() {
                let name = log.strip_prefix(self.store.nodes()).unwrap_or(&log).display();
                let _ = writeln!(report, "--- {name}\n{}", all[all.len().saturating_sub(lines)..].join("\n"));
            }
        }
        report
    }
}

fn describe(store: &Store, state: &State) -> Manifest {
    let with_role = |role| state.with_role(role).map(|record| Node { store, state, record });
    let controls = with_role(Role::Control).map(|control| Control {
        name: control.name().into(),
        api: format!("http://{}", control.record.door.unwrap_or(cluster::api(control))),
        flux_socket: cluster::flux_socket(control),
    });
    let hosts = with_role(Role::Host).map(|host| {
        let enrolment = cluster::enrolment(host);
        Host {
            name: host.name().into(),
            region: host.record.region.clone(),
            address: host.record.address,
            public_address: host.record.nat.as_ref().map(|nat| nat.address),
            pid: host.coold().map(|coold| coold.pid),
            dns: enrolment.as_ref().map(|enrolment| cluster::dns(host, enrolment)),
            id: enrolment.map(|enrolment| enrolment.host_id),
            token_file: host.outside(COOLD_DATA).join("host-jwt"),
            ingress: host.record.door,
        }
    });
    Manifest {
        token: with_role(Role::Control).find_map(cluster::root_token),
        image: (state.kind != Kind::MeshOnly).then(|| images::WEB.into()),
        controls: controls.collect(),
        hosts: hosts.collect(),
    }
}
