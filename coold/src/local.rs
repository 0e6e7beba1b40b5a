//! The socket in the data folder, through which the host's own operator reaches the agent.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use coolmesh_schema::{
    envelope::MAX_TIMEOUT_MS,
    failure::{Failure, FailureKind},
    primitives::Primitive,
};
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;

use crate::{
    call::Call,
    data_dir::{self, DataDir, Entry, SocketPath},
    executor::{Executor, Request},
};

const READY: &str = "/v1/ready";
const CALL: &str = "/v1/call";
const LEAVE: &str = "/v1/leave";

/// Binds the socket. The folder's mode keeps other users out.
pub fn serve(
    dir: &DataDir,
    executor: Arc<Executor>,
    leave: CancellationToken,
    metrics: Router,
) -> Result<impl Future<Output = ()> + use<>> {
    let path = dir.path(Entry::Socket);
    data_dir::remove(&path)?;
    let listener = UnixListener::bind(SocketPath::new(dir.root(), Entry::Socket.name())?.get())
        .with_context(|| format!("cannot listen on {}", path.display()))?;
    std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    let router = Router::new()
        .route(READY, get(async || ()))
        .route(CALL, post(call))
        .route(LEAVE, post(move || async move { leave.cancel() }))
        .with_state(executor)
        .merge(metrics);
    Ok(async move {
        if let Err(error) = axum::serve(listener, router).await {
            tracing::error!(%error, "the local socket failed");
        }
    })
}

async fn call(State(executor): State<Arc<Executor>>, command: Bytes) -> Response {
    match submit(&executor, command).await {
        Ok(data) => data.into_response(),
        Err(failure) => (StatusCode::UNPROCESSABLE_ENTITY, Json(failure)).into_response(),
    }
}

async fn submit(executor: &Arc<Executor>, command: Bytes) -> Result<Bytes, Failure> {
    let (id, call) = (format!("local-{:016x}", rand::random::<u64>()), Call::plain());
    let mut admitted = executor.admit(Request { id, command, fence: None, call: call.clone() })?;
    let _on_hang_up = call.cancel_on_drop();
    let task = tokio::spawn(async move { admitted.run().await });
    task.await.map_err(|error| Failure::new(FailureKind::Failed, error.to_string()))?
}

/// An HTTP client for a Unix socket. Each request sets its own deadline.
pub fn unix_client(socket: std::path::PathBuf) -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().unix_socket(socket).tls_certs_only([]).no_proxy().build()?)
}

pub struct Client {
    http: reqwest::Client,
    _socket: SocketPath,
}

impl Client {
    const PROMPT: Duration = Duration::from_secs(5);

    pub fn new(dir: &DataDir) -> Result<Self> {
        let socket = SocketPath::new(dir.root(), Entry::Socket.name())?;
        Ok(Self { http: unix_client(socket.get())?, _socket: socket })
    }

    pub async fn is_ready(&self) -> bool {
        self.http.get(format!("http://coold{READY}")).timeout(Self::PROMPT).send().await.is_ok()
    }

    /// Has a running agent tell its peers that it is going, and end.
    pub async fn announce_leave(&self) -> bool {
        self.http.post(format!("http://coold{LEAVE}")).timeout(Self::PROMPT).send().await.is_ok()
    }

    pub async fn call<P: Primitive>(&self, request: &P) -> Result<P::Reply> {
        Ok(serde_json::from_slice(&self.call_raw(request.to_command().get().into()).await?)?)
    }

    pub async fn call_raw(&self, command: String) -> Result<Bytes> {
        let request = self.http.post(format!("http://coold{CALL}")).body(command);
        let response = request.timeout(Duration::from_millis(MAX_TIMEOUT_MS)).send().await.map_err(|_| {
            Failure::new(FailureKind::Unavailable, "coold does not answer; start it with `coold start`")
        })?;
        if response.status().is_success() {
            return Ok(response.bytes().await?);
        }
        let text = response.text().await?;
        Err(serde_json::from_str(&text).unwrap_or_else(|_| Failure::new(FailureKind::Invalid, text)).into())
    }
}
