//! What a new lab is to be, and whether this machine can make it.

use std::{
    env,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::names::Region;
use nix::unistd::geteuid;

use crate::{cgroups::Layout, images, network, state::Kind};

/// From the least that IPv4 must carry to jumbo frames.
const MTUS: RangeInclusive<u16> = 576..=9000;
/// What `assets/containers.conf` expects of a prefix.
const PODMAN_PARTS: [&str; 5] =
    ["bin/podman", "bin/conmon", "bin/runc", "lib/podman/netavark", "share/containers/seccomp.json"];

#[derive(Debug, Clone)]
pub struct Options {
    pub kind: Kind,
    pub hosts: usize,
    /// How many of the hosts, the last ones, are each behind a NAT of their own.
    pub nat: usize,
    /// Hosts take these in turn.
    pub regions: Vec<Region>,
    pub controls: usize,
    /// What nodes see; by default, what the machine has.
    pub cgroups: Option<Layout>,
    /// Of every link between nodes; by default, 1500.
    pub mtu: Option<u16>,
    /// A prefix with `bin/podman`, as conda-forge lays it out; by default, the machine's Podman.
    pub podman: Option<PathBuf>,
    /// A host, and TOML for its `config.toml`.
    pub settings: Vec<(String, String)>,
    /// The folder of `lab`, `coolmesh`, `flux` and `coold`; by default, [`binaries`].
    pub binaries: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            kind: Kind::Cluster,
            hosts: 3,
            nat: 0,
            regions: Vec::new(),
            controls: 1,
            cgroups: None,
            mtu: None,
            podman: None,
            settings: Vec::new(),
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
    /// The host has these settings from before it joins.
    pub fn with_settings(mut self, host: &str, toml: &str) -> Self {
        self.settings.push((host.into(), toml.into()));
        self
    }

    pub(crate) fn check(&self, binaries: &Path) -> Result<()> {
        let most_controls = if self.kind == Kind::Cluster { network::MAX_CONTROLS } else { 1 };
        ensure!(
            (1..=most_controls).contains(&self.controls),
            "a lab of this kind has 1 to {most_controls} control nodes"
        );
        ensure!(
            (1..=network::MAX_HOSTS).contains(&self.hosts),
            "a lab has 1 to {} hosts",
            network::MAX_HOSTS
        );
        ensure!(self.nat < self.hosts, "at least one host must be left outside NAT");
        ensure!(
            self.mtu.is_none_or(|mtu| MTUS.contains(&mtu)),
            "the MTU must be from {} to {}",
            MTUS.start(),
            MTUS.end()
        );
        for program in ["coolmesh", "flux", "coold"].iter().filter(|_| self.kind != Kind::Bare) {
            ensure!(
                binaries.join(program).is_file(),
                "{program} is not in {}; build it first",
                binaries.display()
            );
        }
        if self.kind == Kind::MeshOnly {
            let asked = [
                ("cgroups", self.cgroups.is_some()),
                ("NAT", self.nat > 0),
                ("MTU", self.mtu.is_some()),
                ("Podman", self.podman.is_some()),
            ];
            for (what, is_asked) in asked {
                ensure!(!is_asked, "a mesh-only lab has no {what}");
            }
            return Ok(());
        }
        for part in self.podman.iter().flat_map(|prefix| PODMAN_PARTS.map(|part| prefix.join(part))) {
            ensure!(part.is_file(), "this is no Podman prefix: {} is missing", part.display());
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
