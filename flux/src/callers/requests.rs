//! What can be done with a request by its id, from another connection than its own.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use coolmesh_schema::stream::{Input, MAX_INPUT_BYTES};
use serde_json::json;
use tokio::time::timeout;

use super::{
    Shared,
    body::{self, Refusal, unprocessable},
    outcome,
};
use crate::routing::{CallError, Progress, RequestId};

pub async fn show(State(api): Shared, Path(id): Path<RequestId>) -> Response {
    match api.router.progress(&id) {
        Ok(Progress::Running(..)) => running(&id),
        // The envelope's `code` tells of the request; the status tells that it was found.
        Ok(Progress::Ended(answer)) => {
            Json(outcome::envelope(&id, Arc::unwrap_or_clone(answer)).1).into_response()
        }
        Err(error) => outcome::response(&id, Err(error)),
    }
}

pub async fn cancel(State(api): Shared, Path(id): Path<RequestId>) -> Response {
    if let Err(error) = api.router.cancel(&id) {
        return outcome::response(&id, Err(error));
    }
    tracing::info!(request_id = id.as_str(), "cancelling");
    running(&id)
}

pub async fn input(
    State(api): Shared,
    Path(id): Path<RequestId>,
    request: Request,
) -> Result<Response, Refusal> {
    let json = body::into_bytes(body::read(request, MAX_INPUT_BYTES).await?);
    serde_json::from_slice::<Input>(&json)
        .map_err(|error| unprocessable(format!("not an input: {error}")))?;
    let queued = timeout(api.default_timeout, api.router.input(&id, json)).await;
    Ok(match queued.unwrap_or(Err(CallError::InputFull)) {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => outcome::response(&id, Err(error)),
    })
}

fn running(id: &RequestId) -> Response {
    (StatusCode::ACCEPTED, Json(json!({"request_id": id, "status": "running"}))).into_response()
}
