//! The HTTP routes on the Unix socket, and the one place where outcomes become status codes.
//!
//! Every reply is one buffer with a `Content-Length`: Coolify's client cannot read chunks.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{DefaultBodyLimit, FromRequest, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use coolmesh_schema::{
    envelope::{
        DISPATCH_PATH, Dispatch, HEALTH_PATH, MAX_DISPATCH_BYTES, MAX_TIMEOUT_MS, Outcome, STREAMS_PATH,
        Status, Stream,
    },
    failure::FailureKind,
    primitives::Command,
};

use crate::routing::{self, Answer, RouteError, Router};

const MAX_REQUEST_ID_BYTES: usize = 255;
/// How long a caller gets to send its body.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// A request that never became a dispatch. It is answered in plain text.
type Refusal = (StatusCode, String);

#[derive(Clone)]
struct Api {
    router: Arc<Router>,
    default_timeout: Duration,
}

pub fn routes(router: Arc<Router>, default_timeout: Duration) -> axum::Router {
    axum::Router::new()
        .route(HEALTH_PATH, get(async || Json(serde_json::json!({"ok": true}))))
        .route(STREAMS_PATH, get(streams))
        .route(DISPATCH_PATH, post(dispatch))
        .with_state(Api { router, default_timeout })
}

async fn streams(State(api): State<Api>) -> Json<Vec<Stream>> {
    Json(api.router.streams())
}

async fn dispatch(State(api): State<Api>, request: Request) -> Result<Response, Refusal> {
    let request = check(read(request).await?, api.default_timeout)
        .map_err(|problem| (StatusCode::UNPROCESSABLE_ENTITY, problem))?;
    let (host, request_id, verb) = (request.host.clone(), request.request_id.clone(), request.verb);
    let (status, outcome) = envelope(request_id.to_string(), api.router.dispatch(request).await);
    tracing::debug!(%host, request_id = &*request_id, verb, code = outcome.code, "dispatched");
    Ok((status, Json(outcome)).into_response())
}

async fn read(mut request: Request) -> Result<Dispatch, Refusal> {
    let length = request.headers().get(header::CONTENT_LENGTH);
    let length = length.and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    if length.is_some_and(|length| length > MAX_DISPATCH_BYTES as u64) {
        return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {MAX_DISPATCH_BYTES} bytes")));
    }
    DefaultBodyLimit::max(MAX_DISPATCH_BYTES).apply(&mut request);
    match tokio::time::timeout(BODY_TIMEOUT, Json::from_request(request, &())).await {
        Ok(Ok(Json(dispatch))) => Ok(dispatch),
        Ok(Err(rejection)) => Err((rejection.status(), rejection.body_text())),
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into())),
    }
}

fn check(dispatch: Dispatch, default_timeout: Duration) -> Result<routing::Request, String> {
    if !(1..=MAX_REQUEST_ID_BYTES).contains(&dispatch.request_id.len()) {
        return Err(format!("request_id: use 1 to {MAX_REQUEST_ID_BYTES} bytes"));
    }
    let timeout = match dispatch.timeout_ms {
        None => default_timeout,
        Some(milliseconds @ 1..=MAX_TIMEOUT_MS) => Duration::from_millis(milliseconds),
        Some(_) => return Err(format!("timeout_ms: use 1 to {MAX_TIMEOUT_MS}")),
    };
    let command = Bytes::from(String::from(Box::<str>::from(dispatch.command)));
    let verb = Command::parse(&command).map_err(|error| error.to_string())?.verb();
    Ok(routing::Request {
        host: dispatch.host_id,
        request_id: dispatch.request_id.into(),
        verb,
        command,
        timeout,
    })
}

fn envelope(request_id: String, routed: Result<Answer, RouteError>) -> (StatusCode, Outcome) {
    let ok = Outcome { request_id, status: Status::Ok, data: None, code: None, message: None, kind: None };
    let error = |ok, code: StatusCode, message, kind: Option<FailureKind>| Outcome {
        status: Status::Error,
        code: Some(code.as_u16()),
        message: Some(message),
        kind,
        ..ok
    };
    match routed {
        // Parsed, so that a host cannot write into the envelope around its data.
        Ok(Ok(json)) => match serde_json::from_slice(&json) {
            Ok(data) => (StatusCode::OK, Outcome { data: Some(data), ..ok }),
            Err(_) => {
                let status = StatusCode::BAD_GATEWAY;
                (status, error(ok, status, "the host's reply is not JSON".into(), None))
            }
        },
        Ok(Err(failure)) => (
            StatusCode::OK,
            error(ok, StatusCode::INTERNAL_SERVER_ERROR, failure.message, Some(failure.kind)),
        ),
        Err(cause) => (status_of(&cause), error(ok, status_of(&cause), cause.to_string(), None)),
    }
}

fn status_of(error: &RouteError) -> StatusCode {
    match error {
        RouteError::NotConnected => StatusCode::NOT_FOUND,
        RouteError::NotAllowed(_) => StatusCode::FORBIDDEN,
        RouteError::NotOffered(_) => StatusCode::NOT_IMPLEMENTED,
        RouteError::Duplicate => StatusCode::CONFLICT,
        RouteError::AtCapacity | RouteError::QueueFull | RouteError::SendFailed | RouteError::Gone => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        RouteError::Timeout => StatusCode::GATEWAY_TIMEOUT,
    }
}
