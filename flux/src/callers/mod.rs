//! The HTTP routes on the Unix socket.
//!
//! Every reply but a stream's is one buffer with a `Content-Length`: Coolify's client cannot read chunks.

mod body;
mod dispatch;
mod outcome;
mod record;
mod requests;
mod revoke;
pub mod socket;
mod stream;

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::header::CONTENT_TYPE,
    response::IntoResponse,
    routing::{delete, get, post},
};
use coolmesh_schema::envelope::{
    DISPATCH_PATH, HEALTH_PATH, REQUESTS_PATH, REVOKE_PATH, STREAM_PATH, STREAMS_PATH, Stream,
};

use crate::{auth::Revocations, metrics::Metrics, routing::Router};

const METRICS_PATH: &str = "/metrics";

/// What the routes share.
pub struct Api {
    pub router: Arc<Router>,
    pub revocations: Arc<Revocations>,
    pub metrics: Arc<Metrics>,
    pub default_timeout: Duration,
}

type Shared = State<Arc<Api>>;

pub fn routes(api: Arc<Api>) -> axum::Router {
    axum::Router::new()
        .route(HEALTH_PATH, get(async || Json(serde_json::json!({"ok": true}))))
        .route(STREAMS_PATH, get(streams))
        .route(METRICS_PATH, get(scrape))
        .route(DISPATCH_PATH, post(dispatch::call))
        .route(STREAM_PATH, post(stream::call))
        .route(&format!("{REQUESTS_PATH}/{{id}}"), get(requests::show).delete(requests::cancel))
        .route(&format!("{REQUESTS_PATH}/{{id}}/input"), post(requests::input))
        .route(REVOKE_PATH, get(revoke::list).post(revoke::add))
        .route(&format!("{REVOKE_PATH}/{{jti}}"), delete(revoke::remove))
        .with_state(api)
}

/// All that a TCP port may show: it has no permissions to guard it.
pub fn metrics_route(api: Arc<Api>) -> axum::Router {
    axum::Router::new().route(METRICS_PATH, get(scrape)).route("/health", get(async || "OK")).with_state(api)
}

async fn streams(State(api): Shared) -> Json<Vec<Stream>> {
    Json(api.router.streams())
}

async fn scrape(State(api): Shared) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, coolmesh_ops::OPEN_METRICS)],
        api.metrics.render(&api.router.load(), api.revocations.count()),
    )
}
