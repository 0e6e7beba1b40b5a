//! The JSON on Flux's Unix socket.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{failure::FailureKind, fence::Fence, names::HostId};

pub const DEFAULT_SOCKET_PATH: &str = "/run/coolify/flux.sock";
pub const HEALTH_PATH: &str = "/v1/health";
pub const STREAMS_PATH: &str = "/v1/streams";
pub const DISPATCH_PATH: &str = "/v1/coold/dispatch";
pub const STREAM_PATH: &str = "/v1/coold/stream";
/// Followed by `/<request id>`, and for input by `/input`.
pub const REQUESTS_PATH: &str = "/v1/coold/requests";
pub const REVOKE_PATH: &str = "/v1/tokens/revoke";

/// The largest dispatch body.
pub const MAX_DISPATCH_BYTES: usize = 2 << 20;
/// The longest that a caller may ask Flux to wait.
pub const MAX_TIMEOUT_MS: u64 = 3_600_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Dispatch {
    pub host_id: HostId,
    pub request_id: String,
    /// See [`crate::primitives::Command`].
    pub command: Box<RawValue>,
    /// How long to wait, instead of Flux's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
    /// W3C Trace Context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

/// One line of a streamed answer. The outcome is the last.
#[derive(Debug)]
pub enum StreamLine {
    Item(crate::stream::Item),
    End(Outcome),
}

impl StreamLine {
    pub fn parse(line: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Line {
            item: Option<crate::stream::Item>,
        }
        match serde_json::from_slice::<Line>(line)?.item {
            Some(item) => Ok(Self::Item(item)),
            None => serde_json::from_slice(line).map(Self::End),
        }
    }
}

/// The answer to a [`Dispatch`]: `data` when it is ok, and otherwise `code` and `message`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub request_id: String,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Present only when the host itself reported the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<FailureKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Error,
}

/// A connected host, and the verbs that it both offers and is allowed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    pub host_id: HostId,
    pub caps: Vec<String>,
}
