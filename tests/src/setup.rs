//! Making a lab, growing it, and removing it.

use std::{
    fs, io,
    iter::repeat_n,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    os::unix::fs::{DirBuilderExt, symlink},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{sys::signal::Signal, unistd::geteuid};

use crate::{
    Lab,
    cgroups::Cgroups,
    cluster::{self, PORTS_PER_NODE, Service},
    database, door, images, network,
    node::Node,
    options::{Options, binaries},
    state::{self, CONTROL, Kind, NET, Place, Role, State, Store},
    wait,
};

/// How many hosts join at once. More would starve each other on a small machine.
const JOINING_AT_ONCE: usize = 8;

impl Lab {
    /// Makes a lab in `dir`, and returns when all is ready. A failure leaves nothing behind.
    pub fn up(dir: &Path, options: &Options) -> Result<Self> {
        let lab = Self::claim(dir, options)?;
        match lab.build(options) {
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
            podman: options.podman.as_deref().map(Path::canonicalize).transpose()?,
            mtu: options.mtu,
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

    fn build(&self, options: &Options) -> Result<()> {
        let state = self.store.load()?;
        symlink(self.store.nodes(), &state.shortcut)?;
        if let Some(cgroups) = &state.cgroups {
            cgroups.create_lab()?;
            self.start_new(&self.add_node(Place::Net)?)?;
        }
        let database = repeat_n(Place::Database, usize::from(options.controls > 1));
        let controls = repeat_n(Place::Control, if state.kind == Kind::Bare { 0 } else { options.controls });
        let controls =
            database.chain(controls).map(|place| self.add_node(place)).collect::<Result<Vec<_>>>()?;
        let places = repeat_n(Place::Host, options.hosts - options.nat);
        let places = places.chain(repeat_n(Place::HostBehindNat, options.nat));
        let hosts = places.map(|place| self.add_node(place)).collect::<Result<Vec<_>>>()?;
        options.settings.iter().try_for_each(|(host, settings)| self.configure(host, settings))?;
        let registry = Vec::from_iter(state.cgroups.is_some().then(|| NET.to_owned()));
        // The database and the control nodes each need the one before.
        wait::each([&registry[..], &controls].into_iter().chain(hosts.chunks(1)), |names| {
            names.iter().try_for_each(|name| {
                if name == NET { self.with_node(NET, images::serve) } else { self.start_new(name) }
            })
        })?;
        self.join(&hosts)
    }

    /// Joins one more host, and gives its name.
    pub fn add(&self) -> Result<String> {
        self.add_host(Place::Host)
    }

    pub fn add_behind_nat(&self) -> Result<String> {
        self.add_host(Place::HostBehindNat)
    }

    /// Boots one more host, and leaves joining it to the caller.
    pub fn add_bare(&self) -> Result<String> {
        let _lock = state::lock(&self.store.dir)?;
        let name = self.add_node(Place::Host)?;
        self.start_new(&name).map(|()| name)
    }

    fn add_host(&self, place: Place) -> Result<String> {
        // One at a time, as a mesh-only lab's control plane runs only for as long as this does.
        let _lock = state::lock(&self.store.dir)?;
        if self.store.load()?.kind == Kind::Cluster {
            let running =
                self.with_node(CONTROL, |control| Ok(control.daemon(Service::ControlPlane.name())))?;
            ensure!(running.is_some(), "a host cannot join while the control plane is not running");
        }
        let name = self.add_node(place)?;
        self.start_new(&name)?;
        self.join(std::slice::from_ref(&name))?;
        Ok(name)
    }

    fn add_node(&self, place: Place) -> Result<String> {
        self.store.update(|state| {
            let first_port = (state.kind == Kind::MeshOnly).then(|| free_ports(state)).transpose()?;
            let record = state.add_node(place)?;
            record.first_port = first_port;
            let name = record.name.clone();
            if !state.links.is_empty() {
                network::apply(Node::new(&self.store, state, NET)?)?;
            }
            Ok(name)
        })
    }

    /// A node's first boot, after that of its own router.
    fn start_new(&self, name: &str) -> Result<()> {
        self.with_node(name, |node| {
            let role = node.record.role;
            if let Some(nat) = &node.record.nat {
                self.start_new(&nat.node)?;
            }
            fs::create_dir_all(node.outside("daemons"))?;
            if role == Role::Control {
                fs::create_dir_all(node.outside("/run/coolify"))?;
            }
            if node.is_isolated() {
                node.power_on()?;
                network::plug(node)?;
            }
            if role == Role::Database {
                return database::initialise(node).and_then(|()| database::start(node));
            }
            if node.is_isolated() && !role.is_router() {
                let port = if role == Role::Control { cluster::API_PORT } else { 80 };
                let door = door::open(
                    Node::new(node.store, node.state, node.record.router())?,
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
