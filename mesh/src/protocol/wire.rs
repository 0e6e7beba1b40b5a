//! What neighbours say to each other, in postcard's encoding.
//!
//! A variant's number is its place in its enum, so new ones go at the end. A host skips a message
//! that it cannot read, and ignores bytes after the end of one.

use std::{fmt, net::IpAddr, time::Duration};

use bytes::Bytes;
use coolmesh_schema::eviction::Eviction;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Key, entry::Head};

/// Names this version of the protocol in the TLS handshake.
pub const ALPN: &[u8] = b"coolmesh/1";

/// The numbers of [`Frame::Spread`], [`Frame::Sync`] and [`Sync::Page`].
const SPREAD: u8 = 2;
const SYNC: u8 = 3;
const PAGE: u8 = 5;
const MAX_LIST_BYTES: usize = 8 << 20;
/// No entry, certificate or packet is shorter, and a list of shorter blobs would swell in memory.
const MIN_BLOB_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("cannot read {0}")]
pub struct Malformed(pub &'static str);

/// Sent in order on a link's one stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    Hello(Hello),
    Members(Vec<Standing>),
    Spread(Scope, Cargo),
    Sync(Sync),
    /// The address that the receiver's packets come from, which tells it whether it is behind NAT.
    SeenAt(IpAddr),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// Tells two processes with one certificate apart.
    pub boot: u64,
    pub uptime: Duration,
    pub generation: u64,
    /// A digest of the sender's [`Frame::Members`].
    pub members: u64,
}

/// A claim about a host's life. A verdict holds for one generation: a host that finds itself held to
/// be down answers with the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub key: Key,
    pub generation: u64,
    pub down: bool,
}

/// Whom a receiver must pass the cargo on to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// The hosts of its region that follow it on the ring, up to but not including `end`.
    Arc { end: Key },
    /// Every host of the target's region.
    Region(Route),
    /// The target alone.
    Host(Route),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub target: Key,
    /// The hosts that have handled it, its sender first.
    pub path: Vec<Key>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Cargo {
    Entry(Blob),
    Eviction(Eviction),
    /// A log of the receiver's own that it may have forgotten.
    Branch(Vec<Blob>),
    Standing(Standing),
    /// This host will be silent for a moment.
    Restarting(Key),
}

/// Anti-entropy between two neighbours.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Sync {
    Summary {
        heads: u64,
        evictions: u64,
    },
    Evictions(Vec<Eviction>),
    /// Digests of the sender's heads, by the remainder of each key.
    Buckets {
        digests: Vec<u64>,
        reply: bool,
    },
    Heads(Vec<(Key, Head)>),
    Want {
        origin: Key,
        have: Option<Head>,
    },
    Page {
        origin: Key,
        entries: Vec<Blob>,
        newest: u64,
    },
    /// The two hold different branches of this origin's log.
    Forked(Key),
}

/// Sent once, unordered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Datagram {
    Probe(Route, Probe),
    /// Tests the link itself.
    Ping {
        members: u64,
    },
    Pong,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Probe {
    Foca(Blob),
    /// What the sender is about to believe of the receiver.
    Challenge(Standing),
    Answer(Standing),
}

/// Why a link was closed: its QUIC error code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Unneeded = 0,
    Silent = 1,
    Evicted = 2,
    Duplicate = 3,
    FrameTooLarge = 4,
    TooManyLinks = 5,
    NotAHost = 6,
}

impl Reason {
    pub fn from_code(code: u64) -> Option<Self> {
        use Reason::*;
        [Unneeded, Silent, Evicted, Duplicate, FrameTooLarge, TooManyLinks, NotAHost]
            .into_iter()
            .find(|reason| *reason as u64 == code)
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::Unneeded => "the link is no longer needed",
            Self::Silent => "the link went silent",
            Self::Evicted => "this host has been evicted",
            Self::Duplicate => "another running host has this identity",
            Self::FrameTooLarge => "a frame was past the size limit",
            Self::TooManyLinks => "the peer has too many links",
            Self::NotAHost => "the certificate names no host",
        }
    }
}

pub fn encode(message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(message).expect("a message serialises").into()
}

impl Frame {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        // Lists of small items take more memory than their bytes, so only a frame of entries may be huge.
        let holds_entries = matches!(bytes, [SPREAD, ..] | [SYNC, PAGE, ..]);
        if bytes.len() > MAX_LIST_BYTES && !holds_entries {
            return Err(Malformed("a list past the size limit"));
        }
        postcard::from_bytes(bytes).map_err(|_| Malformed("a frame"))
    }
}

impl Datagram {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        postcard::from_bytes(bytes).map_err(|_| Malformed("a datagram"))
    }
}

/// Bytes that serialise in one piece.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blob(pub Bytes);

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Blob;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("bytes")
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Blob, E> {
                if bytes.len() < MIN_BLOB_BYTES {
                    return Err(E::invalid_length(bytes.len(), &self));
                }
                Ok(Blob(Bytes::copy_from_slice(bytes)))
            }
        }

        deserializer.deserialize_bytes(Visitor)
    }
}
