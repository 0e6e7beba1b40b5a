//! What is logged and counted of a call: never its fields or the host's words, which may hold secrets.

use std::{sync::Arc, time::Instant};

use coolmesh_ops::trace::{Kind, Span};
use coolmesh_schema::{names::HostId, primitives::Effect};

use super::outcome::classify;
use crate::{
    metrics::Metrics,
    routing::{Answer, CallError, Request, RequestId},
};

/// Written when it is dropped, so that a caller who hangs up is on record too.
pub struct Record {
    metrics: Arc<Metrics>,
    host: HostId,
    request: RequestId,
    verb: &'static str,
    began: Instant,
    outcome: &'static str,
    /// Reads are many, so they are logged only at `debug`, unless the host fails to answer.
    is_notable: bool,
    pub span: Span,
}

impl Record {
    pub fn begin(metrics: Arc<Metrics>, request: &Request, effect: Effect) -> Self {
        Self {
            metrics,
            host: request.host.clone(),
            request: request.id.clone(),
            verb: request.verb,
            began: Instant::now(),
            outcome: "hung_up",
            is_notable: effect == Effect::Change,
            span: Span::child(request.verb, Kind::Server, request.traceparent.as_deref())
                .with("coolmesh.host", &request.host)
                .with("coolmesh.request", request.id.as_str()),
        }
    }

    pub fn streamed(&self, bytes: usize) {
        self.metrics.streamed_bytes.inc_by(bytes as u64);
    }

    pub fn end(mut self, answer: &Answer) -> RequestId {
        self.outcome = answer.as_ref().map_or_else(|error| classify(error).1, |_| "ok");
        self.is_notable |=
            matches!(answer, Err(CallError::Timeout | CallError::NotJson | CallError::Overdrawn));
        self.request.clone()
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let Self { host, verb, outcome, .. } = &*self;
        let (request_id, took) = (self.request.as_str(), self.began.elapsed());
        self.metrics.request_ended(verb, outcome, took);
        if *outcome != "ok" {
            self.span.fail(outcome);
        }
        let ms = u64::try_from(took.as_millis()).unwrap_or(u64::MAX);
        if self.is_notable {
            tracing::info!(request_id, %host, verb, outcome, ms, "request");
        } else {
            tracing::debug!(request_id, %host, verb, outcome, ms, "request");
        }
    }
}
