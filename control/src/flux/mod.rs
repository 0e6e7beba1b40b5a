//! The client of Flux: this node's own, or another node's for a host that only that one reaches.

mod links;
mod peering;
mod stream;

use std::{path::Path, sync::Arc, time::Duration};

use coolmesh_ops::trace;
use coolmesh_schema::{
    envelope::{DISPATCH_PATH, Dispatch, Outcome, REVOKE_PATH, Status},
    failure::{Failure, FailureKind},
    fence::Fence,
    names::HostId,
    primitives::Primitive,
};
pub use peering::{PEER_NAME, Peering, Relay};
use serde::de::DeserializeOwned;
use serde_json::{json, value::RawValue};
pub use stream::{Inlet, Next, Streamed};

use self::links::Links;
use crate::{clock::Timestamp, ids::random_text, model::Redactor};

/// How much longer than Flux we wait, so that its own timeout is the one that is seen.
const MARGIN: Duration = Duration::from_secs(2);
/// For what Flux answers by itself.
const PROMPT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Flux {
    links: Arc<Links>,
    /// Only a leader has one.
    fence: Option<Fence>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The command did not arrive, or its answer did not. It may have taken effect.
    #[error("{0}")]
    Unreachable(String),
    /// The host, or Flux on its behalf, said no.
    #[error(transparent)]
    Failed(Failure),
}

impl CallError {
    /// A command that was fenced out or cancelled says nothing against the deployment that sent it.
    pub fn is_transient(&self) -> bool {
        use FailureKind::*;
        match self {
            Self::Unreachable(_) => true,
            Self::Failed(failure) => matches!(failure.kind, Unavailable | Timeout | Fenced | Cancelled),
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Failed(Failure { kind: FailureKind::NotFound, .. }))
    }

    pub fn redacted(mut self, redactor: &Redactor) -> Self {
        let (Self::Unreachable(message) | Self::Failed(Failure { message, .. })) = &mut self;
        *message = redactor.redact(message);
        self
    }
}

impl From<reqwest::Error> for CallError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(format!("Flux does not answer: {}", crate::outbound::root_cause(error)))
    }
}

/// For removals: what is not there has been removed.
pub fn or_gone<T>(result: Result<T, CallError>) -> Result<(), CallError> {
    result.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

impl Flux {
    pub fn new(socket: &Path, peering: rustls::ClientConfig) -> anyhow::Result<Self> {
        Ok(Self { links: Links::new(socket, peering)?.into(), fence: None })
    }

    pub fn under(&self, fence: Fence) -> Self {
        Self { links: self.links.clone(), fence: Some(fence) }
    }

    pub fn fence(&self) -> Option<&Fence> {
        self.fence.as_ref()
    }

    /// Closes the host's stream, and has this node's Flux refuse all of its tokens until then.
    pub async fn revoke(&self, host: &HostId, until: Timestamp) -> Result<(), CallError> {
        let request =
            self.links.own.post(REVOKE_PATH).json(&json!({"host_id": host, "expires_at": until.0 / 1000}));
        request.timeout(PROMPT).send().await?.error_for_status()?;
        Ok(())
    }

    /// Sends a command under this term's fence.
    pub async fn call<P: Primitive>(
        &self,
        host: &HostId,
        request: &P,
        timeout: Duration,
    ) -> Result<P::Reply, CallError> {
        self.dispatch(Dispatch { fence: self.fence.clone(), ..dispatch(host, request) }, timeout).await
    }

    /// For what only reads. With no fence, it does not wait for an earlier leader's work to end.
    pub async fn ask<P: Primitive>(
        &self,
        host: &HostId,
        request: &P,
        timeout: Duration,
    ) -> Result<P::Reply, CallError> {
        self.dispatch(dispatch(host, request), timeout).await
    }

    async fn dispatch<T: DeserializeOwned>(
        &self,
        dispatch: Dispatch,
        timeout: Duration,
    ) -> Result<T, CallError> {
        let dispatch = Dispatch { timeout_ms: u64::try_from(timeout.as_millis()).ok(), ..dispatch };
        let request = self.links.to(&dispatch.host_id).post(DISPATCH_PATH);
        let response = request.json(&dispatch).timeout(timeout + MARGIN).send().await?;
        answer(response.status().as_u16(), &response.bytes().await?)
    }
}

fn dispatch(host: &HostId, request: &impl Primitive) -> Dispatch {
    let (host_id, command) = (host.clone(), request.to_command());
    Dispatch {
        host_id,
        request_id: random_text(24),
        command,
        timeout_ms: None,
        fence: None,
        traceparent: trace::current(),
    }
}

fn answer<T: DeserializeOwned>(status: u16, body: &[u8]) -> Result<T, CallError> {
    match serde_json::from_slice(body) {
        Ok(outcome) => reply(status, outcome),
        Err(_) => Err(refusal(status, format!("Flux answered {status}: {}", String::from_utf8_lossy(body)))),
    }
}

fn reply<T: DeserializeOwned>(status: u16, outcome: Outcome) -> Result<T, CallError> {
    let message = outcome.message.unwrap_or_default();
    match (outcome.status, outcome.kind) {
        (Status::Ok, _) => serde_json::from_str(outcome.data.as_deref().map_or("null", RawValue::get))
            .map_err(|error| {
                CallError::Failed(Failure::new(
                    FailureKind::Failed,
                    format!("the host's answer is unreadable: {error}"),
                ))
            }),
        (Status::Error, Some(kind)) => Err(CallError::Failed(Failure::new(kind, message))),
        (Status::Error, None) => Err(refusal(status, message)),
    }
}

/// Flux's own.
fn refusal(status: u16, message: String) -> CallError {
    match status {
        404 | 408 | 409 | 429 | 500 | 502.. => CallError::Unreachable(message),
        _ => CallError::Failed(Failure::new(FailureKind::Failed, message)),
    }
}
