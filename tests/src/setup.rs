//! Making a lab, growing it, and removing it.

use std::{
    env, fs, io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    os::unix::fs::{DirBuilderExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use coolmesh_schema::names::Region;
use nix::{sys::signal::Signal, unistd::geteuid};

use crate::{
    Lab,
    cgroups::{Cgroups, Layout},
    cluster::{self, PORTS_PER_NODE, Service},
    door, images, network,
    node::Node,
    state::{self, CONTROL, Kind, NET, Role, State, Store},
    wait,
};

/// How many hosts join at once. More would starve each other on a small machine.
const JOINING_AT_ONCE: usize = 8;

#[derive(Debug, Clone)]
pub struct Options {
    pub kind: Kind,
    pub hosts: usize,
    /// Hosts take these in turn.
    pub regions: Vec<Region>,
    pub controls: usize,
    /// What nodes see; by default, what the machine has.
    pub cgroups: Option<Layout>,
    /// The folder of `lab`, `coolmesh`, `flux` and `coold`; by default, [`binaries`].
    pub binaries: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            kind: Kind::Cluster,
            hosts: 3,
            regions: Vec::new(),
            controls: 1,
            cgroups: None,
            binaries: None,
        }
    }
}

/// The folder that holds `lab`: this program's own or, for a test, the one above.
pub fn binaries() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let found = program.ancestors().skip(1).take(2).find(|dir| dir.join("lab").is_file());
    Ok(found
        .with_context(|| format!("there is no `lab` beside {}; build it first", program.display()))?
        .into())
}

impl Options {
    fn check(&self, binaries: &Path) -> Result<()> {
        ensure!(self.controls == 1, "a lab has one control node: the control plane does not run on several");
        ensure!(
            (1..=network::MAX_HOSTS).contains(&self.hosts),
            "a lab has 1 to {} hosts",
            network::MAX_HOSTS
        );
        for program in ["coolmesh", "flux", "coold"].iter().filter(|_| self.kind != Kind::Bare) {
            ensure!(
                binaries.join(program).is_file(),
                "{program} is not in {}; build it first",
                binaries.display()
            );
        }
        if self.kind == Kind::MeshOnly {
            ensure!(self.cgroups.is_none(), "a mesh-only lab has no cgroups");
            return Ok(());
        }
        ensure!(geteuid().is_root(), "the lab makes namespaces and cgroups, so it must run as root");
        let needed = ["podman", "catatonit", "docker-registry", "caddy"].map(|name| (name, name));
        let others = [("ip", "iproute2"), ("nft", "nftables"), ("busybox", "busybox-static")];
        needed
            .into_iter()
            .chain(others)
            .try_for_each(|(name, package)| images::program(name, package).map(drop))
    }
}

impl Lab {
    /// Makes a lab in `dir`, and returns when all is ready. A failure leaves nothing behind.
    pub fn up(dir: &Path, options: &Options) -> Result<Self> {
        let lab = Self::claim(dir, options)?;
        match lab.build(options.hosts) {
            Ok(()) => Ok(lab),
            Err(error) => {
                let logs = lab.log_tails(15);
                let left = lab.down().err().map(|error| format!("\nand it could not be removed: {error:#}"));
                Err(anyhow!("{error:#}\n{logs}{}", left.unwrap_or_default()))
            }
        }
    }

    /// Takes the folder, and writes down all that `down` will have to look for.
    fn claim(dir: &Path, options: &Options) -> Result<Self> {
        let binaries = options.binaries.clone().map_or_else(binaries, |dir| Ok(dir.canonicalize()?))?;
        options.check(&binaries)?;
        let name = format!("coolmesh-lab-{}", hex::encode(rand::random::<[u8; 4]>()));
        let isolated = options.kind != Kind::MeshOnly;
        let default_region = "default".parse()?;
        let state = State {
            kind: options.kind,
            binaries,
            shortcut: Path::new(if geteuid().is_root() { "/run" } else { "/tmp" }).join(&name),
            made_dir: !dir.exists(),
            cgroups: isolated.then(|| Cgroups::find(&name, options.cgroups)).transpose()?,
            regions: if options.regions.is_empty() { vec![default_region] } else { options.regions.clone() },
            nodes: Vec::new(),
            cuts: Vec::new(),
            links: Vec::new(),
        };
        fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let store = Store { dir: dir.canonicalize()? };
        let _lock = state::lock(&store.dir)?;
        ensure!(!store.state_file().exists(), "{} already holds a lab; `lab down` removes it", dir.display());
        for path in [store.manifest(), store.nodes()] {
            ensure!(!path.exists(), "{} is in the way, and is not a lab's", path.display());
        }
        fs::DirBuilder::new().mode(0o700).create(store.nodes())?;
        state::write_json(&store.state_file(), &state)?;
        Ok(Self { store })
    }

    fn build(&self, hosts: usize) -> Result<()> {
        let state = self.store.load()?;
        symlink(self.store.nodes(), &state.shortcut)?;
        if let Some(cgroups) = &state.cgroups {
            cgroups.create_lab()?;
            self.start_new(&self.add_node(Role::Net)?)?;
        }
        let control = (state.kind != Kind::Bare).then(|| self.add_node(Role::Control)).transpose()?;
        let hosts = (0..hosts).map(|_| self.add_node(Role::Host)).collect::<Result<Vec<_>>>()?;
        let registry = state.cgroups.is_some().then(|| NET.to_owned());
        wait::each(registry.iter().chain(&control).chain(&hosts), |name| {
            if name == NET { self.with_node(NET, images::serve) } else { self.start_new(name) }
        })?;
        self.join(&hosts)
    }

    /// Joins one more host, and gives its name.
    pub fn add(&self) -> Result<String> {
        // One at a time, as a mesh-only lab's control plane runs only for as long as this does.
        let _lock = state::lock(&self.store.dir)?;
        if self.store.load()?.kind == Kind::Cluster {
            let running =
                self.with_node(CONTROL, |control| Ok(control.daemon(Service::ControlPlane.name())))?;
            ensure!(running.is_some(), "a host cannot join while the control plane is not running");
        }
        let name = self.add_node(Role::Host)?;
        self.start_new(&name)?;
        self.join(std::slice::from_ref(&name))?;
        Ok(name)
    }

    fn add_node(&self, role: Role) -> Result<String> {
        let name = self.store.update(|state| {
            let first_port = (state.kind == Kind::MeshOnly).then(|| free_ports(state)).transpose()?;
            let record = state.add_node(role)?;
            record.first_port = first_port;
            let name = record.name.clone();
            if !state.links.is_empty() {
                network::apply(Node::new(&self.store, state, NET)?)?;
            }
            Ok(name)
        })?;
        self.with_node(&name, |node| {
            fs::create_dir_all(node.outside("daemons"))?;
            if role == Role::Control {
                fs::create_dir_all(node.outside("/run/coolify"))?;
            }
            Ok(())
        })?;
        Ok(name)
    }

    /// A node's first boot.
    fn start_new(&self, name: &str) -> Result<()> {
        self.with_node(name, |node| {
            let role = node.record.role;
            if node.is_isolated() {
                node.power_on()?;
                network::plug(node)?;
            }
            if node.is_isolated() && role != Role::Net {
                let port = if role == Role::Control { cluster::API_PORT } else { 80 };
                let door = door::open(
                    Node::new(node.store, node.state, NET)?,
                    name,
                    (node.record.address, port).into(),
                )?;
                self.store.update(|state| {
                    state
                        .nodes
                        .iter_mut()
                        .filter(|node| node.name == name)
                        .for_each(|node| node.door = Some(door));
                    Ok(())
                })?;
            }
            if role == Role::Control {
                cluster::initialise(node)?;
                cluster::start(node, Service::Flux)?;
                cluster::start(node, Service::ControlPlane)?;
            }
            Ok(())
        })
    }

    fn join(&self, hosts: &[String]) -> Result<()> {
        let kind = self.store.load()?.kind;
        if kind != Kind::Bare {
            self.start(Service::ControlPlane)?;
            // The first goes alone, so that all the others are given a seed that answers.
            let batches = hosts[..1].chunks(1).chain(hosts[1..].chunks(JOINING_AT_ONCE));
            let joined = batches.into_iter().try_for_each(|batch| {
                wait::each(batch, |name| self.with_node(name, cluster::join)).map(drop)
            });
            if kind == Kind::MeshOnly {
                self.stop(Service::ControlPlane, Signal::SIGTERM)?;
            }
            joined?;
            self.with_node(CONTROL, |control| {
                let running = cluster::reachable_hosts(control);
                for name in hosts {
                    ensure!(running.iter().any(|host| host.name() == name), "coold has ended on {name}");
                }
                if kind == Kind::Cluster {
                    cluster::await_usable(control, &running)?;
                }
                cluster::await_ready(&running)
            })?;
        }
        self.manifest().map(drop)
    }

    /// Removes all that the lab made, whatever state it is in.
    pub fn down(self) -> Result<()> {
        let state = self.store.load()?;
        wait::each(&state.nodes, |record| Node { store: &self.store, state: &state, record }.power_off())?;
        if let Some(cgroups) = &state.cgroups {
            cgroups.remove(None)?;
        }
        let lock = state::lock(&self.store.nodes())?;
        for path in [&state.shortcut, &self.store.manifest()] {
            gone(fs::remove_file(path), path)?;
        }
        // The state goes last, so that a `down` that is cut short can be repeated.
        for dir in
            state.nodes.iter().map(|node| self.store.nodes().join(&node.name)).chain([self.store.nodes()])
        {
            gone(fs::remove_dir_all(&dir), &dir)?;
        }
        drop(lock);
        if state.made_dir {
            // It stays if the user has put something in it.
            let _ = fs::remove_dir(&self.store.dir);
        }
        Ok(())
    }
}

fn gone(removal: io::Result<()>, path: &Path) -> Result<()> {
    match removal {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// A run of free loopback ports. They lie below those that the kernel hands out by itself, so they
/// are still free when their node boots again.
fn free_ports(state: &State) -> Result<u16> {
    let is_free = |port| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
            && UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
    };
    for _ in 0..1000 {
        let first = 10_000 + rand::random_range(0..22_000 / PORTS_PER_NODE) * PORTS_PER_NODE;
        if state.nodes.iter().all(|node| node.first_port != Some(first))
            && (first..first + PORTS_PER_NODE).all(is_free)
        {
            return Ok(first);
        }
    }
    Err(anyhow!("no loopback ports are free from 10000 to 32000"))
}
