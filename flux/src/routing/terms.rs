//! What the router is given, and what it gives back.

use bytes::Bytes;
use coolmesh_schema::{
    agent::{self, PROTOCOL},
    checked_string,
    failure::Failure,
    fence::Fence,
    names::HostId,
};
use serde_json::value::RawValue;

use crate::verbs::Verbs;

checked_string!(
    /// The caller's name for a request.
    RequestId, "request id", "use 1 to 255 bytes", |text| (1..=255).contains(&text.len())
);

/// Flux's name for a request. None is used twice, so no reply can reach a later request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

pub struct Request {
    pub host: HostId,
    pub id: RequestId,
    pub verb: &'static str,
    pub command: Bytes,
    pub fence: Option<Fence>,
    /// Only for the host's information: the caller keeps the time.
    pub timeout_ms: Option<u64>,
    pub streamed: bool,
    pub traceparent: Option<String>,
}

/// Exactly one JSON value, so that a host cannot write into the envelope around it.
pub type Json = Box<RawValue>;

pub type Answer = Result<Json, CallError>;

/// What a caller gets next.
#[derive(Debug)]
pub enum Part {
    Items(Vec<Json>),
    Last(Answer),
}

/// Callers match on these texts, so they never change.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("host not connected")]
    NotConnected,
    #[error("capability {0} is not authorized for this host token")]
    NotAllowed(&'static str),
    #[error("primitive {0} is not supported by host")]
    NotOffered(&'static str),
    #[error("flux at pending-dispatch capacity")]
    AtCapacity,
    #[error("request_id already in flight")]
    Duplicate,
    #[error("host command queue full")]
    QueueFull,
    /// The stream ended before the request was written to it.
    #[error("host stream send failed")]
    SendFailed,
    /// The host may have run the command.
    #[error("host stream gone")]
    Gone,
    /// The host may have run the command, or still be running it.
    #[error("dispatch timeout")]
    Timeout,
    #[error("the host's reply is not JSON")]
    NotJson,
    #[error("the host sent more than its credit")]
    Overdrawn,
    #[error(transparent)]
    Failed(Failure),
    #[error("no such request")]
    Unknown,
    #[error("only a streamed request takes input")]
    NotStreamed,
    #[error("the host is not reading its input")]
    InputFull,
}

/// Why a host's stream ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum End {
    #[error("closed by the host")]
    Closed,
    #[error("the connection broke")]
    Broken,
    #[error("replaced by a newer stream")]
    Replaced,
    #[error("flux is shutting down")]
    ShuttingDown,
    #[error("its token was revoked")]
    Revoked,
    #[error("its token has expired")]
    Expired,
    #[error("its token belongs to another host")]
    Unbound,
    #[error("no Hello in time")]
    NoHello,
    #[error("no pong in time")]
    NoPong,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the host speaks protocol {0}, and this Flux {PROTOCOL}")]
    Protocol(u32),
}

impl End {
    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Broken => "broken",
            Self::Replaced => "replaced",
            Self::ShuttingDown => "shutting_down",
            Self::Revoked => "revoked",
            Self::Expired => "expired",
            Self::Unbound => "unbound",
            Self::NoHello => "no_hello",
            Self::NoPong => "no_pong",
            Self::Malformed(_) => "malformed",
            Self::Protocol(_) => "protocol",
        }
    }
}

/// What has become of a host. A stream that is replaced does not leave: its successor joins.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Joined { granted: Verbs },
    Container(agent::ContainerStatus),
    Left(End),
}
