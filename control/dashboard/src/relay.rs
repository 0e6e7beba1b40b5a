//! Requests that go to the API whole, with at most the headers added that a browser cannot set.

use axum::{
    body::Body,
    extract::{Path, Request, State},
    http::{HeaderValue, Method, header},
    response::{IntoResponse, Response},
};
use coolmesh_control::{
    api::{BASE, Backend},
    types::CSRF_HEADER,
};
use hyper::upgrade::OnUpgrade;
use serde_json::Value;
use tower_service::Service;

use crate::{
    api::{Refusal, encode},
    browser,
    context::Cx,
    respond::{refuse, visit},
};

const PROTOCOL: &str = "coolmesh";

/// A person who mistypes an address, or whom a provider does not sign in, gets a page instead of JSON.
pub async fn rest(State(mut backend): State<Backend>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let is_own = parts.uri.path().strip_prefix(BASE).is_none_or(|path| path.starts_with("/auth/providers/"));
    let is_page = is_own && parts.method == Method::GET && browser::accepts(&parts.headers, "text/html");
    let cx = is_page.then(|| Cx::anonymous(visit(&backend, &parts, Default::default())));
    let Ok(response) = backend.api.call(Request::from_parts(parts, body)).await;
    match cx.filter(|_| response.status().as_u16() >= 400) {
        Some(cx) => refuse(&cx.clone().identified().await.unwrap_or(cx), &Refusal::of(response).await),
        None => response,
    }
}

/// A browser's WebSocket can carry the session's CSRF token only as the name of a second protocol.
pub async fn terminal(State(backend): State<Backend>, Path(app): Path<String>, request: Request) -> Response {
    let (mut parts, _) = request.into_parts();
    let cx = Cx::anonymous(visit(&backend, &parts, Default::default()));
    let offered = browser::text(&parts.headers, "sec-websocket-protocol").unwrap_or_default();
    let token = offered.rsplit(',').next().unwrap_or_default().trim().to_owned();
    let mut request = Request::new(Body::empty());
    for name in
        [header::CONNECTION, header::UPGRADE, header::SEC_WEBSOCKET_KEY, header::SEC_WEBSOCKET_VERSION]
    {
        request.headers_mut().extend(parts.headers.remove(&name).map(|value| (name, value)));
    }
    if let Some(upgrade) = parts.extensions.remove::<OnUpgrade>() {
        request.extensions_mut().insert(upgrade);
    }
    let path = format!("/applications/{}/exec", encode(&app));
    let passed = async { cx.identified().await?.api.with(CSRF_HEADER, &token).pass(&path, request).await };
    match passed.await {
        Ok(response) => ([(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL)], response).into_response(),
        Err(refusal) => (refusal.status, refusal.message).into_response(),
    }
}

pub async fn export(State(backend): State<Backend>, Path(scope): Path<String>, request: Request) -> Response {
    let (parts, _) = request.into_parts();
    let cx = Cx::anonymous(visit(&backend, &parts, Default::default()));
    let scope = if scope == "installation" { "/installation" } else { "" };
    let path = format!("{scope}/audit/export?{}", parts.uri.query().unwrap_or_default());
    let passed = async { cx.clone().identified().await?.api.send(Method::GET, &path, &Value::Null).await };
    let file = HeaderValue::from_static("attachment; filename=\"audit.jsonl\"");
    match passed.await {
        Ok(response) => ([(header::CONTENT_DISPOSITION, file)], response).into_response(),
        Err(refusal) => refuse(&cx, &refusal),
    }
}
