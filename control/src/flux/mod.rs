//! The client of Flux's Unix socket.

mod stream;

use std::{path::Path, time::Duration};

use coolmesh_schema::{
    envelope::{DISPATCH_PATH, Dispatch, Outcome, REVOKE_PATH, STREAMS_PATH, Status, Stream},
    failure::{Failure, FailureKind},
    fence::Fence,
    names::HostId,
    primitives::Primitive,
};
use reqwest::RequestBuilder;
use serde::de::DeserializeOwned;
use serde_json::{json, value::RawValue};
pub use stream::{Next, Streamed};

use crate::{clock::Timestamp, ids::random_text, model::Redactor};

/// How much longer than Flux we wait, so that its own timeout is the one that is seen.
const MARGIN: Duration = Duration::from_secs(2);
/// For what Flux answers by itself.
const PROMPT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Flux {
    http: reqwest::Client,
    fence: Fence,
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
        Self::Unreachable(format!("Flux does not answer: {}", anyhow::Error::new(error).root_cause()))
    }
}

/// For removals: what is not there has been removed.
pub fn or_gone<T>(result: Result<T, CallError>) -> Result<(), CallError> {
    result.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

impl Flux {
    pub fn new(socket: &Path, fence: Fence) -> anyhow::Result<Self> {
        // Flux closes each connection after its answer.
        let client = reqwest::Client::builder().unix_socket(socket).no_proxy().pool_max_idle_per_host(0);
        Ok(Self { http: client.tls_certs_only([]).build()?, fence })
    }

    pub async fn streams(&self) -> Result<Vec<Stream>, CallError> {
        let request = self.http.get(format!("http://flux{STREAMS_PATH}")).timeout(PROMPT);
        Ok(request.send().await?.error_for_status()?.json().await?)
    }

    /// Closes the host's stream, and has Flux refuse all of its tokens until then.
    pub async fn revoke(&self, host: &HostId, until: Timestamp) -> Result<(), CallError> {
        let request = self.post(REVOKE_PATH).json(&json!({"host_id": host, "expires_at": until.0 / 1000}));
        request.timeout(PROMPT).send().await?.error_for_status()?;
        Ok(())
    }

    /// Sends a command under this run's fence.
    pub async fn call<P: Primitive>(
        &self,
        host: &HostId,
        request: &P,
        timeout: Duration,
    ) -> Result<P::Reply, CallError> {
        self.dispatch(Dispatch { fence: Some(self.fence.clone()), ..dispatch(host, request) }, timeout).await
    }

    /// For what only reads. With no fence, it does not wait for an earlier run's work to end.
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
        let response = self.post(DISPATCH_PATH).json(&dispatch).timeout(timeout + MARGIN).send().await?;
        answer(response.status().as_u16(), &response.bytes().await?)
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("http://flux{path}"))
    }
}

fn dispatch(host: &HostId, request: &impl Primitive) -> Dispatch {
    let (host_id, command) = (host.clone(), request.to_command());
    Dispatch { host_id, request_id: random_text(24), command, timeout_ms: None, fence: None }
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
