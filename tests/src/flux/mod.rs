//! A caller of Flux's Unix socket.

mod answer;
mod call;
mod streamed;

use std::{os::unix::net::UnixStream, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use coolmesh_schema::{
    envelope::{DISPATCH_PATH, REQUESTS_PATH, STREAM_PATH, STREAMS_PATH, Stream},
    names::HostId,
    primitives::Primitive,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub use self::{
    answer::Answer,
    call::Call,
    streamed::{Streamed, Transcript},
};
use crate::http::{Reply, Request};

/// How long Flux waits for a host, unless the call says otherwise.
const FLUX_TIMEOUT: Duration = Duration::from_secs(30);
/// We wait this much longer than Flux, so that its answer comes first.
const MARGIN: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub struct Flux {
    socket: PathBuf,
}

/// A call whose answer has not been read. Dropping it hangs up.
#[derive(Debug)]
pub struct Pending(UnixStream);

impl Flux {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket }
    }

    /// The hosts that are connected.
    pub fn streams(&self) -> Result<Vec<Stream>> {
        let reply = Request::get("flux", STREAMS_PATH).send_local(&self.socket)?.checked()?;
        Ok(serde_json::from_str(&reply.body)?)
    }

    /// Runs a primitive on a host; it must succeed.
    pub fn dispatch<P: Primitive>(&self, host: &HostId, primitive: &P) -> Result<P::Reply> {
        let data = self.send(&Call::of(host, primitive)).and_then(|answer| answer.data());
        // In one message, so that the cause shows however the error is printed.
        let data = data.map_err(|error| anyhow::anyhow!("{} on {host}: {error:#}", P::VERB))?;
        serde_json::from_value(data).with_context(|| format!("the reply to {}", P::VERB))
    }

    /// A refusal is an answer too: this fails only if the socket does.
    pub fn send(&self, call: &Call) -> Result<Answer> {
        self.begin(call)?.answer()
    }

    pub fn begin(&self, call: &Call) -> Result<Pending> {
        self.post(DISPATCH_PATH, call).map(Pending)
    }

    /// Returns once Flux has taken the call or refused it. A refused one has no items.
    pub fn stream(&self, call: &Call) -> Result<Streamed> {
        Streamed::open(self.clone(), call.request_id.clone(), self.post(STREAM_PATH, call)?)
    }

    pub fn cancel(&self, request_id: &str) -> Result<Answer> {
        self.request("DELETE", &request_path(request_id), None)
    }

    /// The outcome that came after its caller had gone; HTTP 202 while there is none yet.
    pub fn result(&self, request_id: &str) -> Result<Answer> {
        self.request("GET", &request_path(request_id), None)
    }

    /// Any route.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Answer> {
        let body = &body.map(Value::to_string).unwrap_or_default().into_bytes();
        let request = Request { method, body, patience: FLUX_TIMEOUT + MARGIN, ..Request::get("flux", path) };
        request.send_local(&self.socket).map(Answer::from)
    }

    fn post(&self, path: &str, call: &Call) -> Result<UnixStream> {
        let (body, patience) =
            (&serde_json::to_vec(call)?, call.time_limit().unwrap_or(FLUX_TIMEOUT) + MARGIN);
        Request { method: "POST", body, patience, ..Request::get("flux", path) }.begin_local(&self.socket)
    }
}

impl Pending {
    pub fn answer(self) -> Result<Answer> {
        Reply::read(self.0).map(Answer::from).context("Flux gave no answer")
    }
}

/// A request id may be any text.
fn request_path(request_id: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    format!("{REQUESTS_PATH}/{}", utf8_percent_encode(request_id, ESCAPED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_id_stays_one_part_of_the_path() {
        assert_eq!(request_path("a-1/b c?é"), "/v1/coold/requests/a-1%2Fb%20c%3F%C3%A9");
    }
}
