//! The protocol, with no I/O: bytes, time and randomness go in; packets and deadlines come out.
//!
//! It is two state machines, so that a slow disk never delays an answer to a probe. The [`overlay`]
//! knows who is alive and carries messages; the [`replica`] decides what they mean for the rows.

pub mod entry;
pub mod history;
pub mod overlay;
pub mod replica;
pub mod rows;
pub mod wire;

use std::{fmt, net::SocketAddr, time::Duration};

use bytes::Bytes;
use coolmesh_schema::{
    eviction::Eviction,
    names::{HostId, Region},
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use self::wire::{Cargo, Sync};

/// Monotonic time since this host started.
pub type Time = Duration;

/// A host's short name on the wire, and its place on the ring: a hash of its id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(#[serde(with = "postcard::fixint::le")] pub u64);

impl Key {
    pub fn of(id: &HostId) -> Self {
        Self(Digest::of(&[id.as_str().as_bytes()]).short())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// SHA-256.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut context = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
        parts.iter().for_each(|part| context.update(part));
        Self(context.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }

    /// Enough of it to tell honest hosts' states apart.
    pub fn short(&self) -> u64 {
        u64::from_le_bytes(*self.0.first_chunk().expect("32 bytes hold 8"))
    }
}

/// Signatures and certificates. The simulator has cheaper ones.
pub trait Trust: Send + std::marker::Sync {
    fn certificate(&self) -> Bytes;
    fn sign(&self, digest: &Digest) -> [u8; 64];
    fn verify(&self, holder: &Holder, digest: &Digest, signature: &[u8]) -> bool;
    /// Reads a certificate if the cluster's authority issued it. Its dates do not matter: what a host
    /// once signed stays signed.
    fn admit(&self, certificate: &[u8]) -> Option<Holder>;
    fn confirms(&self, eviction: &Eviction) -> bool;
}

/// What a certificate vouches for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    pub id: HostId,
    pub subnet: Ipv4Net,
    pub public_key: [u8; 32],
}

/// What a host's own rows say of its place in the mesh.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Profile {
    pub region: Option<Region>,
    pub address: Option<SocketAddr>,
    pub left: bool,
}

/// From the overlay to the replica. Any of these may be dropped, at the cost of a delay.
#[derive(Debug)]
pub enum ToReplica {
    /// It is time to compare replicas with this neighbour.
    Compare(Key),
    /// The link to this neighbour broke, and what was under way with it.
    Lost(Key),
    Sync(Key, Sync),
    Cargo(Key, Cargo),
}

/// From the replica to the overlay.
#[derive(Debug)]
pub enum ToOverlay {
    Send(Key, Sync),
    SendToNeighbours(Sync),
    Broadcast(Cargo),
    Route(Key, Cargo),
    Profile(HostId, Profile),
    Evicted(HostId),
}
