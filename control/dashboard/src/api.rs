//! Calls the API in this process, as the browser's user.

use std::collections::BTreeMap;

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, request::Parts},
    response::Response,
};
use coolmesh_control::{
    api::{BASE, Counted, Peer},
    types::Message,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower_service::Service;

const MAX_ANSWER_BYTES: usize = 256 << 20;
const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub type Result<T, E = Stop> = std::result::Result<T, E>;

/// Why there is no page.
#[derive(Debug)]
pub enum Stop {
    Redirect(String),
    Refused(Refusal),
}

#[derive(Debug, Clone)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
    /// What is wrong with each field.
    pub errors: BTreeMap<String, Vec<String>>,
}

#[derive(Clone)]
pub struct Api {
    router: Router,
    headers: HeaderMap,
    peer: Option<Peer>,
    is_counted: bool,
}

impl Api {
    pub fn new(router: &Router, parts: &Parts) -> Self {
        let mut headers = HeaderMap::new();
        for name in [header::COOKIE, header::USER_AGENT, HeaderName::from_static("x-forwarded-for")] {
            for value in parts.headers.get_all(&name) {
                headers.append(&name, value.clone());
            }
        }
        Self { router: router.clone(), headers, peer: parts.extensions.get().copied(), is_counted: false }
    }

    /// For the calls after a page's first, so that a page counts as one request against the user's rate.
    pub fn counted(self) -> Self {
        Self { is_counted: true, ..self }
    }

    /// A value that cannot be a header's is sent as an empty one, which the API refuses.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.parse().unwrap_or(HeaderValue::from_static("")));
        self
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Refusal> {
        read(self.send(Method::GET, path, &Value::Null).await?).await
    }

    /// The answer is a success, and its body has yet to be read.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Response, Refusal> {
        let mut request = Request::new(if body.is_null() { Body::empty() } else { body.to_string().into() });
        *request.method_mut() = method;
        request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.pass(path, request).await
    }

    pub async fn pass(&self, path: &str, mut request: Request) -> Result<Response, Refusal> {
        let unreadable = |_| Refusal::new(StatusCode::URI_TOO_LONG, "This address is too long.");
        *request.uri_mut() = format!("{BASE}{path}").parse().map_err(unreadable)?;
        request.headers_mut().extend(self.headers.clone());
        if let Some(peer) = self.peer {
            request.extensions_mut().insert(peer);
        }
        if self.is_counted {
            request.extensions_mut().insert(Counted);
        }
        let Ok(response) = self.router.clone().call(request).await;
        if response.status().as_u16() < 400 { Ok(response) } else { Err(Refusal::of(response).await) }
    }
}

pub async fn read<T: DeserializeOwned>(response: Response) -> Result<T, Refusal> {
    let bytes = to_bytes(response.into_body(), MAX_ANSWER_BYTES).await.map_err(Refusal::internal)?;
    // Serde's own words may quote a secret.
    serde_json::from_slice(&bytes).map_err(|_| Refusal::internal(std::any::type_name::<T>()))
}

/// For a part of a path, or a value in a query.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, UNSAFE).to_string()
}

impl Refusal {
    pub fn new(status: StatusCode, message: &str) -> Self {
        Self { status, message: message.into(), errors: BTreeMap::new() }
    }

    pub fn missing(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, &format!("{what} not found."))
    }

    pub fn invalid(field: &str, problem: impl Into<String>) -> Self {
        let errors = [(field.into(), vec![problem.into()])].into();
        Self { errors, ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Validation failed.") }
    }

    pub async fn of(response: Response) -> Self {
        let status = response.status();
        match read(response).await {
            Ok(Message { message, errors }) => Self { status, message, errors },
            Err(refusal) => refusal,
        }
    }

    fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "the dashboard cannot read the API's answer");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The request failed; the control plane's log has the cause.",
        )
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
