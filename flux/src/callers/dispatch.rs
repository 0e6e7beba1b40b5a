//! A plain call: one request, and one answer.

use std::time::Duration;

use axum::{
    extract::{Request, State},
    response::Response,
};
use coolmesh_ops::trace;
use coolmesh_schema::{
    envelope::{Dispatch, MAX_DISPATCH_BYTES, MAX_TIMEOUT_MS},
    primitives::Command,
};
use tokio::time::timeout;

use super::{
    Api, Shared,
    body::{self, Refusal, unprocessable},
    outcome,
    record::Record,
};
use crate::routing::{self, CallError};

pub async fn call(State(api): Shared, request: Request) -> Result<Response, Refusal> {
    let (mut request, record) = read(&api, request).await?;
    let default_ms = api.default_timeout.as_millis().try_into().unwrap_or(u64::MAX);
    let limit = Duration::from_millis(*request.timeout_ms.get_or_insert(default_ms));
    let answer = match api.router.dispatch(request) {
        Err(refusal) => Err(refusal),
        Ok(mut ticket) => timeout(limit, ticket.answer()).await.unwrap_or_else(|_| {
            ticket.leave_running();
            Err(CallError::Timeout)
        }),
    };
    Ok(outcome::response(&record.end(&answer), answer))
}

/// The body of a dispatch, checked.
pub async fn read(api: &Api, request: Request) -> Result<(routing::Request, Record), Refusal> {
    let Dispatch { host_id: host, request_id, command, timeout_ms, fence, traceparent } =
        body::read(request, MAX_DISPATCH_BYTES).await?;
    let id = request_id.parse().map_err(|error| unprocessable(format!("request_id: {error}")))?;
    if timeout_ms.is_some_and(|limit| !(1..=MAX_TIMEOUT_MS).contains(&limit)) {
        return Err(unprocessable(format!("timeout_ms: use 1 to {MAX_TIMEOUT_MS}")));
    }
    let command = body::into_bytes(command);
    let parsed = Command::parse(&command).map_err(unprocessable)?;
    let (verb, traceparent) = (parsed.verb(), traceparent.filter(|it| trace::is_traceparent(it)));
    let mut request =
        routing::Request { host, id, verb, command, fence, timeout_ms, streamed: false, traceparent };
    let record = Record::begin(api.metrics.clone(), &request, parsed.effect());
    // A Flux that sends no spans must not break its caller's trace.
    request.traceparent = record.span.traceparent().or(request.traceparent);
    Ok((request, record))
}
