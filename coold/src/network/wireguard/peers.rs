//! Which peers a host's device should have, by the facts. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use coolmesh_mesh::View;
use coolmesh_schema::names::HostId;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::nat;

pub type Key = [u8; 32];
pub type Peers = BTreeMap<HostId, Peer>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub public_key: Key,
    /// Where to start. WireGuard then answers wherever the peer's packets come from.
    pub endpoint: SocketAddr,
    pub subnet: Ipv4Net,
    /// The subnets of the hosts that it passes this one's packets on to.
    pub relayed: Vec<Ipv4Net>,
    pub device: u32,
}

impl Peer {
    pub fn allowed(&self) -> impl Iterator<Item = &Ipv4Net> {
        [&self.subnet].into_iter().chain(&self.relayed)
    }

    /// Whether a session with `self` will do for `other`. A peer whose device is new starts a session
    /// by itself, unless this host is behind NAT.
    pub fn serves_as(&self, other: &Self, is_behind_nat: bool) -> bool {
        let device = if is_behind_nat { self.device } else { other.device };
        Self { device, ..self.clone() } == *other
    }
}

/// Hosts that are down stay peers: the tunnel must be there when they return.
pub fn wanted(view: &View, own: &HostId) -> Peers {
    let mut hosts: Vec<_> = view.hosts().collect();
    hosts.sort_unstable_by_key(|&(id, _)| (id != own, id));
    let (mut peers, mut keys) = (Peers::new(), BTreeSet::new());
    for (id, host) in hosts {
        let Some(fact) = &host.wireguard else { continue };
        // A key can name only one peer, and never this host itself.
        if let Some(public_key) = decode(&fact.public_key).filter(|key| keys.insert(*key) && id != own) {
            let (endpoint, subnet, device) = (fact.endpoint, host.subnet, fact.device);
            peers.insert(id.clone(), Peer { public_key, endpoint, subnet, relayed: Vec::new(), device });
        }
    }
    let relay_of = |id| Some((id, nat::relay_between(view, own, id).filter(|it| peers.contains_key(*it))?));
    let relayed: Vec<_> = view.hosts().map(|(id, _)| id).filter_map(relay_of).collect();
    for (id, relay) in relayed {
        if let Some((peer, relay)) = peers.remove(id).zip(peers.get_mut(relay)) {
            relay.relayed.push(peer.subnet);
        }
    }
    peers
}

pub fn decode(key: &str) -> Option<Key> {
    STANDARD.decode(key).ok()?.try_into().ok()
}
