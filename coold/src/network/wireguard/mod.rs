//! The overlay: one WireGuard peer for each other host in the facts.

mod device;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use boringtun::x25519::{PublicKey, StaticSecret};
use coolmesh_mesh::{Mesh, View};
use coolmesh_schema::{facts::WireGuardFact, names::HostId, network::gateway};
pub use device::run_userspace;
use device::{Device, Key, Peer};
use tokio::{process::Command, sync::Mutex};

use super::{Overlay, TUNNEL, links::Links};
use crate::{
    data_dir::{self, Stored},
    process::Helper,
};

type Peers = BTreeMap<HostId, Peer>;

pub struct WireGuard {
    overlay: Overlay,
    endpoint: SocketAddr,
    private_key: Key,
    mesh: Mesh,
    userspace: Helper,
    device: Mutex<DeviceState>,
}

struct DeviceState {
    /// Saved, so that a restart of coold drops no session by adding a peer again.
    peers: Stored<Peers>,
    is_configured: bool,
}

impl WireGuard {
    pub fn open(folder: &Path, overlay: Overlay, endpoint: SocketAddr, mesh: Mesh) -> Result<Self> {
        let path = folder.join("wireguard.key");
        if !path.exists() {
            data_dir::write(&path, STANDARD.encode(rand::random::<Key>()).as_bytes())?;
        }
        let private_key = data_dir::read(&path)?.and_then(|text| decode(text.trim()));
        let peers = Stored::open(folder.join("wireguard-peers.json"))?;
        Ok(Self {
            overlay,
            endpoint,
            private_key: private_key.with_context(|| format!("{} is damaged", path.display()))?,
            mesh,
            userspace: helper(folder),
            device: Mutex::new(DeviceState { peers, is_configured: false }),
        })
    }

    pub fn fact(&self) -> WireGuardFact {
        let public_key = STANDARD.encode(PublicKey::from(&StaticSecret::from(self.private_key)).as_bytes());
        WireGuardFact { public_key, endpoint: self.endpoint, device: 0, nat: None }
    }

    /// Makes the device, if it is not there: the kernel's where it has one, or else boringtun's.
    pub async fn ensure_device(&self, links: &Links) -> Result<()> {
        let mut state = self.device.lock().await;
        if links.index(TUNNEL).await?.is_none() {
            state.is_configured = false;
            state.peers.update(Peers::clear).await?;
            if !links.add_wireguard(TUNNEL).await? {
                self.start_userspace()
                    .await
                    .context("the kernel has no WireGuard, and boringtun did not start")?;
            }
        }
        if !state.is_configured {
            let (key, port) = (self.private_key, self.endpoint.port());
            let configured = self.on_device(move |device| device.configure(&key, port)).await;
            configured.with_context(|| format!("cannot start WireGuard on port {port}"))?;
            state.is_configured = true;
        }
        // With the whole pool routed here, a packet for an unknown host never leaks to the default route.
        let Overlay { pool, subnet, mtu } = self.overlay;
        links.route_through(TUNNEL, mtu, pool, gateway(subnet)).await
    }

    async fn start_userspace(&self) -> Result<()> {
        self.userspace.stop().await?;
        data_dir::remove(&device::socket_path())?;
        // This name works even when an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("coold").args(["helper", "wireguard"]);
        self.userspace.start(&mut command, async || device::socket_path().exists()).await
    }

    pub async fn sync(&self) -> Result<()> {
        let mut state = self.device.lock().await;
        let wanted = wanted_peers(&self.mesh.view().read(), self.mesh.id());
        if wanted == *state.peers.get() {
            return Ok(());
        }
        let (gone, new) =
            (difference(state.peers.get(), &wanted), Arc::new(difference(&wanted, state.peers.get())));
        let added = new.clone();
        let replace = move |device: &Device| {
            // boringtun aborts when asked to change a peer, so even a new one is removed first.
            gone.iter().chain(added.iter()).try_for_each(|peer| device.remove(peer))?;
            added.iter().try_for_each(|peer| device.add(peer))
        };
        self.on_device(replace).await.context("cannot update WireGuard's peers")?;
        new.iter().for_each(greet);
        state.peers.update(|peers| *peers = wanted).await
    }

    async fn on_device(&self, work: impl FnOnce(&Device) -> Result<()> + Send + 'static) -> Result<()> {
        let device = if self.userspace.is_running() { Device::Userspace } else { Device::Kernel };
        tokio::task::spawn_blocking(move || work(&device)).await?
    }
}

fn helper(folder: &Path) -> Helper {
    Helper::new(folder, "wireguard")
}

pub async fn stop_userspace(folder: &Path) -> Result<()> {
    helper(folder).stop().await?;
    data_dir::remove(&device::socket_path())
}

/// Starts a handshake now. A peer that still holds a session from before this host's reboot would
/// otherwise send into the void for fifteen seconds.
fn greet(peer: &Peer) {
    const DISCARD: u16 = 9;
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0));
    if let Err(error) = socket.and_then(|socket| socket.send_to(&[], (gateway(peer.subnet), DISCARD))) {
        tracing::debug!(%error, subnet = %peer.subnet, "cannot greet a peer");
    }
}

/// Hosts that are down stay peers: the tunnel must be there when they return.
fn wanted_peers(view: &View, own: &HostId) -> Peers {
    let mut peers = Peers::new();
    let mut hosts: Vec<_> = view.hosts().collect();
    hosts.sort_unstable_by_key(|&(id, _)| (id != own, id));
    let mut keys = std::collections::BTreeSet::new();
    for (id, host) in hosts {
        let Some(fact) = &host.wireguard else { continue };
        // A key can name only one peer, and never this host itself.
        if let Some(public_key) = decode(&fact.public_key).filter(|key| keys.insert(*key) && id != own) {
            peers.insert(id.clone(), Peer { public_key, endpoint: fact.endpoint, subnet: host.subnet });
        }
    }
    peers
}

fn difference(these: &Peers, those: &Peers) -> Vec<Peer> {
    these.iter().filter(|&(id, peer)| those.get(id) != Some(peer)).map(|(_, peer)| peer.clone()).collect()
}

fn decode(key: &str) -> Option<Key> {
    STANDARD.decode(key).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_other_host_with_a_key_of_its_own_is_a_peer() {
        let mut view = View::default();
        let key = |byte| Some(STANDARD.encode([byte; 32]));
        let hosts =
            [("self", key(1)), ("b", key(2)), ("bare", None), ("junk", Some("?".into())), ("copy", key(1))];
        for (id, key) in hosts {
            let wireguard = key.map(|key| json!({"public_key": key, "endpoint": "192.0.2.1:51820"}));
            let body = json!({"name": id, "region": "eu", "subnet": "10.210.2.0/24", "mesh_address": "192.0.2.1:1",
                "version": "1", "wireguard": wireguard});
            let change = serde_json::from_value(json!({"put": {"table": "hosts", "body": body}})).unwrap();
            view.apply(&id.parse().unwrap(), change);
        }

        let peers = wanted_peers(&view, &"self".parse().unwrap());

        assert_eq!(peers.keys().map(HostId::as_str).collect::<Vec<_>>(), ["b"]);
    }
}
