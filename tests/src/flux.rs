//! A caller of Flux's Unix socket, typed by the primitives.

use std::{
    path::PathBuf,
    process,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use coolmesh_schema::{
    envelope::{DISPATCH_PATH, Dispatch, Outcome, STREAMS_PATH, Status, Stream},
    names::HostId,
    primitives::Primitive,
};

use crate::http::Request;

/// A little more than Flux's own limit, so that its answer comes first.
const PATIENCE: Duration = Duration::from_secs(35);

#[derive(Debug, Clone)]
pub struct Flux {
    socket: PathBuf,
}

impl Flux {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket }
    }

    /// The hosts that are connected.
    pub fn streams(&self) -> Result<Vec<Stream>> {
        let reply = Request::get("flux", STREAMS_PATH).send_local(&self.socket)?.checked()?;
        Ok(serde_json::from_str(&reply.body)?)
    }

    /// Runs a primitive on a host.
    pub fn dispatch<P: Primitive>(&self, host: &HostId, primitive: &P) -> Result<P::Reply> {
        static SENT: AtomicU64 = AtomicU64::new(0);
        let body = serde_json::to_vec(&Dispatch {
            host_id: host.clone(),
            request_id: format!("lab-{}-{}", process::id(), SENT.fetch_add(1, Ordering::Relaxed)),
            command: primitive.to_command(),
            timeout_ms: None,
            fence: None,
        })?;
        let request = Request {
            method: "POST",
            body: &body,
            patience: PATIENCE,
            ..Request::get("flux", DISPATCH_PATH)
        };
        let reply = request.send_local(&self.socket)?;
        let outcome: Outcome = serde_json::from_str(&reply.body)
            .with_context(|| format!("{}: HTTP {}: {}", P::VERB, reply.status, reply.body))?;
        match (outcome.status, outcome.data) {
            (Status::Ok, Some(data)) => Ok(serde_json::from_str(data.get())?),
            _ => bail!("{} on {host}: {}", P::VERB, outcome.message.unwrap_or_default()),
        }
    }
}
