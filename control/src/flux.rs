//! The client of Flux's Unix socket.

use std::{path::Path, time::Duration};

use coolmesh_schema::{
    envelope::{DISPATCH_PATH, Dispatch, Outcome, REVOKE_PATH, STREAMS_PATH, Status, Stream},
    failure::{Failure, FailureKind},
    names::HostId,
    primitives::Primitive,
};
use serde_json::value::RawValue;

use crate::{clock::Timestamp, ids::random_text, timing::CALL};

/// How much longer than Flux we wait, so that its own timeout is the one that is seen.
const MARGIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Flux(reqwest::Client);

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
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Failed(failure) => matches!(failure.kind, FailureKind::Unavailable | FailureKind::Timeout),
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Failed(Failure { kind: FailureKind::NotFound, .. }))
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
    pub fn new(socket: &Path) -> anyhow::Result<Self> {
        // Flux closes each connection after its answer.
        let client = reqwest::Client::builder().unix_socket(socket).no_proxy().pool_max_idle_per_host(0);
        Ok(Self(client.tls_certs_only([]).build()?))
    }

    pub async fn streams(&self) -> Result<Vec<Stream>, CallError> {
        let request = self.0.get(format!("http://flux{STREAMS_PATH}")).timeout(Duration::from_secs(5));
        Ok(request.send().await?.error_for_status()?.json().await?)
    }

    /// Closes the host's stream, and refuses every token that it has been given so far.
    pub async fn revoke(&self, host: &HostId, until: Timestamp) -> Result<(), CallError> {
        let body = serde_json::json!({"host_id": host, "expires_at": until.0 / 1000});
        let request = self.0.post(format!("http://flux{REVOKE_PATH}")).json(&body);
        request.timeout(CALL).send().await?.error_for_status()?;
        Ok(())
    }

    pub async fn call<P: Primitive>(
        &self,
        host: &HostId,
        request: &P,
        timeout: Duration,
    ) -> Result<P::Reply, CallError> {
        let data = self.dispatch(host, request.to_command(), timeout).await?;
        serde_json::from_str(data.as_deref().map_or("null", RawValue::get)).map_err(|error| {
            CallError::Failed(Failure::new(
                FailureKind::Failed,
                format!("unreadable answer to {}: {error}", P::VERB),
            ))
        })
    }

    async fn dispatch(
        &self,
        host: &HostId,
        command: Box<RawValue>,
        timeout: Duration,
    ) -> Result<Option<Box<RawValue>>, CallError> {
        let timeout_ms = u64::try_from(timeout.as_millis()).ok();
        let dispatch =
            Dispatch { host_id: host.clone(), request_id: random_text(24), command, timeout_ms, fence: None };
        let request =
            self.0.post(format!("http://flux{DISPATCH_PATH}")).json(&dispatch).timeout(timeout + MARGIN);
        let response = request.send().await?;
        let status = response.status().as_u16();
        let body = response.bytes().await?;
        let (kind, message) = match serde_json::from_slice::<Outcome>(&body) {
            Ok(outcome) if outcome.status == Status::Ok => return Ok(outcome.data),
            Ok(outcome) => (outcome.kind, outcome.message.unwrap_or_default()),
            Err(_) => (None, format!("Flux answered {status}: {}", String::from_utf8_lossy(&body))),
        };
        Err(match (kind, status) {
            (Some(kind), _) => CallError::Failed(Failure::new(kind, message)),
            (None, 404 | 408 | 409 | 500 | 502..) => CallError::Unreachable(message),
            (None, _) => CallError::Failed(Failure::new(FailureKind::Failed, message)),
        })
    }
}
