//! The overlay: a WireGuard device whose peers follow the facts.

mod device;
mod nat;
mod peers;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use boringtun::x25519::{PublicKey, StaticSecret};
use coolmesh_mesh::Mesh;
use coolmesh_schema::{facts::WireGuardFact, names::HostId, network::gateway};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

pub use self::device::{run_userspace, stop_userspace};
use self::{
    device::Device,
    peers::{Key, Peer, Peers},
};
use super::{Overlay, TUNNEL, knock, links::Links};
use crate::{
    data_dir::{self, Stored},
    discovery::Registry,
    settings::Settings,
};

/// How often a relay whose agent is away is asked whether it still works.
const KNOCK_PAUSE: Duration = Duration::from_secs(1);

pub struct WireGuard {
    overlay: Overlay,
    endpoint: SocketAddr,
    site: nat::Site,
    private_key: Key,
    public_key: String,
    mesh: Mesh,
    device: Device,
    device_number: watch::Sender<u32>,
    state: Mutex<State>,
}

struct State {
    given: Stored<Given>,
    /// The peers that were not alive at the last look.
    away: BTreeSet<HostId>,
}

/// What the device has been told. Telling it again would lose packets, so a restart of coold must not.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Given {
    number: u32,
    /// Its public key and port.
    identity: Option<(String, u16)>,
    peers: Peers,
}

impl WireGuard {
    pub fn open(folder: &Path, overlay: Overlay, settings: &Settings, mesh: Mesh) -> Result<Self> {
        let private_key = load_key(&folder.join("wireguard.key"))?;
        let given = Stored::<Given>::open(folder.join("wireguard.json"))?;
        let advertised = settings.mesh_address()?.ip();
        Ok(Self {
            overlay,
            endpoint: (advertised, settings.wireguard_port()).into(),
            site: nat::Site { host: mesh.id().clone(), advertised, setting: settings.behind_nat },
            private_key,
            public_key: STANDARD.encode(PublicKey::from(&StaticSecret::from(private_key)).as_bytes()),
            mesh,
            device: Device::new(folder),
            device_number: watch::Sender::new(given.get().number),
            state: Mutex::new(State { given, away: BTreeSet::new() }),
        })
    }

    pub fn fact(&self, is_relay_silent: bool) -> WireGuardFact {
        WireGuardFact {
            public_key: self.public_key.clone(),
            endpoint: self.endpoint,
            device: *self.device_number.borrow(),
            nat: self.site.standing(&self.mesh.view().read(), is_relay_silent),
        }
    }

    pub async fn publish(&self, registry: &Registry) {
        let (mut facts, mut device) = (self.mesh.view().changed(), self.device_number.subscribe());
        let mut published = None;
        loop {
            let absent_relay = self.absent_relay();
            let is_relay_silent = match absent_relay {
                Some(gateway) => !knock(gateway).await,
                None => false,
            };
            let fact = Some(self.fact(is_relay_silent));
            if fact != published {
                published.clone_from(&fact);
                registry.amend_host(|host| host.wireguard = fact).await;
            }
            tokio::select! {
                _ = facts.changed() => {}
                _ = device.changed() => {}
                () = tokio::time::sleep(KNOCK_PAUSE), if absent_relay.is_some() => {}
            }
        }
    }

    /// The gateway of this host's relay, if the mesh has lost its agent.
    fn absent_relay(&self) -> Option<Ipv4Addr> {
        let view = self.mesh.view().read();
        let relay = nat::published(&view, self.mesh.id())?.relay.as_ref().filter(|id| !view.is_alive(id))?;
        Some(gateway(view.host(relay)?.subnet))
    }

    /// Makes the device, if it is not there. A new one has no peers until [`Self::sync`].
    pub async fn ensure_device(&self, links: &Links, mtu: u32) -> Result<()> {
        let given = &mut self.state.lock().await.given;
        if links.index(TUNNEL).await?.is_none() {
            given.update(|given| *given = Given { number: rand::random(), ..Given::default() }).await?;
            self.device.make(links).await?;
        }
        let port = self.endpoint.port();
        let identity = Some((self.public_key.clone(), port));
        if given.get().identity != identity {
            let configured = self.device.configure(self.private_key, port).await;
            configured.with_context(|| format!("cannot start WireGuard on port {port}"))?;
            given.update(|given| given.identity = identity).await?;
        }
        // With the whole pool routed here, a packet for an unknown host never leaks to the default route.
        links.route_through(TUNNEL, mtu, self.overlay.pool, gateway(self.overlay.subnet)).await
    }

    pub async fn sync(&self) -> Result<()> {
        let State { given, away } = &mut *self.state.lock().await;
        let (wanted, is_behind_nat) = {
            let view = self.mesh.view().read();
            let wanted = peers::wanted(&view, self.mesh.id());
            let now_away = wanted.keys().filter(|id| !view.is_alive(id)).cloned().collect();
            away.difference(&now_away).filter_map(|id| wanted.get(id)).for_each(greet);
            *away = now_away;
            (wanted, nat::published(&view, self.mesh.id()).is_some())
        };
        let had = &given.get().peers;
        if wanted != *had {
            let unmatched = |these: &Peers, those: &Peers| -> Vec<Peer> {
                let is_matched =
                    |id, peer: &Peer| those.get(id).is_some_and(|it| peer.serves_as(it, is_behind_nat));
                these
                    .iter()
                    .filter(|(id, peer)| !is_matched(*id, peer))
                    .map(|(_, peer)| peer.clone())
                    .collect()
            };
            let (gone, new) = (unmatched(had, &wanted), unmatched(&wanted, had));
            self.device.replace(gone, new.clone()).await.context("cannot update WireGuard's peers")?;
            new.iter().for_each(greet);
            given.update(|given| given.peers = wanted).await?;
        }
        // Hosts behind NAT call on hearing of a new device, so it must know their keys by then.
        let number = given.get().number;
        self.device_number.send_if_modified(|known| std::mem::replace(known, number) != number);
        Ok(())
    }

    /// Nobody else can start a session with a host behind NAT, and its keepalives do not find a dead one.
    pub async fn keep_open(&self) {
        if nat::published(&self.mesh.view().read(), self.mesh.id()).is_some() {
            self.state.lock().await.given.get().peers.values().for_each(greet);
        }
    }
}

fn load_key(path: &Path) -> Result<Key> {
    if !path.exists() {
        data_dir::write(path, STANDARD.encode(rand::random::<Key>()).as_bytes())?;
    }
    let key = data_dir::read(path)?.and_then(|text| peers::decode(text.trim()));
    key.with_context(|| format!("{} is damaged", path.display()))
}

/// Starts a handshake now, unless there is a session. A peer that still holds one from before this
/// host's reboot would otherwise send into the void for fifteen seconds.
fn greet(peer: &Peer) {
    const DISCARD: u16 = 9;
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0));
    if let Err(error) = socket.and_then(|socket| socket.send_to(&[], (gateway(peer.subnet), DISCARD))) {
        tracing::debug!(%error, subnet = %peer.subnet, "cannot greet a peer");
    }
}
