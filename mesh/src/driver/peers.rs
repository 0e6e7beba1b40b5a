//! The addresses of known peers, kept beside the replica so that they outlive it.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use coolmesh_schema::names::HostId;

use crate::protocol::ToOverlay;

const FILE: &str = "peers.json";

pub struct KnownPeers {
    path: PathBuf,
    addresses: BTreeMap<HostId, SocketAddr>,
    changed: bool,
}

impl KnownPeers {
    /// The file only adds to the seeds and the replica, so one that is missing or damaged counts as empty.
    pub fn load(data_dir: &Path) -> Self {
        let path = data_dir.join(FILE);
        let addresses =
            fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Self { path, addresses, changed: false }
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.values().copied()
    }

    pub fn note(&mut self, message: &ToOverlay) {
        let (id, address) = match message {
            ToOverlay::Profile(id, profile) => (id, profile.address.filter(|_| !profile.left)),
            ToOverlay::Evicted(id) => (id, None),
            _ => return,
        };
        let before = match address {
            Some(address) => self.addresses.insert(id.clone(), address),
            None => self.addresses.remove(id),
        };
        self.changed |= before != address;
    }

    pub fn save(&mut self) {
        if !std::mem::take(&mut self.changed) {
            return;
        }
        let json = serde_json::to_vec(&self.addresses).expect("addresses serialise");
        let draft = self.path.with_extension("new");
        if let Err(error) = fs::write(&draft, json).and_then(|()| fs::rename(&draft, &self.path)) {
            tracing::warn!("cannot save {}: {error}", self.path.display());
        }
    }
}
