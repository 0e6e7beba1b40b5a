//! `coold mesh`: a cluster's authority as a folder, for people who bring their own control plane.

mod ledger;

use std::{
    fs::File,
    net::{IpAddr, SocketAddr},
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::{
    names::{HostId, Region},
    network::MESH_PORT,
    pool::{DEFAULT_POOL, DEFAULT_SUBNET_PREFIX},
    primitives::{MeshEvict, Primitive},
};
use ipnet::Ipv4Net;
use time::OffsetDateTime;

pub use self::ledger::Identity;
use self::ledger::Ledger;
use crate::data_dir;

const LEDGER: &str = "mesh.json";

#[derive(clap::Subcommand)]
pub enum Action {
    /// Make a cluster's certificate authority
    Init {
        /// Where to keep it. Whoever reads this folder can join the cluster
        #[arg(long)]
        dir: PathBuf,
        /// The addresses of all of the cluster's containers
        #[arg(long, default_value_t = DEFAULT_POOL)]
        pool: Ipv4Net,
        /// The size of each host's share of the pool
        #[arg(long, default_value_t = DEFAULT_SUBNET_PREFIX)]
        subnet_prefix: u8,
    },
    /// Write a host's identity, for `coold join --identity`; repeat it to renew the certificate
    Issue {
        #[arg(long)]
        dir: PathBuf,
        /// The `sub` of the host's tokens
        #[arg(long)]
        host_id: HostId,
        /// Where other hosts reach it
        #[arg(long, value_name = "IP")]
        address: IpAddr,
        /// [default: 8787]
        #[arg(long, value_name = "PORT")]
        mesh_port: Option<NonZeroU16>,
        /// [default: the one that it has, or else `default`]
        #[arg(long)]
        region: Option<Region>,
        /// The file to write. It holds the host's private key
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Print the command that bars a host for good; give it to `coold call` on any other host
    Evict {
        #[arg(long)]
        dir: PathBuf,
        #[arg(long)]
        host_id: HostId,
    },
}

impl Action {
    /// Gives what to print.
    pub fn run(self) -> Result<String> {
        let now = OffsetDateTime::now_utc();
        match self {
            Self::Init { dir, pool, subnet_prefix } => {
                let ledger = Ledger::new(pool, subnet_prefix, now)?;
                data_dir::make_dir(&dir)?;
                let (_lock, path) = lock(&dir)?;
                ensure!(!path.exists(), "{} already holds a cluster", dir.display());
                data_dir::write_json(&path, &ledger)?;
                Ok(format!("Made a cluster in {}, with the pool {pool}.", dir.display()))
            }
            Self::Issue { dir, host_id, address, mesh_port, region, out } => {
                let address = SocketAddr::new(address, mesh_port.map_or(MESH_PORT, NonZeroU16::get));
                let identity = amend(&dir, |ledger| ledger.issue(host_id, address, region, now))?;
                data_dir::write_json(&std::path::absolute(&out)?, &identity)?;
                Ok(format!("{} is the identity of {}.", out.display(), identity.enrolment))
            }
            Self::Evict { dir, host_id } => {
                let eviction = amend(&dir, |ledger| ledger.evict(host_id))?;
                Ok(MeshEvict { eviction }.to_command().get().into())
            }
        }
    }
}

/// The change is on disk before its result is seen, so no subnet is given out twice.
fn amend<T>(dir: &Path, change: impl FnOnce(&mut Ledger) -> Result<T>) -> Result<T> {
    let missing = || format!("{} holds no cluster; `coold mesh init` makes one", dir.display());
    ensure!(dir.is_dir(), missing());
    let (_lock, path) = lock(dir)?;
    let mut ledger = data_dir::read_json(&path)?.with_context(missing)?;
    let result = change(&mut ledger)?;
    data_dir::write_json(&path, &ledger)?;
    Ok(result)
}

/// Gives the ledger's path. Others hold the lock only while they sign one certificate.
fn lock(dir: &Path) -> Result<(File, PathBuf)> {
    let folder = File::open(dir).and_then(|folder| folder.lock().map(|()| folder));
    Ok((folder.with_context(|| format!("cannot lock {}", dir.display()))?, dir.join(LEDGER)))
}
