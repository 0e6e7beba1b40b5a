//! The one place where answers become envelopes and status codes.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use coolmesh_schema::envelope::{Outcome, Status};

use crate::routing::{Answer, CallError, RequestId};

pub fn response(request: &RequestId, answer: Answer) -> Response {
    let (status, outcome) = envelope(request, answer);
    (status, Json(outcome)).into_response()
}

pub fn envelope(request: &RequestId, answer: Answer) -> (StatusCode, Outcome) {
    let request_id = request.as_str().into();
    let ok = Outcome { request_id, status: Status::Ok, data: None, code: None, message: None, kind: None };
    let error = match answer {
        Ok(data) => return (StatusCode::OK, Outcome { data: Some(data), ..ok }),
        Err(error) => error,
    };
    let (code, message) = (classify(&error).0, Some(error.to_string()));
    let (status, kind) = match error {
        CallError::Failed(failure) => (StatusCode::OK, Some(failure.kind)),
        _ => (code, None),
    };
    (status, Outcome { status: Status::Error, code: Some(code.as_u16()), message, kind, ..ok })
}

/// The envelope's `code`, and the word for logs and metrics.
pub fn classify(error: &CallError) -> (StatusCode, &'static str) {
    match error {
        CallError::NotConnected => (StatusCode::NOT_FOUND, "not_connected"),
        CallError::NotAllowed(_) => (StatusCode::FORBIDDEN, "not_allowed"),
        CallError::NotOffered(_) => (StatusCode::NOT_IMPLEMENTED, "not_offered"),
        CallError::AtCapacity => (StatusCode::SERVICE_UNAVAILABLE, "at_capacity"),
        CallError::Duplicate => (StatusCode::CONFLICT, "duplicate"),
        CallError::QueueFull | CallError::InputFull => (StatusCode::SERVICE_UNAVAILABLE, "queue_full"),
        CallError::SendFailed | CallError::Gone => (StatusCode::SERVICE_UNAVAILABLE, "stream_gone"),
        CallError::Timeout => (StatusCode::GATEWAY_TIMEOUT, "dispatch_timeout"),
        CallError::NotJson | CallError::Overdrawn => (StatusCode::BAD_GATEWAY, "bad_reply"),
        CallError::Failed(failure) => (StatusCode::INTERNAL_SERVER_ERROR, failure.kind.name()),
        CallError::Unknown => (StatusCode::NOT_FOUND, "unknown"),
        CallError::NotStreamed => (StatusCode::CONFLICT, "not_streamed"),
    }
}
