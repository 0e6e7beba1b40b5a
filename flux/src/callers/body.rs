//! Reads a JSON body within a size and a time.

use std::time::Duration;

use axum::{
    Json,
    body::HttpBody,
    extract::{DefaultBodyLimit, FromRequest, Request},
    http::StatusCode,
};
use serde::de::DeserializeOwned;

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// A request that could not be read. As a response it is plain text.
pub type Refusal = (StatusCode, String);

pub async fn read<T: DeserializeOwned>(mut request: Request, most_bytes: usize) -> Result<T, Refusal> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {most_bytes} bytes"));
    if request.body().size_hint().lower() > most_bytes as u64 {
        return Err(too_large());
    }
    DefaultBodyLimit::max(most_bytes).apply(&mut request);
    match tokio::time::timeout(TIME_LIMIT, Json::from_request(request, &())).await {
        Ok(Ok(Json(body))) => Ok(body),
        Ok(Err(rejection)) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(too_large()),
        Ok(Err(rejection)) => Err((rejection.status(), rejection.body_text())),
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into())),
    }
}

pub fn unprocessable(problem: impl ToString) -> Refusal {
    (StatusCode::UNPROCESSABLE_ENTITY, problem.to_string())
}

/// The text of a JSON value, with no copy.
pub fn into_bytes(json: crate::routing::Json) -> bytes::Bytes {
    String::from(Box::<str>::from(json)).into()
}
